"""The samplers as plain loops. From an equal generator they make the ops' own draws."""

import torch
from torch import Tensor

from fastgssl.reference.graphs import Edges, count_nodes
from fastgssl.reference.philox import below, word


def weave_walks(
    graph: Edges, starts: Tensor, length: int, *, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """The nodes and first visits, each [W, length + 1], of walks from `starts` [W].

    >>> edges = torch.tensor([[0, 1, 2], [1, 0, 1]])
    >>> graph = fastgssl.Graph.from_edge_index(edges, num_nodes=3)
    >>> fastgssl.reference.weave_walks(graph, torch.tensor([2]), 3)
    (tensor([[2, 1, 0, 1]]), tensor([[0, 1, 2, 1]]))
    """
    seed = _draw_seed(generator, starts.device)
    successors: list[list[int]] = [[] for _ in range(count_nodes(graph)[0])]
    for source, target in graph.edge_index.T.tolist():
        successors[source].append(target)
    walks = [[start] for start in starts.tolist()]
    for item, walk in enumerate(walks):
        for step in range(length):
            choices = successors[walk[-1]] or [walk[-1]]
            walk.append(choices[below(len(choices), seed, item, step)])
    first_visits = [[walk.index(node) for node in walk] for walk in walks]
    return _table(walks, length + 1, starts.device), _table(first_visits, length + 1, starts.device)


def keep_mask(
    graph: Edges, p: float, *, undirected: bool = False, generator: torch.Generator | None = None
) -> Tensor:
    """The mask of `graph.drop_edges`. Undirected edges draw by their pair of nodes.

    >>> edges = torch.tensor([[0, 1, 2], [1, 0, 1]])
    >>> graph = fastgssl.Graph.from_edge_index(edges, num_nodes=3)
    >>> fastgssl.reference.keep_mask(graph, 0.0).tolist()
    [True, True, True]
    """
    device = graph.edge_index.device
    seed, count = _draw_seed(generator, device), count_nodes(graph)[0]
    items = [
        min(ends) * count + max(ends) if undirected else edge
        for edge, ends in enumerate(graph.edge_index.T.tolist())
    ]
    kept = [word(seed, item, 0) >= round(p * 2**32) for item in items]
    return torch.tensor(kept, dtype=torch.bool, device=device)


def sample_neighbours(
    graph: Edges, nodes: Tensor, fanout: int, seed: int | Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Floyd's sample of each node's incoming edges: (sources, rows of `nodes`, edge numbers).

    >>> edges = torch.tensor([[0, 1, 2], [1, 0, 1]])
    >>> graph = fastgssl.Graph.from_edge_index(edges, num_nodes=3)
    >>> fastgssl.reference.sample_neighbours(graph, torch.tensor([1]), 5, seed=0)[0].tolist()
    [0, 2]
    """
    sources, targets = graph.edge_index.long()
    picked = []
    for row, node in enumerate(nodes.tolist()):
        incoming = torch.nonzero(targets == node)[:, 0].tolist()
        slots = _floyd(len(incoming), fanout, int(seed), node)
        picked += [[row, incoming[slot]] for slot in slots]
    rows, edges = _table(picked, 2, nodes.device).T
    return sources[edges], rows, edges


def draw_negatives(
    queries: int,
    count: int,
    size: int,
    exclude: Tensor | None,
    generator: torch.Generator | None,
    device: torch.device,
) -> Tensor:
    """The [queries, count] rows that the bank losses draw from a bank of `size` rows."""
    seed, limit = _draw_seed(generator, device), size - (exclude is not None)
    draws = [[below(limit, seed, item, step) for step in range(count)] for item in range(queries)]
    index = _table(draws, count, device)
    return index if exclude is None else index + (index >= exclude[:, None])


def _floyd(degree: int, fanout: int, seed: int, node: int) -> list[int]:
    if degree <= fanout:
        return list(range(degree))
    slots: list[int] = []
    for step, last in enumerate(range(degree - fanout, degree)):
        slot = below(last + 1, seed, node, step)
        slots.append(last if slot in slots else slot)
    return slots


def _draw_seed(generator: torch.Generator | None, device: torch.device) -> int:
    device = device if generator is None else generator.device
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))


def _table(rows: list[list[int]], width: int, device: torch.device) -> Tensor:
    return torch.tensor(rows, dtype=torch.int64, device=device).reshape(len(rows), width)
