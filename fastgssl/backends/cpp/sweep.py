"""The primitive that contrasts queries with a whole memory bank, on the tile loop."""

from torch import Tensor

from fastgssl.backends.cpp.library import call
from fastgssl.backends.cpp.pairwise import zero_gradient
from fastgssl.backends.plans import plan_for


def bank_sweep(
    query: Tensor,
    bank: Tensor,
    exclude: Tensor | None,
    offset: Tensor | None,
    need_grad: bool,
    scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    values = (query if scale is None else scale).new_empty(query.shape[0])
    result = values, zero_gradient(query, need_grad, values)
    pairs = query, scale, bank, exclude, offset, query.shape[0], *bank.shape
    call("bank_sweep", *pairs, *result, plan=plan_for("sum", query, bank))
    return result
