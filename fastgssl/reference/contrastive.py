"""Softmax losses over a stored matrix of logits."""

import torch
from torch import Tensor

from fastgssl.reference.rows import reduce_rows, softplus, unit_rows


def info_nce(
    a: Tensor,
    b: Tensor,
    *,
    temperature: float | Tensor = 0.1,
    negatives: str = "cross",
    symmetric: bool = True,
    normalize: bool = True,
    include_positive: bool = True,
    reduction: str = "mean",
) -> Tensor:
    """InfoNCE of two views [N, D].

    >>> fastgssl.reference.info_nce(torch.eye(4), torch.eye(4), temperature=0.2)
    tensor(0.0200)
    """
    if normalize:
        a, b = unit_rows(a), unit_rows(b)

    def direction(anchors: Tensor, others: Tensor) -> Tensor:
        logits = anchors @ others.T / temperature
        rest = _without_diagonal(logits)
        if negatives == "both":
            rest = torch.cat([rest, _without_diagonal(anchors @ anchors.T / temperature)], dim=1)
        margin = rest.logsumexp(1) - logits.diagonal()
        # softplus(margin) is the cross entropy, in a form that keeps its digits near zero.
        return softplus(margin) if include_positive else margin

    losses = (direction(a, b) + direction(b, a)) / 2 if symmetric else direction(a, b)
    return reduce_rows(losses, reduction)


def sigmoid_loss(
    a: Tensor,
    b: Tensor,
    *,
    temperature: float | Tensor = 0.1,
    bias: float | Tensor = -10.0,
    normalize: bool = True,
    reduction: str = "mean",
) -> Tensor:
    """SigLIP's loss of `a` [N, D] and `b` [M, D], whose first N rows are the positives.

    >>> fastgssl.reference.sigmoid_loss(torch.eye(4), torch.eye(4), bias=-5.0)
    tensor(0.0269)
    """
    if normalize:
        a, b = unit_rows(a), unit_rows(b)
    logits = a @ b.T / temperature + bias
    positives = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return reduce_rows(softplus(torch.where(positives, -logits, logits)).sum(1), reduction)


def supervised_contrastive(
    z: Tensor,
    labels: Tensor,
    *,
    temperature: float | Tensor = 0.1,
    normalize: bool = True,
    reduction: str = "mean",
) -> Tensor:
    """L_out of Khosla et al., for `z` [N, D] and `labels` that are [N] or multi-hot [N, C].

    An anchor without a positive gives 0 and is left out of the mean.

    >>> fastgssl.reference.supervised_contrastive(torch.eye(3), torch.tensor([0, 0, 1]))
    tensor(0.6931)
    """
    z = unit_rows(z) if normalize else z
    log_probabilities = _without_diagonal(z @ z.T / temperature).log_softmax(1)
    if labels.dim() == 1:
        shared = labels[:, None] == labels
    else:
        shared = labels.float() @ labels.float().T > 0
    positives = shared & ~torch.eye(len(z), dtype=torch.bool, device=z.device)
    counts = positives.sum(1)
    losses = -log_probabilities.masked_fill(~positives, 0).sum(1) / counts.clamp(min=1)
    if reduction == "mean":
        return losses.sum() / counts.count_nonzero().clamp(min=1)
    return reduce_rows(losses, reduction)


def pairwise_logsumexp(
    x: Tensor,
    y: Tensor | None = None,
    *,
    temperature: float | Tensor = 1.0,
    normalize: bool = False,
    x_ids: Tensor | None = None,
    y_ids: Tensor | None = None,
) -> Tensor:
    """Pairs with equal ids are left out. Without `y`, ids default to the row numbers.

    `x` is [N, D], `y` is [M, D], and the result is [N].

    >>> fastgssl.reference.pairwise_logsumexp(torch.eye(3))
    tensor([0.6931, 0.6931, 0.6931])
    """
    if y is None:
        x_ids = torch.arange(len(x), device=x.device) if x_ids is None else x_ids
        y, y_ids = x, x_ids
    if normalize:
        x, y = unit_rows(x), unit_rows(y)
    logits = x @ y.T / temperature
    if x_ids is not None and y_ids is not None:
        logits = logits.masked_fill(x_ids[:, None] == y_ids, -torch.inf)
    return logits.logsumexp(1)


def _without_diagonal(logits: Tensor) -> Tensor:
    diagonal = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return logits.masked_fill(diagonal, -torch.inf)
