"""Kernel matrices, and the maximum mean discrepancy between sets of points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgssl.backends.precision import accumulator, widest
from fastgssl.backends.primitives import distances as kernels
from fastgssl.backends.selection import requested
from fastgssl.ops import checks, dense
from fastgssl.ops.autograd import distinct, in_one_pass
from fastgssl.ops.bandwidth import Bandwidth, bandwidths_for
from fastgssl.ops.derivatives import Gradients, evaluate, higher_orders, needs_formula
from fastgssl.ops.products import row_products


class _Kernel(NamedTuple):
    name: str
    bandwidths: Tensor
    dtype: torch.dtype  # of the points that the primitives read
    backend: str

    def points(self, x: Tensor | None) -> Tensor | None:
        return None if x is None else x.detach().to(self.dtype)

    def summand(self, x: Tensor) -> Tensor:
        """`x` in the dtype in which the nearly cancelling gradients of an MMD's terms are added."""
        return x.to(widest(x.device) if self.name == "linear" else accumulator(self.dtype))

    def dense_blocks(self, x: Tensor, y: Tensor | None) -> Tensor:
        """The formula of `_Blocks`."""
        other = x if y is None else y
        values = dense.kernel_values(x.flatten(0, -2), other.flatten(0, -2), *self[:2])
        if x.dim() == 2:
            return values.to(self.dtype)
        sums = values.view(*x.shape[:2], *other.shape[:2]).sum((1, 3))
        return _without_diagonal(sums) if y is None else sums

    def dense_sums(self, x: Tensor, y: Tensor | None) -> Tensor:
        values = dense.kernel_values(x, x if y is None else y, *self[:2])
        return (_without_diagonal(values) if y is None else values).sum((1, 2))


def _kernel(name: str, bandwidth: Bandwidth, x: Tensor, y: Tensor | None) -> _Kernel:
    dtype = x.dtype if y is None else torch.promote_types(x.dtype, y.dtype)
    bandwidths = bandwidths_for(name, bandwidth, x.to(dtype), y if y is None else y.to(dtype))
    return _Kernel(name, bandwidths, dtype, requested())


