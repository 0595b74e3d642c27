"""A softmax over a whole catalogue, in which each item has a learned bias."""

from torch import Tensor, add

from fastgssl import pairwise_reduce


def catalogue_loss(users: Tensor, items: Tensor, bias: Tensor, chosen: Tensor) -> Tensor:
    total = pairwise_reduce(add, users, items, bias[None], reduce="logsumexp", reduction="mean")
    return total - ((users * items.index_select(0, chosen)).sum(1) + bias[chosen]).mean()
