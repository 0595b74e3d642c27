"""Gradient caching (Gao et al., 2021): a whole batch's gradient in one chunk's activations."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor, nn

from fastgssl.train.randomness import RandomState

Chunk = TypeVar("Chunk")
Views = Tensor | tuple[Tensor, ...] | list[Tensor]


def cached_backward(
    encode: Callable[[Chunk], Views],
    chunks: Iterable[Chunk],
    loss: Callable[..., Tensor],
    *,
    module: nn.Module | None = None,
) -> Tensor:
    """Add the gradients of a loss over all `chunks` to `.grad`, and return the loss, detached.

    Each chunk is encoded without a graph, `loss` is taken of the outputs joined along their
    rows, and each chunk is encoded again to pass its share of the gradient back. Torch's default
    generators are rewound in between, so dropout and augmentation draw the same numbers twice.

    Args:
        encode: Maps a chunk to one tensor or a tuple of tensors.
        chunks: Anything that `encode` takes. Indices that it loads itself use the least memory.
        loss: Takes one argument per output of `encode` and returns a scalar. It runs once.
        module: The module that `encode` calls, if `encode` is not that module. Its buffers
            advance once per chunk, not twice, and `DistributedDataParallel` reduces only once.
            BatchNorm normalises each chunk by that chunk's own statistics.

    >>> encoder, chunks = torch.nn.Linear(8, 8), torch.randn(64, 8).split(16)
    >>> loss = lambda z: fastgssl.info_nce(*z.chunk(2, dim=1))
    >>> fastgssl.train.cached_backward(encoder, chunks, loss).shape, encoder.weight.grad.shape
    (torch.Size([]), torch.Size([8, 8]))
    """
    chunks = list(chunks)
    if not chunks:
        raise ValueError("chunks must hold at least one chunk, which may have no rows")
    if not torch.is_grad_enabled():
        raise RuntimeError("cached_backward needs gradients, but was called with them disabled")
    if module is None and isinstance(encode, nn.Module):
        module = encode

    start = RandomState()
    with torch.no_grad(), _buffers_kept(module):
        views, sizes = _joined(_as_tuple(encode(chunk)) for chunk in chunks)
    # Autocast would hand the second pass the weights that it cast without a graph.
    torch.clear_autocast_cache()

    value = loss(*views)
    if value.dim() != 0:
        raise ValueError(f"loss must return a scalar, got shape {tuple(value.shape)}")
    _backward([value], [None])
    gradients = [
        [None] * len(chunks) if view.grad is None else view.grad.split(rows)
        for view, rows in zip(views, sizes, strict=True)
    ]
    value = value.detach()
    del views

    with start.replayed():
        for number, chunk in enumerate(chunks):
            with _reducing(module, number == len(chunks) - 1):
                _backward(_as_tuple(encode(chunk)), [shares[number] for shares in gradients])
    return value


def _as_tuple(views: Views) -> tuple[Tensor, ...]:
    parts = tuple(views) if isinstance(views, tuple | list) else (views,)
    for part in parts:
        if not isinstance(part, Tensor) or part.dim() == 0:
            got = "a scalar" if isinstance(part, Tensor) else type(part).__name__
            raise TypeError(f"encode must return a tensor with rows, or a tuple of them, got {got}")
    return parts


def _joined(outputs: Iterator[tuple[Tensor, ...]]) -> tuple[list[Tensor], list[list[int]]]:
    """Each output over all chunks, as a leaf, and how many rows each chunk gave it."""
    columns: list[_Rows] = []
    for parts in outputs:
        columns = columns or [_Rows(part) for part in parts]
        for column, part in zip(columns, parts, strict=True):
            column.append(part)
    return [column.leaf() for column in columns], [column.sizes for column in columns]


class _Rows:
    """Rows in one buffer that doubles.

    A list of small outputs would pin the freed activations between them in the C heap, so that
    memory grew with the number of chunks.
    """

    def __init__(self, like: Tensor) -> None:
        self._buffer = like.new_empty((0, *like.shape[1:]))
        self._count = 0
        self.sizes: list[int] = []

    def append(self, part: Tensor) -> None:
        shape, end = self._buffer.shape[1:], self._count + len(part)
        if part.shape[1:] != shape:
            got = f"{list(shape)} and {list(part.shape[1:])}"
            raise ValueError(f"encode must return rows of one shape, got {got}")
        dtype = torch.promote_types(self._buffer.dtype, part.dtype)
        if end > len(self._buffer) or dtype != self._buffer.dtype:
            larger = part.new_empty((max(end, 2 * self._count), *shape), dtype=dtype)
            larger[: self._count] = self._buffer[: self._count]
            self._buffer = larger
        self._buffer[self._count : end] = part
        self._count = end
        self.sizes.append(len(part))

    def leaf(self) -> Tensor:
        return self._buffer[: self._count].detach().requires_grad_(self._buffer.is_floating_point())


def _backward(outputs: Iterable[Tensor], gradients: Iterable[Tensor | None]) -> None:
    """Scalars need no gradient; other outputs without one did not reach the loss."""
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if output.requires_grad and (gradient is not None or output.dim() == 0)
    ]
    if pairs:
        roots, upstream = zip(*pairs, strict=True)
        with torch.autocast(roots[0].device.type, enabled=False):
            torch.autograd.backward(roots, upstream)


@contextlib.contextmanager
def _buffers_kept(module: nn.Module | None) -> Iterator[None]:
    buffers = [] if module is None else list(module.buffers())
    before = [buffer.clone() for buffer in buffers]
    yield
    for buffer, value in zip(buffers, before, strict=True):
        buffer.copy_(value)


def _reducing(module: nn.Module | None, reduce: bool) -> contextlib.AbstractContextManager:
    if isinstance(module, nn.parallel.DistributedDataParallel) and not reduce:
        return module.no_sync()
    return contextlib.nullcontext()
