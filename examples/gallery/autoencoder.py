"""A graph autoencoder's loss over all pairs of nodes (Kipf and Welling, 2016)."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from fastgssl import Graph, pairwise_reduce


def reconstruction_loss(z: Tensor, graph: Graph) -> Tensor:
    def pair_loss(s: Tensor, linked: Tensor, boost: float) -> Tensor:
        return cross_entropy(s, linked, reduction="none") * (1 + (boost - 1) * linked)

    boost = len(z) ** 2 / graph.num_edges - 1  # the edges weigh as much as all other pairs
    return pairwise_reduce(pair_loss, z, z, graph, boost, reduction="mean") / len(z)
