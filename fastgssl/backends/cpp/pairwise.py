"""Primitives that reduce over all pairs of rows without storing them."""

import torch
from torch import Tensor

from fastgssl.backends.cpp.library import call
from fastgssl.backends.plans import plan_for
from fastgssl.backends.primitives.softplus import Scaling, Targets

_METRICS = ("euclidean", "cosine", "dot")  # in the order of the kernel's enum
_LARGE = 2**20  # numbers from which a result asks for huge pages


def zero_gradient(x: Tensor | None, needed: bool, like: Tensor) -> Tensor:
    """A float32 gradient for the tile loop to add to, or the empty stand-in."""
    if not needed or x is None:
        return like.new_empty(0)
    if x.numel() < _LARGE:
        return like.new_zeros(x.shape)
    gradient = like.new_empty(x.shape)
    call("clear", gradient, x.numel())
    return gradient


def softplus_rows(
    x: Tensor, y: Tensor, scaling: Scaling | None, targets: Targets, need_x: bool, need_y: bool
) -> tuple[Tensor, Tensor, Tensor]:
    sums = targets.positive_weight.new_empty(1 if scaling is None else 3, x.shape[0])
    result = sums, zero_gradient(x, need_x, sums), zero_gradient(y, need_y, sums)
    pairs = x, y, *(scaling or (None, None, None)), *targets
    call("softplus_rows", *pairs, x.shape[0], *y.shape, *result, plan=plan_for("sum", x, y))
    return result


def top_k(x: Tensor, offsets: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], k
    if shape[0] >= 2**32:
        raise ValueError(f"x must have fewer than 2**32 rows, got {shape[0]}")
    result = x.new_full(shape, -1, dtype=torch.int64), x.new_empty(shape, dtype=torch.float32)
    search = offsets.shape[0] - 1, *x.shape, k, _METRICS.index(metric)
    call("top_k", x, offsets, *search, *result, plan=plan_for("top_k", x))
    return result
