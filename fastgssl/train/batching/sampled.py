"""Steps on the neighbourhoods of some nodes."""

import torch
from torch import Tensor

from fastgssl.models.batch import Batch
from fastgssl.train.batching.source import Source


class Samples:
    """The `items` are nodes. `fanout` says how many neighbours each hop takes, or None for all."""

    def __init__(self, source: Source, fanout: tuple[int | None, ...], size: int) -> None:
        self.source, self.size, self._fanout = source, size, fanout
        self.items = torch.arange(source.dataset.num_nodes)
        self._sampler = source.sampler

    def batch(self, items: Tensor) -> Batch:
        source, (nodes, edges, graph) = self.source, self._sampler.sample(items, self._fanout)
        y = source.rows_of(source.y, items)
        return source.batch(graph, nodes, edges, ids=items.to(source.device), y=y)
