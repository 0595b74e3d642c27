"""Contrastive losses whose negatives are rows of a memory bank."""

import math
from typing import Literal, NamedTuple, overload

import torch
from torch import Tensor, nn

from fastgssl.backends.precision import accumulator, softplus
from fastgssl.backends.primitives.bank import bank_gather, bank_sweep
from fastgssl.backends.selection import requested
from fastgssl.backends.torch_internals import watch_for_writes
from fastgssl.ops import checks, dense
from fastgssl.ops.autograd import in_one_pass, needs_grad, reduced
from fastgssl.ops.seeds import draw_seed
from fastgssl.ops.unit_rows import unit_rows

MAX_BANK_ROWS = 2**31 - 1  # draws scale a 32-bit word


class _Negatives(NamedTuple):
    """Which rows of the bank each query meets: `index`, draws from `seed`, or all of them."""

    bank: Tensor
    exclude: Tensor | None
    index_: Tensor | None
    seed: Tensor | None
    per_query: int

    def reduce(self, query: Tensor, offset: Tensor | None) -> Tensor:
        """For each query, the log-sum-exp of its logits, or the sum of softplus(logit - offset)."""
        watched = needs_grad(query) and not torch.compiler.is_compiling()
        unwritten = watch_for_writes(self.bank) if watched else lambda: self.bank

        def kernel(need: bool) -> tuple[Tensor, Tensor]:
            shared = (requested(), query.detach(), self.bank, self.exclude)
            if self.index_ is None and self.seed is None:
                return bank_sweep(*shared, offset, need)
            return bank_gather(*shared, self.index_, self.seed, self.per_query, offset, need)

        return in_one_pass(kernel, lambda query: self._formula(query, unwritten(), offset), query)

    def _formula(self, query: Tensor, bank: Tensor | None, offset: Tensor | None) -> Tensor:
        if bank is None:
            raise RuntimeError(
                "the bank was updated after this loss was computed, and a second derivative needs "
                "its old rows: update it after backward, or give the loss a clone of its rows"
            )
        index, bank = self.index_, bank.to(query.dtype)
        if self.seed is not None:
            from fastgssl.backends.torch.bank import (
                draw_negatives,
            )  # that backend loads on first use

            index = draw_negatives(
                slice(0, len(query)), len(bank), self.exclude, self.seed, self.per_query
            )
        if index is None:
            index = torch.arange(bank.shape[0], device=bank.device).expand(query.shape[0], -1)
        skipped = index == (-1 if self.exclude is None else self.exclude[:, None])
        if self.index_ is None and self.seed is None:
            logits = query @ bank.T
        else:
            negatives = bank.index_select(0, index.flatten()).unflatten(0, index.shape)
            logits = (negatives.masked_fill(skipped[..., None], 0) @ query[..., None])[..., 0]
        if offset is None:
            return dense.masked_logsumexp(logits, skipped, 1)
        return softplus(logits - offset).masked_fill(skipped, 0).sum(1)

    def log_z(self, query: Tensor) -> Tensor:
        """log(the bank's size x the mean of exp(logit) over these negatives)."""
        pairs = query.new_ones(()) * (query.shape[0] * self.per_query)
        if self.index_ is not None and self.exclude is not None:
            pairs = (self.index_ != self.exclude.unsqueeze(1)).sum().to(query.dtype)
        total = self.reduce(query.detach(), None).logsumexp(0)
        return torch.where(pairs > 0, total + (self.bank.shape[0] / pairs).log(), 0)


def _negatives(
    query: Tensor,
    bank: Tensor | nn.Module,
    index: Tensor | None,
    num_negatives: int | None,
    exclude: Tensor | None,
    generator: torch.Generator | None,
) -> _Negatives:
    count, width = checks.floats("query", query, "Q", "D").shape
    rows = getattr(bank, "rows", bank) if isinstance(bank, nn.Module) else bank
    rows = checks.floats("bank", rows, "size", width, like=query)
    if rows.requires_grad:
        raise ValueError("bank must not require a gradient: detach it, or use info_nce")
    if rows.shape[0] > MAX_BANK_ROWS:
        raise ValueError(f"bank must have at most {MAX_BANK_ROWS} rows, got {rows.shape[0]}")
    if exclude is not None:
        exclude = checks.indices("exclude", exclude, count, like=query)
    available = rows.shape[0] - (0 if exclude is None else 1)
    per_query, seed = available, None
    if index is not None and num_negatives is not None:
        raise ValueError("give index or num_negatives, not both")
    if index is not None:
        index = checks.indices("index", index, count, "K", like=query)
        per_query = index.shape[1]
    elif num_negatives is not None:
        per_query = checks.count("num_negatives", num_negatives, 1)
        seed = draw_seed(generator, query.device)
    if count < 1 or per_query < 1 or available < 1:
        raise ValueError(
            f"nothing to contrast: got {count} queries with {per_query} negatives each, "
            f"from a bank of {rows.shape[0]} rows"
        )
    return _Negatives(rows, exclude, index, seed, per_query)


