"""Neighbours in both views as positives, on unit rows: NCLA (Shen et al., 2023), one way."""

from torch import Tensor, arange, cat, inf

from fastgssl import Graph, edge_dot, pairwise_reduce


def neighbour_loss(a: Tensor, b: Tensor, graph: Graph, tau: float) -> Tensor:
    ids, targets = arange(2 * len(a), device=a.device), graph.edge_index[1]
    operands = cat((a, b)), ids[: len(a), None], ids[None]
    total = pairwise_reduce(lambda s, i, j: (s / tau).masked_fill(i == j, -inf).exp(), a, *operands)
    edges = (edge_dot(graph, a, a) / tau).exp() + (edge_dot(graph, b, a) / tau).exp()
    positives = ((a * b).sum(1) / tau).exp().index_add(0, targets, edges)
    return (total * (2 * targets.bincount(minlength=len(a)) + 1) / positives).log().mean()
