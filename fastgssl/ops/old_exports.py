"""Two ops that only programs saved by `torch.export` under version 0.1 call, as dense formulas."""

import math

import torch
from torch import Tensor

from fastgssl.backends.precision import softplus

_library = torch.library.Library("fastgssl", "FRAGMENT")


def _logsumexp(
    backend: str,
    x: Tensor,
    y: Tensor | None,
    x_scale: Tensor,
    y_scale: Tensor | None,
    x_ids: Tensor | None,
    y_ids: Tensor | None,
    bounded: bool,
    columns: bool,
) -> tuple[Tensor, ...]:
    """A shift and the sum of exp(logit - shift), for each row and, if asked, for each column."""
    x = x * x_scale[:, None]
    y, y_ids = (x, x_ids) if y is None or y_scale is None else (y * y_scale[:, None], y_ids)
    logits = x @ y.T
    if x_ids is not None and y_ids is not None:
        logits = logits.masked_fill(x_ids[:, None] == y_ids, -math.inf)
    results: list[Tensor] = []
    for side in (logits, logits.T if columns else logits[:0]):
        shift = side.detach().logsumexp(1).nan_to_num(neginf=0)
        shift = torch.zeros_like(shift) if bounded else shift
        results += shift, (side - shift[:, None]).exp().sum(1)
    return tuple(results)


def _softplus_sum(
    backend: str, x: Tensor, y: Tensor, batch: Tensor, positive: Tensor, negative: Tensor, *_: bool
) -> tuple[Tensor, ...]:
    """The weighted loss over all pairs. A saved program reads neither of the other results."""
    scores = x.to(positive.dtype) @ y.to(positive.dtype).T
    own = batch[:, None] == torch.arange(y.shape[0], device=x.device)
    weights = torch.where(own, positive[:, None], negative[:, None])
    total = (weights * softplus(torch.where(own, -scores, scores))).sum()
    return total, total.new_empty(0), total.new_empty(0)


_library.define(
    "logsumexp(str backend, Tensor x, Tensor? y, Tensor x_scale, Tensor? y_scale, Tensor? x_ids, "
    "Tensor? y_ids, bool bounded, bool columns) -> (Tensor, Tensor, Tensor, Tensor)"
)
_library.define(
    "softplus_sum(str backend, Tensor x, Tensor y, Tensor batch, Tensor positive_weight, "
    "Tensor negative_weight, bool need_x, bool need_y) -> (Tensor, Tensor, Tensor)"
)
_library.impl("logsumexp", _logsumexp, "CompositeImplicitAutograd")
_library.impl("softplus_sum", _softplus_sum, "CompositeImplicitAutograd")
