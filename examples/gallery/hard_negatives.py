"""A margin between each row's positive and its hardest negative: the nearest of another class."""

from torch import Tensor, cosine_similarity, inf

from fastgssl import pairwise_reduce


def hardest_negative_loss(a: Tensor, b: Tensor, labels: Tensor, margin: float) -> Tensor:
    def negatives(s: Tensor, mine: Tensor, theirs: Tensor) -> Tensor:
        return s.masked_fill(mine == theirs, -inf)

    classes = labels[:, None], labels[None]
    hardest = pairwise_reduce(negatives, a, b, *classes, reduce="max", metric="cosine")
    return (hardest - cosine_similarity(a, b) + margin).relu().mean()
