"""The user's own edge list: one edge a row, between ids of any text."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgssl.data.dataset import DataError, Dataset
from fastgssl.data.edges import with_edges
from fastgssl.data.encoding import encode, kind_of
from fastgssl.data.features import no_features, without_edges
from fastgssl.data.files import unpacked_name
from fastgssl.data.ids import id_in_set, look_alikes
from fastgssl.data.limits import check_memory
from fastgssl.data.options import ReadOptions
from fastgssl.data.sides import find_sides
from fastgssl.data.tables.edge_table import (
    EdgeColumns,
    check_first_row,
    choose_columns,
    open_edge_table,
    refuse_arrays,
)
from fastgssl.data.tables.numbers import NumberReader
from fastgssl.data.tables.table import Table
from fastgssl.data.wording import listing


def read_edge_list(source: Path | Table, options: ReadOptions) -> Dataset:
    """Nodes come in order of first appearance. Those of a set are not yet grouped by graph."""
    table, konect = (
        (source, None) if isinstance(source, Table) else open_edge_table(source, options)
    )
    if not table.sample:
        raise DataError(f"{table.path} has no rows")
    if not konect:
        refuse_arrays(table)
    columns = choose_columns(table, options)
    table.read([columns.source, columns.target, columns.weight, columns.graph, *columns.attributes])
    edges, ids = _numbered_ends(table, columns)
    if options.header is None and table.separator and not konect:
        check_first_row(table, columns, edges, ids)
    told = konect == "bip" if konect and options.bipartite is None else options.bipartite
    if sides := find_sides(table, (columns.source, columns.target), edges, ids, told):
        edges, keys = _in_order_of_appearance(2 * edges.astype(np.int64) + [[0], [1]])
        ids = [f"{sides[key % 2]}:{ids[key // 2]}" for key in keys]
    dataset = without_edges(unpacked_name(table.path).stem, len(ids))
    implied = table.implied_weights and options.weight_column is None
    dataset = dataclasses.replace(dataset, ids=ids, sides=sides, _implied_weights=implied)
    if columns.graph is not None:
        dataset, edges = _as_set(dataset, table, columns.graph, edges)
    dataset = dataset.noting(*table.notices, *look_alikes(ids, "nodes"))
    pa.default_memory_pool().release_unused()
    return with_table_edges(dataset, table, edges, columns, options)


def _numbered_ends(table: Table, columns: EdgeColumns) -> tuple[np.ndarray, list[str]]:
    """The [2, E] edges and their nodes' ids. The table gives up its columns of text for them."""
    ends = (columns.source, columns.target)
    encoded = pa.chunked_array([chunk for end in ends for chunk in table.ids(end).chunks])
    table.columns = {c: cells for c, cells in table.columns.items() if c not in ends}
    encoded = encoded.dictionary_encode()
    pa.default_memory_pool().release_unused()
    names = encoded.chunks[-1].dictionary
    edges = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks]).reshape(2, -1)
    del encoded
    pa.default_memory_pool().release_unused()
    if len(wrong := pc.indices_nonzero(pc.match_substring_regex(names, "^$|[\r\n]"))):
        row = np.isin(edges, wrong.to_numpy()).any(0).argmax()
        found = [*filter(None, names.take(edges[:, row]).to_pylist())]
        if len(found) == 2:
            raise table.error(table.lines[row], "an id holds a line break; is a quote left open?")
        between = "blanks" if table.separator == " " else repr(table.separator)
        text = f", separated by {between}", "; mend it, or pass --separator or --skip-lines"
        apart, advice = text if table.separator else ("", "")
        has = f"the {table.unit} has {listing(found) or 'neither'}"
        raise table.error(table.lines[row], f"an edge needs two ids{apart}, but {has}{advice}")
    first = np.full(len(names), edges.size)
    for side, nodes in enumerate(edges):
        np.minimum.at(first, nodes, np.arange(side, edges.size, 2))
    order = first.argsort()
    number = np.empty(len(names), np.int32)
    number[order] = np.arange(len(names))
    return number[edges], names.take(order).to_pylist()


def _in_order_of_appearance(keys: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """[2, E] integers numbered from 0, and the integer that each number stands for."""
    encoded = pa.array(keys.T.ravel()).dictionary_encode()
    return encoded.indices.to_numpy().reshape(-1, 2).T, encoded.dictionary.to_pylist()


def _as_set(
    dataset: Dataset, table: Table, column: int, edges: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    cells, names, count = table.ids(column), dataset.ids or (), dataset.num_nodes
    wrong = pc.match_substring_regex(cells, "^$|[\t\r\n]")
    table.refuse(wrong, "the graph's id is empty, or holds a tab or a line break")
    encoded = cells.combine_chunks().dictionary_encode()
    graphs = encoded.dictionary.to_pylist()
    edges, keys = _in_order_of_appearance(
        encoded.indices.to_numpy().astype(np.int64) * count + edges
    )
    return dataclasses.replace(
        dataset,
        x=no_features(len(keys)),
        ids=graphs,
        node_ids=[id_in_set(graphs[key // count], names[key % count]) for key in keys],
        batch=torch.tensor(keys) // count,
        num_graphs=len(graphs),
    ), edges


def with_table_edges(
    dataset: Dataset, table: Table, edges: np.ndarray, columns: EdgeColumns, options: ReadOptions
) -> Dataset:
    """`dataset` with these [2, E] edges, and the weights and attributes in the table's rows."""
    weights = attributes = None
    if columns.weight is not None:
        numbers = NumberReader(table, [columns.weight])
        weights = numbers.read(columns.weight, "as a weight", gaps=table.optional_weights)
        weights = None if np.isnan(weights).all() else np.nan_to_num(weights, nan=1)
    if columns.attributes:
        # Gaps are 0, so that new data needs nothing of the training data but the columns' names.
        plan = {c: {"as": kind_of(table, c) or "categories", "fill": 0} for c in columns.attributes}
        matrix, names, notices = encode(table, plan)
        check_memory(table.path, 8 * len(table.lines) * len(names))
        attributes = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        dataset = dataclasses.replace(dataset, edge_columns=tuple(names)).noting(*notices)

    def where(row: int) -> str:
        return f"{table.path}, {table.unit} {table.lines[row]}"

    return with_edges(dataset, edges, options, where, weights, attributes)
