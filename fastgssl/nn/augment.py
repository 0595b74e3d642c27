"""Random changes to node features. Sparse features stay sparse."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastgssl.nn.features import Features, as_features, shape_of, values_of
from fastgssl.ops.graph import Graph


def dropout(x: Features, p: float) -> Features:
    """Zero each value with probability `p`, and divide the rest by 1 - p."""
    x = as_features(x)
    if isinstance(x, Graph):
        return x.with_weights(_dropout(values_of(x), p))
    return _dropout(x if x.is_floating_point() else x.float(), p)


def _dropout(x: Tensor, p: float) -> Tensor:
    if not x.is_cpu or p == 1 or torch.compiler.is_compiling():
        return functional.dropout(x, p)
    # On the CPU the generator is most of dropout's cost, so each 64-bit draw serves four values.
    words = x.new_empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(p * 2**16), 2**16 - 1)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    return x * draws.ge_(dropped - 2**15).to(x.dtype).mul_(2**16 / (2**16 - dropped))


def mask_features(x: Features, p: float) -> Features:
    """Zero each column with probability `p`, in all rows alike and without rescaling."""
    x = as_features(x)
    shape = shape_of(x)
    if isinstance(x, Tensor):
        return x * (torch.rand(shape[1:] or shape, device=x.device) >= p)
    values = values_of(x)
    kept = torch.rand(shape[1], device=values.device) >= p
    return x.with_weights(values * kept.index_select(0, x._structure.ends[0]))


def shuffle_rows(x: Tensor, order: Tensor | None = None) -> Tensor:
    """x[order], for a permutation that is drawn here unless given."""
    if order is None:
        order = torch.randperm(x.shape[0], device=x.device)
    return _Permute.apply(x, order)


class _Permute(torch.autograd.Function):
    """Backward gathers by the inverse, where indexing would zero a matrix and add into it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, order: Tensor) -> Tensor:
        return x.index_select(0, order)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (order,) = ctx.saved_tensors
        positions = torch.arange(order.shape[0], device=order.device)
        return upstream.index_select(0, order.scatter(0, order, positions)), None
