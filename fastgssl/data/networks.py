"""NetworkX's graphs, as a dataset and a table of their nodes' attributes."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgssl.data.dataset import DataError, Dataset
from fastgssl.data.edge_list import with_table_edges
from fastgssl.data.encoding import kind_of
from fastgssl.data.features import without_edges
from fastgssl.data.ids import SIDES, look_alikes
from fastgssl.data.options import ReadOptions
from fastgssl.data.tables.edge_table import WEIGHT_HEADINGS, EdgeColumns
from fastgssl.data.tables.keyed import LABEL_HEADINGS
from fastgssl.data.tables.table import Table, from_records
from fastgssl.data.wording import some


def from_network(
    path: Path, name: str, graph: Any, options: ReadOptions
) -> tuple[Dataset, Table | None]:
    """Nodes keep their order, and those without edges stay."""
    ids, sides = [str(node).strip() for node in graph], None
    if options.bipartite:
        kinds = [kind for _, kind in graph.nodes(data="bipartite")]
        if not {*kinds} <= {0, 1, "0", "1"}:
            raise DataError(f"{path}: --bipartite needs each node's attribute 'bipartite', 0 or 1")
        ids, sides = [f"{SIDES[int(kind)]}:{n}" for kind, n in zip(kinds, ids, strict=True)], SIDES
    if not ids:
        raise DataError(f"{path} has no nodes")
    if len({*ids} - {""}) < len(ids) or any("\n" in n or "\r" in n for n in ids):
        raise DataError(f"{path} needs nodes whose ids, as text on one line, all differ")
    dataset = dataclasses.replace(without_edges(name, len(ids)), ids=ids, sides=sides)
    number = {node: row for row, node in enumerate(graph)}
    both_ways = graph.to_directed(as_view=True) if options.directed else graph
    listed = [*both_ways.edges(data=True)]
    edges = np.array([(number[a], number[b]) for a, b, _ in listed], np.int64).reshape(-1, 2).T
    rows = [graph.graph.get("edge_default", {}) | data for *_, data in listed]
    table = _table(path, options, "edge", np.arange(len(rows)), rows)
    table.optional_weights, weight = True, table.find(WEIGHT_HEADINGS)
    free = [column for column in range(1, table.width) if column != weight]
    if options.weight_column is not None:
        weight = (
            None if options.unweighted else table.column(options.weight_column, "--weight-column")
        )
    attributes = table.several(options.edge_column, "--edge-column")
    attributes = attributes or [c for c in free if c != weight and kind_of(table, c)]
    if unused := [table.name(c) for c in free if c not in (weight, *attributes)]:
        dataset = dataset.noting(f"Left out {some(unused, 'edge attribute')}.")
    if graph.is_directed() and not options.directed:
        dataset = dataset.noting("Each edge goes both ways; --directed keeps their directions.")
    dataset = with_table_edges(
        dataset, table, edges, EdgeColumns(0, 0, weight, None, attributes), options
    )
    rows = [graph.graph.get("node_default", {}) | data for _, data in graph.nodes(data=True)]
    options = dataclasses.replace(options, id_column="id")
    nodes = _table(path, options, "node", ids, rows)
    if options.label_column is None:  # A label is often just the name to draw beside a node.
        keys = (*LABEL_HEADINGS, "y") if nodes.find(["x0"]) else LABEL_HEADINGS  # As PyG has it.
        headed = [c for key in keys if (c := nodes.find([key])) is not None]
        found = [c for c in headed if len(nodes.texts(c).unique()) < 0.7 * len(ids)]
        nodes.options = dataclasses.replace(
            options, label_column=nodes.name(found[0]) if found else None
        )
    return dataset.noting(*look_alikes(ids, "nodes")), nodes if nodes.width > 1 else None


def _table(
    path: Path, options: ReadOptions, unit: str, ids: Any, rows: Sequence[Mapping[Any, Any]]
) -> Table:
    """`ids` in the first column, and then the attributes that say something of the graph."""
    skipped = ("id", "viz", "graphics", "label" if unit == "edge" else "bipartite")
    kept = from_records([{k: v for k, v in row.items() if k not in skipped} for row in rows])
    table = Table(path, options, pa.table([ids, *kept.columns], ["id", *kept.column_names]))
    table.unit = unit
    return table
