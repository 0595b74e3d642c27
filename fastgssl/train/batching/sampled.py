"""Steps on the neighbourhoods of some nodes."""

import torch
from torch import Tensor

from fastgssl.models.base import Method
from fastgssl.models.batch import Batch
from fastgssl.train.batching.neighbourhoods import Sampler
from fastgssl.train.batching.source import Source


class Samples:
    """The `items` are nodes. `fanout` says how many neighbours each hop takes, or None for all."""

    def __init__(
        self, source: Source, model: Method, fanout: tuple[int | None, ...], size: int
    ) -> None:
        self.source, self.size, self._fanout = source, size, fanout
        self.items = torch.arange(source.dataset.num_nodes)
        encoder = model._built_in_encoder
        sums = encoder is not None and encoder._sums_neighbours
        self.sampler = Sampler(source.dataset, source.device, source.dtype, rescale=sums)

    def batch(self, items: Tensor) -> Batch:
        source, (nodes, edges, graph) = self.source, self.sampler.sample(items, self._fanout)
        y = source.rows_of(source.y, items)
        return source.batch(graph, nodes, edges, ids=items.to(source.device), y=y)
