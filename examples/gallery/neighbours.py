"""Neighbours in both views as positives, on unit rows: NCLA (Shen et al., 2023), one way."""

from torch import Tensor, arange, cat, inf

from fastgssl import Graph, edge_dot, pairwise_reduce
from fastgssl.compat.torch_scatter import scatter_logsumexp


def neighbour_loss(a: Tensor, b: Tensor, graph: Graph, tau: float) -> Tensor:
    ids, sharp = arange(2 * len(a), device=a.device), a / tau
    others = lambda s: s.masked_fill(ids[: len(a), None] == ids, -inf)
    total = pairwise_reduce(others, sharp, cat((a, b)), reduce="logsumexp", reduction="mean")
    logits = cat(((sharp * b).sum(1), edge_dot(graph, a, sharp), edge_dot(graph, b, sharp)))
    anchors = cat((ids[: len(a)], graph.edge_index[1], graph.edge_index[1]))
    return total - (scatter_logsumexp(logits, anchors) - anchors.bincount().to(a).log()).mean()
