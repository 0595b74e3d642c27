"""Losses against rows of a memory bank, picked out of the whole matrix of logits."""

import math

import torch
from torch import Tensor, nn

from fastgssl.reference.rows import reduce_rows, softplus, unit_rows
from fastgssl.reference.sampling import draw_negatives


def bank_info_nce(
    query: Tensor,
    positive: Tensor,
    bank: Tensor | nn.Module,
    index: Tensor | None = None,
    *,
    num_negatives: int | None = None,
    exclude: Tensor | None = None,
    temperature: float | Tensor = 0.1,
    normalize: bool = True,
    reduction: str = "mean",
    generator: torch.Generator | None = None,
) -> Tensor:
    """InfoNCE of `query` [Q, D] over `positive` [Q, D] and rows of `bank` [size, D].

    >>> query, positive = torch.randn(2, 32, 16)
    >>> bank = fastgssl.MemoryBank(1000, 16)
    >>> fastgssl.reference.bank_info_nce(query, positive, bank, reduction="none").shape
    torch.Size([32])
    """
    rows = _rows(bank)
    index, skipped = _choose(query, len(rows), index, num_negatives, exclude, generator)
    own, others = _logits(query, positive, rows, index, temperature, normalize)
    margin = others.masked_fill(skipped, -torch.inf).logsumexp(1) - own
    return reduce_rows(softplus(margin), reduction)


def bank_nce(
    query: Tensor,
    positive: Tensor,
    bank: Tensor | nn.Module,
    index: Tensor | None = None,
    *,
    log_z: float | Tensor | None = None,
    return_log_z: bool = False,
    num_negatives: int | None = None,
    exclude: Tensor | None = None,
    temperature: float | Tensor = 0.1,
    normalize: bool = True,
    reduction: str = "mean",
    generator: torch.Generator | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Noise-contrastive estimation for `query` [Q, D], with K negatives from `bank` [N, D].

    `log_z` defaults to log(N x the mean of exp t over this call's negatives), without gradient.

    >>> query, positive = torch.randn(2, 32, 16)
    >>> bank = fastgssl.MemoryBank(1000, 16)
    >>> fastgssl.reference.bank_nce(query, positive, bank, num_negatives=8, reduction="none").shape
    torch.Size([32])
    """
    rows = _rows(bank)
    whole_bank = index is None and num_negatives is None
    index, skipped = _choose(query, len(rows), index, num_negatives, exclude, generator)
    own, others = _logits(query, positive, rows, index, temperature, normalize)
    if log_z is None:
        counted = others.detach()[~skipped]
        log_z = counted.logsumexp(0) + math.log(len(rows) / len(counted))
    count = index.shape[1] - (whole_bank and exclude is not None)
    offset = log_z + math.log(count / len(rows))
    losses = softplus(offset - own) + softplus(others - offset).masked_fill(skipped, 0).sum(1)
    loss = reduce_rows(losses, reduction)
    return (loss, torch.as_tensor(log_z).to(loss)) if return_log_z else loss


def _rows(bank: Tensor | nn.Module) -> Tensor:
    return bank if isinstance(bank, Tensor) else next(b for b in bank.buffers() if b.dim() == 2)


def _choose(
    query: Tensor,
    size: int,
    index: Tensor | None,
    num_negatives: int | None,
    exclude: Tensor | None,
    generator: torch.Generator | None,
) -> tuple[Tensor, Tensor]:
    """Each query's rows of the bank, [Q, K], and which of them it must skip."""
    if num_negatives is not None:
        index = draw_negatives(len(query), num_negatives, size, exclude, generator, query.device)
    elif index is None:
        index = torch.arange(size, device=query.device).expand(len(query), size)
    return index.long(), index == (-1 if exclude is None else exclude[:, None])


def _logits(
    query: Tensor,
    positive: Tensor,
    rows: Tensor,
    index: Tensor,
    temperature: float | Tensor,
    normalize: bool,
) -> tuple[Tensor, Tensor]:
    if normalize:
        query, positive = unit_rows(query), unit_rows(positive)
    others = (query @ rows.to(query.dtype).T).gather(1, index)
    return (query * positive).sum(1) / temperature, others / temperature
