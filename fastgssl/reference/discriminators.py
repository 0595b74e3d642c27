"""The bilinear discriminator and its binary cross entropies."""

import torch
from torch import Tensor

from fastgssl.reference.rows import softplus


def bilinear_scores(patches: Tensor, summaries: Tensor, weight: Tensor | None = None) -> Tensor:
    """h^T W s as [N, G], for `patches` [N, D], `summaries` [G, S] and `weight` [D, S].

    >>> fastgssl.reference.bilinear_scores(torch.randn(9, 4), torch.randn(2, 4)).shape
    torch.Size([9, 2])
    """
    return (patches if weight is None else patches @ weight) @ summaries.T


def dgi_loss(
    positive: Tensor, negative: Tensor, summary: Tensor, weight: Tensor | None = None
) -> Tensor:
    """DGI's loss for real patches [N, D], corrupted patches [M, D] and a `summary` [S].

    >>> fastgssl.reference.dgi_loss(torch.randn(9, 4), torch.randn(9, 4), torch.zeros(4))
    tensor(0.6931)
    """
    real = bilinear_scores(positive, summary[None], weight)
    corrupted = bilinear_scores(negative, summary[None], weight)
    return torch.cat([softplus(-real), softplus(corrupted)]).mean()


def local_global_loss(
    patches: Tensor,
    summaries: Tensor,
    batch: Tensor,
    weight: Tensor | None = None,
    *,
    average: str = "node",
) -> Tensor:
    """InfoGraph's loss for `patches` [N, D], `summaries` [G, S] and `batch` [N].

    >>> batch = torch.tensor([0, 0, 1])
    >>> fastgssl.reference.local_global_loss(torch.randn(3, 4), torch.zeros(2, 4), batch)
    tensor(1.3863)
    """
    scores = bilinear_scores(patches, summaries, weight)
    own = batch[:, None] == torch.arange(len(summaries), device=batch.device)
    positive = softplus(-scores[own])
    negative = softplus(scores).masked_fill(own, 0).sum(1) / (len(summaries) - 1)
    sizes = own.sum(0)[batch].to(scores.dtype)
    shares = {"node": torch.ones_like(sizes), "graph": 1 / sizes}[average]
    return (shares * (positive + negative)).sum() / shares.sum()
