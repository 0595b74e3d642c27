"""t-SNE's loss, less a constant, for sparse affinities that sum to 1."""

from torch import Tensor

from fastgssl import Graph, pairwise_reduce


def student_t_loss(z: Tensor, affinities: Graph) -> Tensor:
    sources, targets = affinities.edge_index
    attraction = affinities.edge_weight * (z[sources] - z[targets]).square().sum(1).log1p()
    total = pairwise_reduce(
        lambda d: 1 / (1 + d), z, z, metric="squared_euclidean", reduction="sum"
    )
    return attraction.sum() + (total - len(z)).log()  # each point adds 1 with itself
