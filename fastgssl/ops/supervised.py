"""Supervised contrast, within the batch."""

import torch
from torch import Tensor

from fastgssl.backends.precision import accumulator, add_rows, softplus, take_rows, widest
from fastgssl.ops import checks
from fastgssl.ops.autograd import reduced
from fastgssl.ops.logsumexp import Side, Similarity, compact_ids, logsumexps, row_numbers
from fastgssl.ops.unit_rows import unit_rows


def supervised_contrastive(
    z: Tensor,
    labels: Tensor,
    *,
    temperature: float | Tensor = 0.1,
    normalize: bool = True,
    reduction: str = "mean",
) -> Tensor:
    """Supervised contrast: each row of `z` [N, D] has the other rows of its label as positives.

    An anchor's loss is the mean over its positives of -log softmax over all other rows. An anchor
    without a positive gives 0, and is left out of the mean.
    """
    count = checks.floats("z", z, "N", "D").shape[0]
    labels = compact_ids(checks.indices("labels", labels, count, like=z))
    checks.option("reduction", reduction, checks.REDUCTIONS)
    temperature = checks.temperature(temperature, z)
    if count < 2:
        raise ValueError(f"nothing to contrast: z must have at least two rows, got {count}")
    dtype, wide = accumulator(z.dtype), widest(z.device)
    others = add_rows(z.new_zeros(count, dtype=wide), labels, z.new_ones(count, dtype=wide))
    others = others[labels] - 1
    # An anchor with one positive is InfoNCE: masking the positive too keeps it from cancelling.
    # With more, the gradients of both terms are added before they are rounded.
    single, rows = others == 1, z.to(dtype)
    ids = torch.where(single, labels + count, row_numbers(count, z))
    denominators = logsumexps(Side(rows, ids), None, Similarity(temperature, normalize)).rows
    rows = unit_rows(rows) if normalize else rows
    classmates = take_rows(add_rows(torch.zeros_like(rows), labels, rows), labels) - rows
    positives = (rows * classmates).sum(1) / (others.clamp(min=1).to(dtype) * temperature)
    margins = denominators - positives
    losses = torch.where(single, softplus(margins), margins * (others > 0))
    if reduction == "mean":
        return losses.sum() / (others > 0).sum().clamp(min=1)
    return reduced(losses, reduction)
