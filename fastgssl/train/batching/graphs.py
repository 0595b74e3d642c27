"""Steps on a few graphs of a set."""

import torch
from torch import Tensor

from fastgssl.models.batch import Batch
from fastgssl.train.batching.rows import offsets_of, spans
from fastgssl.train.batching.source import Source


class GraphBatches:
    """The `items` are the graphs that have nodes, and a batch is the disjoint union of some."""

    def __init__(self, source: Source, size: int) -> None:
        self.source, self.size = source, size
        data = source.dataset
        assert data.batch is not None
        if (data.batch.diff() < 0).any():
            raise ValueError("batch must be sorted, so that each graph's nodes lie together")
        owners, others = data.batch[data.edge_index]
        for edge in (owners != others).nonzero()[:1, 0].tolist():
            raise ValueError(f"edge {edge} joins two graphs, {owners[edge]} and {others[edge]}")
        self._node_offsets = offsets_of(data.batch, data.num_graphs or 0)
        self._edge_offsets = offsets_of(owners, data.num_graphs or 0)
        self._edges_by_graph = owners.argsort(stable=True)
        self.items = self._node_offsets.diff().nonzero().flatten()

    def batch(self, items: Tensor) -> Batch:
        source = self.source
        nodes, graph_ids = spans(self._node_offsets, items)
        places, owners = spans(self._edge_offsets, items)
        edges = self._edges_by_graph.index_select(0, places)
        shifts = offsets_of(graph_ids, len(items))[:-1] - self._node_offsets[items]
        ends = torch.stack([row.index_select(0, edges) for row in source.dataset.edge_index])
        return source.batch(
            source.graph(ends + shifts.index_select(0, owners), edges, len(nodes)),
            nodes,
            edges,
            graph_ids=source.place(graph_ids),
            num_graphs=len(items),
            y=source.rows_of(source.y, items),
        )
