"""Picking rows out of features that are dense, sparse CSR or memory-mapped."""

import torch
from torch import Tensor


def spans(offsets: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """offsets[i]:offsets[i + 1] for each i of `index`, joined; and each one's place in `index`."""
    starts = offsets[index]
    counts = offsets[index + 1] - starts
    owners = torch.repeat_interleave(counts)
    shifts = starts - (counts.cumsum(0) - counts)
    return torch.arange(owners.shape[0]).add_(shifts.index_select(0, owners)), owners


def offsets_of(owners: Tensor, count: int) -> Tensor:
    """Where each of `count` groups starts once `owners` is sorted, and where the last ends."""
    return torch.nn.functional.pad(torch.bincount(owners, minlength=count).cumsum(0), (1, 0))


def take_rows(x: Tensor, index: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return x.index_select(0, index)
    entries, owners = spans(x.crow_indices().long(), index)
    return torch.sparse_csr_tensor(
        offsets_of(owners, index.shape[0]),
        x.col_indices().index_select(0, entries).long(),
        x.values().index_select(0, entries),
        (index.shape[0], x.shape[1]),
        check_invariants=False,
    )
