"""The primitive that contrasts queries with a whole memory bank, on the tile loop."""

from torch import Tensor

from fastgssl.backends.cpp.library import call
from fastgssl.backends.cpp.pairwise import zero_gradient
from fastgssl.backends.plans import plan_for


def bank_sweep(
    query: Tensor, bank: Tensor, exclude: Tensor | None, offset: Tensor | None, need_grad: bool
) -> tuple[Tensor, Tensor]:
    queries = query.shape[0]
    result = query.new_empty(queries), zero_gradient(query, need_grad, query)
    plan = plan_for("sum", query, bank)
    call("bank_sweep", query, bank, exclude, offset, queries, *bank.shape, *result, plan=plan)
    return result
