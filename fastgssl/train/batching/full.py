"""Steps on the whole of one graph."""

import functools
from dataclasses import replace

import torch
from torch import Tensor

from fastgssl.models.batch import Batch
from fastgssl.train.batching.source import Source


class WholeGraph:
    """Every process encodes all nodes, and its `items` are those that count."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.items = torch.arange(source.dataset.num_nodes)
        self.size = len(self.items)

    def batch(self, items: Tensor) -> Batch:
        if len(items) == self.source.dataset.num_nodes:
            return self._whole
        y = self.source.rows_of(self.source.y, items)
        return replace(self._whole, rows=items.to(self.source.device), y=y)

    @functools.cached_property
    def _whole(self) -> Batch:
        return self.source.whole()
