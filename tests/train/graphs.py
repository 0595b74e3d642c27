"""Small datasets, and settings that train each method on them in moments."""

import signal

import torch

from fastgssl.data import Dataset
from fastgssl.train import fit

NODE_METHODS = ("dgi", "cgnn", "mlgcl")
GRAPH_METHODS = ("infograph", "seed")
METHODS = NODE_METHODS + GRAPH_METHODS
SMALL = {
    "dgi": {"patience": None, "num_layers": 1},
    "cgnn": {"num_negatives": 3, "num_layers": 2, "dropout": 0.5},
    "mlgcl": {"k": 3, "num_layers": 2, "rebuild_every": 2},
    "infograph": {"batch_size": 4, "num_layers": 2},
    "seed": {"batch_size": 4, "num_walks": 6, "walk_length": 3},
}


def one_graph(nodes=41, edges=120, *, seed=0, **fields):
    """Two communities. It has repeated edges and self-loops, and its last node is isolated."""
    generator = torch.Generator().manual_seed(seed)
    sources, targets = torch.randint(nodes // 2, (2, edges), generator=generator) * 2
    ends = torch.stack([sources, targets]) + torch.arange(edges) % 2
    x = torch.randn(nodes, 5, generator=generator) + torch.arange(nodes)[:, None] % 2
    return Dataset(**{"x": x, "edge_index": torch.cat([ends, ends.flip(0)], dim=1), **fields})


def graph_set(sizes=(3, 5, 2, 7, 4, 1, 6, 3, 5, 4, 2), **fields):
    """Rings of the given sizes."""
    counts = torch.tensor(sizes)
    batch = torch.repeat_interleave(counts)
    nodes, starts = torch.arange(len(batch)), (counts.cumsum(0) - counts)[batch]
    following = starts + (nodes - starts + 1) % counts[batch]
    ends = torch.stack([nodes, following, following, nodes], dim=1).view(-1, 2).T
    x = torch.randn(len(batch), 5, generator=torch.Generator().manual_seed(0))
    return Dataset(x=x, edge_index=ends, batch=batch, num_graphs=len(sizes), **fields)


def data_for(method):
    return one_graph() if method in NODE_METHODS else graph_set()


def sampled(method):
    """Settings that make a node method train on neighbour samples."""
    return {"fanout": (3, 2), "num_layers": 2, "batch_nodes": 12} if method in NODE_METHODS else {}


def signal_at(step, number=signal.SIGTERM):
    """A progress callback that raises a signal after `step`. The run ends one step later."""
    return lambda progress: progress.step == step and signal.raise_signal(number)


def train(method, data=None, **settings):
    settings = {"epochs": 3, "hidden_channels": 8, "pictures": False, **SMALL[method], **settings}
    return fit(method, data_for(method) if data is None else data, **settings)
