"""The entropic transport cost between two clouds of points, by Sinkhorn's iterations."""

from math import log

from torch import Tensor, no_grad

from fastgssl import pairwise_reduce


def sinkhorn(x: Tensor, y: Tensor, eps: float, steps: int) -> Tensor:
    g, options = y.new_zeros(len(y)), {"reduce": "logsumexp", "metric": "squared_euclidean"}
    gain = lambda d, g: (g - eps * log(d.shape[1]) - d) / eps
    with no_grad():  # at the optimum, the potentials pass no gradient
        for a, b in [(x, y), (y, x)] * steps:
            g = -eps * pairwise_reduce(gain, a, b, g[None], **options)
    return g.mean() - eps * pairwise_reduce(gain, x, y, g[None], reduction="mean", **options)