def _scaled(
    query: Tensor, positive: Tensor, bank: Tensor, temperature: float | Tensor, normalize: bool
) -> tuple[Tensor, Tensor]:
    """The queries over the temperature, and the logits of their positives."""
    checks.floats("positive", positive, *query.shape, like=query)
    dtype = torch.promote_types(torch.promote_types(query.dtype, positive.dtype), bank.dtype)
    query, positive = query.to(accumulator(dtype)), positive.to(accumulator(dtype))
    if normalize:
        query, positive = unit_rows(query), unit_rows(positive)
    query = query / checks.temperature(temperature, query)
    return query, (query * positive).sum(1)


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
    """InfoNCE of each `query` [Q, D] over its `positive` [Q, D] and negatives from `bank`.

    The negatives are bank[index[i]] (`index` is [Q, K]), or `num_negatives` uniform draws, or else
    the whole bank, and never row exclude[i]. `bank` is a `MemoryBank` or a [size, D] tensor. It is
    used as given, and may be updated before backward.

    >>> query, positive = torch.randn(2, 32, 16)
    >>> bank = fastgssl.MemoryBank(1000, 16)
    >>> fastgssl.bank_info_nce(query, positive, bank, reduction="none").shape
    torch.Size([32])
    """
    checks.option("reduction", reduction, checks.REDUCTIONS)
    negatives = _negatives(query, bank, index, num_negatives, exclude, generator)
    query, positives = _scaled(query, positive, negatives.bank, temperature, normalize)
    return reduced(softplus(negatives.reduce(query, None) - positives), reduction)


@overload
def bank_nce(
    query: Tensor,
    positive: Tensor,
    bank: Tensor | nn.Module,
    index: Tensor | None = ...,
    *,
    log_z: float | Tensor | None = ...,
    return_log_z: Literal[False] = ...,
    num_negatives: int | None = ...,
    exclude: Tensor | None = ...,
    temperature: float | Tensor = ...,
    normalize: bool = ...,
    reduction: str = ...,
    generator: torch.Generator | None = ...,
) -> Tensor: ...


@overload
def bank_nce(
    query: Tensor,
    positive: Tensor,
    bank: Tensor | nn.Module,
    index: Tensor | None = ...,
    *,
    log_z: float | Tensor | None = ...,
    return_log_z: Literal[True],
    num_negatives: int | None = ...,
    exclude: Tensor | None = ...,
    temperature: float | Tensor = ...,
    normalize: bool = ...,
    reduction: str = ...,
    generator: torch.Generator | None = ...,
) -> tuple[Tensor, Tensor]: ...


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
    """Noise-contrastive estimation, with the positive and K negatives of `bank_info_nce`.

    With u = logit - log_z - log(K / the bank's size), a query's loss is softplus(-u) for its
    positive plus the sum of softplus(u) over its negatives. `log_z` is a constant; None estimates
    it, in one more pass, as log(size x the mean of exp(logit) over this call's negatives).

    >>> query, positive = torch.randn(2, 32, 16)
    >>> bank = fastgssl.MemoryBank(1000, 16)
    >>> fastgssl.bank_nce(query, positive, bank, num_negatives=8, reduction="none").shape
    torch.Size([32])
    """
    checks.option("reduction", reduction, checks.REDUCTIONS)
    negatives = _negatives(query, bank, index, num_negatives, exclude, generator)
    query, positives = _scaled(query, positive, negatives.bank, temperature, normalize)
    log_z = negatives.log_z(query) if log_z is None else _given_log_z(log_z, query)
    offset = log_z + (query.new_ones(()) * negatives.per_query / negatives.bank.shape[0]).log()
    loss = reduced(softplus(offset - positives) + negatives.reduce(query, offset), reduction)
    return (loss, log_z) if return_log_z else loss


def _given_log_z(log_z: float | Tensor, like: Tensor) -> Tensor:
    if not isinstance(log_z, Tensor):
        if not -math.inf < checks.number("log_z", log_z) < math.inf:
            raise ValueError(f"log_z must be finite, got {log_z}")
        return like.new_zeros(()) + log_z
    if log_z.numel() != 1:
        raise ValueError(f"log_z must be one number, got shape {list(log_z.shape)}")
    if log_z.requires_grad:
        raise ValueError("log_z must not require a gradient: it is a constant of the loss")
    return log_z.reshape(()).to(like, copy=True)
