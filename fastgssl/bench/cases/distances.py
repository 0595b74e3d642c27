"""MMD, kernel matrices and nearest neighbours."""

import math
from typing import Any

import torch
from torch import Tensor

import fastgssl
from fastgssl.bench.registry import OURS, Case, Inputs, MissingError, Shape, Work

SET_SIZE, K = 200, 10


def sigma(x: Tensor) -> float:
    return math.sqrt(x.shape[-1])


def rbf(x: Tensor, y: Tensor) -> Tensor:
    """One product and one exp: the norms ride along as two more columns."""
    x, y = x / sigma(x), y / sigma(y)
    x = torch.cat((x, -x.square().sum(1, keepdim=True) / 2, x.new_ones(len(x), 1)), 1)
    y = torch.cat((y, y.new_ones(len(y), 1), -y.square().sum(1, keepdim=True) / 2), 1)
    return (x @ y.T).exp_()


def estimate(xx: Tensor, yy: Tensor, xy: Tensor, n: int) -> Tensor:
    return (xx - n + yy - n) / (n * (n - 1)) - 2 * xy / n**2


def samples(shape: Shape) -> Inputs:
    return {"x": shape.rows(), "y": (shape.rows(grad=False) + 0.5).requires_grad_()}


# Three products between the samples, and within each one triangle and one gradient.
mmd = Case("mmd", samples, 8192, 64, lambda s, x: Work(12 * s.n**2 * s.d, 4 * x["x"].nbytes))


@mmd.contender(OURS)
def _(x: Tensor, y: Tensor) -> Tensor:
    return fastgssl.mmd(x, y, bandwidth=sigma(x))


@mmd.contender("eager", compiled="compiled", widen=True)
def _(x: Tensor, y: Tensor) -> Tensor:
    return estimate(rbf(x, x).sum(), rbf(y, y).sum(), rbf(x, y).sum(), len(x))


@mmd.contender("KeOps", needs="pykeops")
def _(x: Tensor, y: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    def total(p: Tensor, q: Tensor) -> Tensor:
        squared = LazyTensor(p[:, None]).sqdist(LazyTensor(q[None]))
        return (squared * (-0.5 / sigma(x) ** 2)).exp().sum(1).sum()

    return estimate(total(x, x), total(y, y), total(x, y), len(x))


matrix = Case(
    "kernel_matrix",
    samples,
    8192,
    64,
    lambda s, x: Work(6 * s.n**2 * s.d, 2 * s.n**2 * s.dtype.itemsize),
)
matrix.contender(OURS)(lambda x, y: fastgssl.kernel_matrix(x, y, bandwidth=sigma(x)))
matrix.contender("eager", compiled="compiled", widen=True)(rbf)


def point_sets(shape: Shape) -> Inputs:
    """N points in all, in sets of 200 with different means."""
    size = max(2, min(SET_SIZE, shape.n // 8))
    count = max(2, shape.n // size)
    points = shape.rows(count * size, grad=False).view(count, size, shape.d)
    return {"sets": points + shape.rows(count, grad=False)[:, None] / 2}


def one_triangle(shape: Shape, inputs: Inputs) -> Work:
    return Work(shape.n**2 * shape.d, shape.n * shape.d * shape.dtype.itemsize)


between_sets = Case("mmd_matrix", point_sets, 188 * SET_SIZE, 32, one_triangle)
between_sets.contender(OURS)(lambda sets: fastgssl.mmd_matrix(sets, bandwidth=sigma(sets)))


@between_sets.contender("eager", widen=True)
def _(sets: Tensor) -> Tensor:
    count, size, _ = sets.shape
    sums = sets.new_zeros(count, count, dtype=torch.float32)
    for g in range(count):
        block = rbf(sets[g:].flatten(0, 1), sets[g]).view(count - g, -1)
        sums[g, g:] = sums[g:, g] = block.sum(1)
    own = sums.diagonal()
    return estimate(own[:, None], own, sums, size).fill_diagonal_(0)


def share_of_other_neighbours(theirs: Tensor, ours: Tensor) -> float:
    """Peers round differently, so near ties may swap: only the sets of neighbours are compared."""
    return 1 - float((theirs[:, :, None] == ours[:, None]).any(2).float().mean())


def neighbours(x: Tensor) -> int:
    return min(K, len(x) - 1)


knn = Case(
    "knn_graph",
    lambda shape: {"x": shape.rows(grad=False)},
    20_000,
    128,
    one_triangle,
    error=share_of_other_neighbours,
)
knn.contender(OURS)(lambda x: fastgssl.knn_graph(x, neighbours(x))[0].view(len(x), -1))


@knn.contender("eager", widen=True)
def _(x: Tensor) -> Tensor:
    bias, found, rows = -x.square().sum(1) / 2, [], 512 if x.is_cpu else 8192
    for start in range(0, len(x), rows):
        scores = torch.addmm(bias, x[start : start + rows], x.T)
        scores.diagonal(start).fill_(-math.inf)
        found.append(scores.topk(neighbours(x)).indices)
    return torch.cat(found)


@knn.contender("faiss", needs="faiss")
def _(x: Tensor) -> Any:
    import faiss

    if not x.is_cpu:
        raise MissingError("faiss runs on the CPU only")
    faiss.omp_set_num_threads(torch.get_num_threads())
    points, index = x.float().numpy(), faiss.IndexFlatL2(x.shape[1])
    index.add(points)
    return torch.from_numpy(index.search(points, neighbours(x) + 1)[1][:, 1:])
