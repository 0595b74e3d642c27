"""Pairwise reductions on strips of X Y^T."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fastgssl.backends.precision import accumulator, product, widest
from fastgssl.backends.torch.distances import Points
from fastgssl.backends.torch.strips import strips


def logit_strips(
    x: Tensor, y: Tensor, x_ids: Tensor | None = None, y_ids: Tensor | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Strips of x y^T, with -inf where the ids are equal."""
    for rows in strips(len(x) if len(y) else 0, len(y), x, y):
        logits = product(x[rows], y.T)
        if x_ids is not None and y_ids is not None:
            logits.masked_fill_(x_ids[rows, None] == y_ids, -math.inf)
        yield rows, logits


def shift_for(largest: Tensor) -> Tensor:
    """What to subtract from logits with this maximum: 0 where there are none."""
    return largest.masked_fill(largest == -math.inf, 0)


def top_k(x: Tensor, offsets: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    neighbours = x.new_full((len(x), k), -1, dtype=torch.int64)
    scores = x.new_zeros((len(x), k), dtype=accumulator(x.dtype))
    largest = torch.finfo(scores.dtype).max
    for start, stop in itertools.pairwise(offsets.tolist()):
        count = min(k, stop - start - 1)
        if count < 1:
            continue
        for rows, costs in _cost_strips(x[start:stop].to(widest(x.device)), metric):
            # Rounding merges ties that the wider product broke by its order of summation.
            costs = costs.to(scores.dtype).clamp_(max=largest)
            costs.diagonal(rows.start).fill_(math.inf)
            best, where = _smallest(costs, count)
            neighbours[start:stop][rows, :count] = where + start
            scores[start:stop][rows, :count] = best.sqrt() if metric == "euclidean" else -best
    return neighbours, scores


def _cost_strips(x: Tensor, metric: str) -> Iterator[tuple[slice, Tensor]]:
    if metric == "euclidean":
        return ((strip.rows, strip.squared) for strip in Points(x, x).strips())
    if metric == "cosine":
        x = torch.nn.functional.normalize(x, eps=torch.finfo(x.dtype).tiny)
    return logit_strips(-x, x)


def _smallest(costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of the smallest, with ties going to the lower index."""
    last = costs.topk(count, largest=False).values[:, -1:]
    below, tied = costs < last, costs == last
    chosen = below | (tied & (tied.cumsum(1) <= count - below.sum(1, keepdim=True)))
    where = chosen.nonzero()[:, 1].view(-1, count)
    best, order = costs.gather(1, where).sort(stable=True)
    return best, where.gather(1, order)
