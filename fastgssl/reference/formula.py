"""A formula over a stored matrix of scores."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastgssl.reference.graphs import adjacency
from fastgssl.reference.rows import reduce_rows, unit_rows


def pairwise_reduce(
    formula: Callable[..., Tensor],
    x: Tensor,
    y: Tensor,
    *operands: Any,
    reduce: str = "sum",
    metric: str = "dot",
    reduction: str = "none",
    compile: bool = False,
) -> Tensor:
    """`formula(scores, *operands)` reduced over each row of the [N, M] scores.

    A row that is masked whole gets no gradient. `compile` changes nothing.

    >>> fastgssl.reference.pairwise_reduce(torch.square, torch.eye(2), torch.ones(3, 2))
    tensor([3., 3.])
    """
    if metric == "squared_euclidean":
        scores = (x[:, None] - y).square().sum(2)
    else:
        scores = unit_rows(x) @ unit_rows(y).T if metric == "cosine" else x @ y.T
    values = formula(scores, *(_dense(operand, scores) for operand in operands))
    values = values.to(scores.dtype).expand_as(scores)
    if reduce == "sum":
        return reduce_rows(values.sum(1), reduction)
    neutral = torch.inf if reduce == "min" else -torch.inf
    masked = (values == neutral).all(1)
    over_rows = {"logsumexp": torch.logsumexp, "max": torch.amax, "min": torch.amin}[reduce]
    rows = over_rows(values.masked_fill(masked[:, None], 0), 1)
    return reduce_rows(rows.masked_fill(masked, neutral), reduction)


def _dense(operand: Any, scores: Tensor) -> Any:
    if hasattr(operand, "edge_index"):
        return adjacency(operand).to(scores.dtype)
    return operand.to_dense() if isinstance(operand, Tensor) else operand
