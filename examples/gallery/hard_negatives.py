"""A margin between each row's positive and its hardest negative: the nearest of another class."""

from torch import Tensor, cosine_similarity, inf

from fastgssl import pairwise_reduce


def hardest_negative_loss(a: Tensor, b: Tensor, labels: Tensor, margin: float) -> Tensor:
    negatives = lambda s: s.masked_fill(labels[:, None] == labels, -inf)
    hardest = pairwise_reduce(negatives, a, b, reduce="max", metric="cosine")
    return (hardest - cosine_similarity(a, b) + margin).relu().mean()
