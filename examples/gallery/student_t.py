"""t-SNE's loss, less a constant, for sparse affinities that sum to 1."""

from torch import Tensor, arange

from fastgssl import Graph, pairwise_reduce


def student_t_loss(z: Tensor, affinities: Graph) -> Tensor:
    (sources, targets), ids = affinities.edge_index, arange(len(z), device=z.device)
    near = (z.index_select(0, sources) - z.index_select(0, targets)).square().sum(1)
    kernel = lambda d: (1 + d).reciprocal().masked_fill(ids[:, None] == ids, 0)
    total = pairwise_reduce(kernel, z, z, metric="squared_euclidean", reduction="sum")
    return (affinities.edge_weight * near.log1p()).sum() + total.log()
