"""The dense formulas that `derivatives` differentiates. They write nothing in place."""

import math

import torch
from torch import Tensor

from fastgssl.backends.precision import accumulator, softplus, widest
from fastgssl.backends.primitives.contrast import Logits, Outcome, Side
from fastgssl.ops.structure import Csr


def unit_rows(x: Tensor) -> Tensor:
    squares = x.square().sum(1, keepdim=True)
    zero = squares == 0
    return (x * squares.masked_fill(zero, 1).rsqrt()).masked_fill(zero, 0)


def masked_logsumexp(logits: Tensor, left_out: Tensor, dim: int) -> Tensor:
    """Where everything is left out it gives -inf, and every derivative is 0."""
    empty = left_out.all(dim, keepdim=True)
    logits = logits.masked_fill(left_out, -math.inf).masked_fill(empty, 0)
    return logits.logsumexp(dim).masked_fill(empty.squeeze(dim), -math.inf)


def contrast(x: Side, y: Side | None, logits: Logits, outcome: Outcome) -> Tensor:
    def scaled(rows: Tensor) -> Tensor:
        rows = rows.to(accumulator(rows.dtype))
        return unit_rows(rows) if logits.normalize else rows

    first, other_ids = scaled(x.rows), x.ids if y is None else y.ids
    temperature = logits.constant if logits.temperature is None else logits.temperature
    scores = (first / temperature) @ (first if y is None else scaled(y.rows)).T
    rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape)
    left_out = (rows[:, None] == columns) & (y is None)
    if x.ids is not None and other_ids is not None:
        left_out = left_out | (x.ids[:, None] == other_ids)
    positives = scores.new_zeros(0)
    if outcome.offset >= 0:
        partners = ((rows + outcome.offset) % scores.shape[1])[:, None]
        left_out, positives = left_out | (partners == columns), scores.gather(1, partners)[:, 0]
    sums = [masked_logsumexp(scores, left_out, dim) for dim in (1, 0)[: 1 + outcome.columns]]
    if outcome.form == "parts":
        return torch.cat((*sums, positives))
    margins = torch.stack(sums) - positives
    if y is None:
        margins = margins.view(2, -1)
    losses = (softplus(margins) if outcome.form == "losses" else margins).mean(0)
    if not outcome.scalar:
        return losses
    return losses.mean() if outcome.mean else losses.sum()


def kernel_values(x: Tensor, y: Tensor, kernel: str, bandwidths: Tensor) -> Tensor:
    """k for all pairs of `x` [..., S, D] and `y` [..., T, D], as wide [..., S, T]."""
    x, y, bandwidths = (part.to(widest(x.device)) for part in (x, y, bandwidths))
    centre = x.detach().mean(-2, keepdim=True)
    x, y = x - centre, y - centre
    expanded = x.square().sum(-1)[..., None] + y.square().sum(-1)[..., None, :] - 2 * (x @ y.mT)
    # The expansion gives the derivatives without a [S, T, D] tensor, and differences the value.
    exact = torch.cdist(x.detach(), y.detach(), compute_mode="donot_use_mm_for_euclid_dist")
    squares = exact.square() + (expanded - expanded.detach())
    if kernel == "rbf":
        return (squares[..., None] / (-2 * bandwidths.square())).exp().mean(-1)
    distances = squares.masked_fill(exact == 0, 1).sqrt().masked_fill(exact == 0, 0)
    return -distances if kernel == "energy" else (distances[..., None] / -bandwidths).exp().mean(-1)


def weighted_sum(x: Tensor, csr: Csr, weights: Tensor | None) -> Tensor:
    """A CSR matrix, with `weights` in its own order, times `x`."""
    sizes = csr.offsets.diff()
    rows = torch.repeat_interleave(sizes, output_size=csr.columns.shape[0])
    messages = x.to(accumulator(x.dtype)).index_select(0, csr.columns)
    if weights is not None:
        messages = messages * weights[:, None]
    return messages.new_zeros((sizes.shape[0], x.shape[1])).index_add(0, rows, messages)


def winning(x: Tensor, sources: Tensor, weights: Tensor | None, winners: Tensor) -> Tensor:
    """The messages of the edges `winners` [R, D], with 0 for -1. The others are in edge order."""
    edges = winners.long() + 1
    rows = torch.nn.functional.pad(sources.long() + 1, (1, 0))[edges]
    messages = torch.nn.functional.pad(x, (0, 0, 1, 0)).gather(0, rows)
    if weights is None:
        return messages
    return messages * torch.nn.functional.pad(weights, (1, 0))[edges]