class _Blocks(torch.autograd.Function):
    """The kernel summed between sets [G, S, D], or taken between single points [N, D]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, kernel: _Kernel) -> Tensor:
        ctx.kernel = kernel
        ctx.save_for_backward(x, y)
        run = kernels.kernel_matrix if x.dim() == 2 else kernels.kernel_blocks
        return run(kernel.backend, kernel.points(x), kernel.points(y), *kernel[:2])

    @staticmethod
    @higher_orders(lambda ctx, x, y: ctx.kernel.dense_blocks(x, y))
    def backward(ctx: Any, saved: Sequence[Tensor], upstream: Tensor) -> Gradients:
        (x, y), kernel, (need_x, need_y) = saved, ctx.kernel, ctx.needs_input_grad[:2]
        sets = kernel.points(x), kernel.points(y)
        if x.dim() == 2:
            sets = sets[0].unsqueeze(1), sets[1].unsqueeze(1)
        else:
            upstream = upstream.to(kernel.bandwidths.dtype)
        if y is None:
            upstream = _without_diagonal((upstream + upstream.T) / 2)
        x_grad, y_grad = kernels.kernel_backward(
            kernel.backend, *sets, *kernel[:2], upstream, need_x, need_y
        )
        return (
            x_grad.view(x.shape).to(x.dtype) if need_x else None,
            y_grad.view(y.shape).to(y.dtype) if need_y else None,
            None,
        )


def _blocks(x: Tensor, y: Tensor | None, kernel: _Kernel) -> Tensor:
    if needs_formula(x, y):
        return evaluate(kernel.dense_blocks, x, y)
    return _Blocks.apply(x, y, kernel)


def _without_diagonal(matrix: Tensor) -> Tensor:
    eye = torch.eye(matrix.shape[-1], dtype=torch.bool, device=matrix.device)
    return matrix.masked_fill(eye, 0)


def _sums(x: Tensor, y: Tensor | None, kernel: _Kernel) -> Tensor:
    """For each b, the kernel summed between x[b] and y[b], or over distinct points of x[b]."""
    if kernel.name == "linear":
        if y is None:
            return x.sum(1).square().sum(1) - x.square().sum((1, 2))
        return (x.sum(1) * y.sum(1)).sum(1)

    def fused(*needs: bool) -> tuple[Tensor, ...]:
        points = kernel.points(x), kernel.points(y)
        return kernels.kernel_sum(kernel.backend, *points, *kernel[:2], *needs)

    return in_one_pass(fused, lambda x, y: kernel.dense_sums(x, y), x, y)


def _mean_within(sets: Tensor, kernel: _Kernel, unbiased: bool) -> Tensor:
    """The mean of the kernel within each of `sets` [G, S, D]."""
    size, totals = sets.shape[1], _sums(sets, None, kernel)
    if unbiased:
        return totals / (size * (size - 1))
    if kernel.name == "linear":
        totals = totals + sets.square().sum((1, 2))
    elif kernel.name != "energy":
        totals = totals + size
    return totals / (size * size)


def _require_points(name: str, count: int, unbiased: bool) -> None:
    if count < (2 if unbiased else 1):
        need = "two points for the unbiased estimate" if unbiased else "one point"
        raise ValueError(f"nothing to contrast: {name} must have at least {need}, got {count}")


def kernel_matrix(
    x: Tensor, y: Tensor, *, kernel: str = "rbf", bandwidth: Bandwidth = "median"
) -> Tensor:
    """The [N, M] matrix of k(x[i], y[j]), for `x` [N, D] and `y` [M, D], in their dtype.

    `kernel` is "rbf" (exp(-d^2 / 2 sigma^2)), "laplacian" (exp(-d / sigma)), "energy" (-d) or
    "linear". Several bandwidths sigma average their kernels; "median" is `median_bandwidth`.
    """
    checks.floats("x", x, "N", "D")
    checks.floats("y", y, "M", x.shape[1], like=x)
    dtype, shape = torch.promote_types(x.dtype, y.dtype), (x.shape[0], y.shape[0])
    advice = "mmd and mmd_matrix never store it"
    checks.fits_in_memory("the kernel matrix", shape, dtype, x.device, advice)
    chosen = _kernel(kernel, bandwidth, x, y)
    if kernel == "linear":
        return row_products(x.to(dtype), y.to(dtype))
    return _blocks(x, distinct(y, x), chosen)


def mmd(
    x: Tensor,
    y: Tensor,
    *,
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    unbiased: bool = True,
) -> Tensor:
    """The squared maximum mean discrepancy between samples `x` [N, D] and `y` [M, D].

    The kernels are those of `kernel_matrix`. The unbiased estimate drops each sample's own
    diagonal, and may be negative.
    """
    _require_points("x", checks.floats("x", x, "N", "D").shape[0], unbiased)
    _require_points("y", checks.floats("y", y, "M", x.shape[1], like=x).shape[0], unbiased)
    chosen = _kernel(kernel, bandwidth, x, y)
    share = 2 / (x.shape[0] * y.shape[0])
    x, y = chosen.summand(x).unsqueeze(0), chosen.summand(y).unsqueeze(0)
    within = _mean_within(x, chosen, unbiased) + _mean_within(y, chosen, unbiased)
    return (within - share * _sums(x, y, chosen)).squeeze(0).to(accumulator(chosen.dtype))


def mmd_matrix(
    sets: Tensor,
    others: Tensor | None = None,
    *,
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    unbiased: bool = True,
) -> Tensor:
    """The [G, H] matrix of `mmd` between `sets` [G, S, D] and `others` [H, T, D].

    Without `others` the sets are compared with each other, and the diagonal is zero. One median
    bandwidth, of all the points pooled, serves every pair.
    """
    _require_points("each of sets", checks.floats("sets", sets, "G", "S", "D").shape[1], unbiased)
    if others is not None:
        checks.floats("others", others, "H", "T", sets.shape[2], like=sets)
        _require_points("each of others", others.shape[1], unbiased)
    shape = (sets.shape[0], (sets if others is None else others).shape[0])
    advice = "pass the sets in chunks, or use mmd for single pairs"
    checks.fits_in_memory("the MMD matrix", shape, widest(sets.device), sets.device, advice)
    chosen = _kernel(kernel, bandwidth, sets, others)
    x = chosen.summand(sets)
    y = x if others is None else distinct(chosen.summand(others), x)
    x_within = _mean_within(x, chosen, unbiased)
    y_within = x_within if others is None else _mean_within(y, chosen, unbiased)
    if kernel == "linear":
        between = row_products(x.sum(1), y.sum(1))
    else:
        between = _blocks(x, None if others is None else y, chosen)
    within = x_within.unsqueeze(1) + y_within
    matrix = within.add_(between * (-2 / (x.shape[1] * y.shape[1]))).to(accumulator(chosen.dtype))
    return _without_diagonal(matrix) if others is None else matrix
