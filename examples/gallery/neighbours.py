"""Neighbours in both views as positives, on unit rows: NCLA (Shen et al., 2023), one way."""

from torch import Tensor, arange, cat, inf

from fastgssl import Graph, edge_dot, pairwise_reduce


def neighbour_loss(a: Tensor, b: Tensor, graph: Graph, tau: float) -> Tensor:
    ids, targets, sharp = arange(2 * len(a), device=a.device), graph.edge_index[1], a / tau
    others = lambda s: s.masked_fill(ids[: len(a), None] == ids, -inf)
    total = pairwise_reduce(others, sharp, cat((a, b)), reduce="logsumexp", reduction="mean")
    edges = edge_dot(graph, a, sharp).exp() + edge_dot(graph, b, sharp).exp()
    positives = (sharp * b).sum(1).exp().index_add(0, targets, edges)
    return total - (positives / (2 * targets.bincount(minlength=len(a)) + 1)).log().mean()
