"""The entropic transport cost between two clouds of points, by Sinkhorn's iterations."""

from torch import Tensor

from fastgssl import pairwise_reduce


def sinkhorn(x: Tensor, y: Tensor, eps: float, steps: int) -> Tensor:
    f = g = x.new_zeros(len(y))  # the potentials: each half-step updates one from the other
    for a, b in [(x, y), (y, x)] * steps:
        weights = g[None] / eps - g.new_tensor(len(b)).log()
        options = {"reduce": "logsumexp", "metric": "squared_euclidean"}
        f, g = g, -eps * pairwise_reduce(lambda d, w: w - d / eps, a, b, weights, **options)
    return f.mean() + g.mean()
