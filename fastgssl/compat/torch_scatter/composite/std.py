"""The standard deviation within each group."""

import torch
from torch import Tensor

from fastgssl.compat._scatter import group_sizes, per_element, reduce_groups, widened
from fastgssl.compat._script import script_op
from fastgssl.compat.torch_scatter._arguments import groups_of, written

__all__ = ["scatter_std"]

_ADDED_TO_COUNTS = 1e-6  # as torch-scatter does


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each place, with the shapes of `scatter`.

    A place with no spread gives 0, and passes no gradient. The values in `out` are added to the
    sums of squares, and it receives the result.

    >>> scatter_std(torch.tensor([1.0, 3.0, 5.0]), torch.tensor([0, 0, 2]))
    tensor([1.4142, 0.0000, 0.0000])
    """
    if torch.jit.is_scripting():
        return torch.ops.fastgssl_compat.scatter_std(src, index, dim, out, dim_size, unbiased)
    return _std(src, index, dim, out, dim_size, unbiased)


@script_op(
    "scatter_std(Tensor src, Tensor index, int dim, Tensor? out, int? dim_size, bool unbiased)"
    " -> Tensor"
)
def _std(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool
) -> Tensor:
    index, axis, size = groups_of(src, index, dim, out, dim_size)
    src = src if src.is_floating_point() else src * 1.0
    values = widened(src)
    means = reduce_groups(values, index, axis, size, "mean", "index")
    deviations = values - per_element(means, index, axis)
    squares = reduce_groups(deviations * deviations, index, axis, size, "sum", "index")
    counts = (group_sizes(index, axis, size, src) - int(unbiased)).clamp(min=1).to(values.dtype)
    variances = (squares if out is None else squares + out) / (counts + _ADDED_TO_COUNTS)
    flat = variances == 0  # where a square root has no derivative
    result = variances.masked_fill(flat, 1).sqrt().masked_fill(flat, 0)
    return result.to(src.dtype) if out is None else written(result, out)
