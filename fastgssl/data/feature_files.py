"""The user's own features: a table with ids, a .npy array, or a .npz."""

import dataclasses
import functools
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

from fastgssl.data import arrays as files
from fastgssl.data import ids as identify
from fastgssl.data.arrays import Matrix, NamedArray
from fastgssl.data.dataset import DataError, Dataset, FeatureSchema
from fastgssl.data.edges import grouped
from fastgssl.data.encoding import Plan, encode, plan_as_trained, plan_columns
from fastgssl.data.features import check_matrix, no_features, take_rows, with_features
from fastgssl.data.limits import check_memory
from fastgssl.data.options import ReadOptions
from fastgssl.data.tables.keyed import id_column, open_keyed_table, row_ids
from fastgssl.data.tables.layout import TextTable, counts_up
from fastgssl.data.tables.numbers import is_value
from fastgssl.data.tables.table import Table, heading_key
from fastgssl.data.wording import quoted, some

_MAPPED_FROM_BYTES = 2**30


def with_feature_file(
    dataset: Dataset,
    source: Path | Table | NamedArray,
    options: ReadOptions,
    label_headings: Sequence[str] = (),
    trained: FeatureSchema | None = None,
) -> Dataset:
    """`label_headings` names the columns of this file that hold the labels."""
    if isinstance(source, NamedArray):
        path, matrix = source
        check_matrix(path, matrix)
        if isinstance(matrix, np.memmap):
            matrix = _mapped_or_loaded(path, matrix, options.memory_map)
        return _by_position(dataset, path, matrix)
    if isinstance(source, Table) or source.suffix != ".npz":
        return _from_table(dataset, source, options, label_headings, trained)
    matrix, ids = _read_npz(source)
    if ids is None:
        return _by_position(dataset, source, matrix)
    dataset, rows = _rows_by_id(dataset, source, ids)
    return with_features(dataset, source, take_rows(matrix, rows))


def _mapped_or_loaded(path: Path, mapped: np.ndarray, memory_map: bool | None) -> np.ndarray:
    mappable = mapped.dtype in (np.float16, np.float32, np.float64) and mapped.flags.c_contiguous
    if memory_map and not mappable:
        raise DataError(f"{path} cannot be memory-mapped: save it as float32 in row-major order")
    if memory_map or (memory_map is None and mappable and mapped.nbytes > _MAPPED_FROM_BYTES):
        return mapped
    check_memory(path, 4 * mapped.size)
    return np.asarray(mapped)


def _read_npz(path: Path) -> tuple[Matrix, list[str] | None]:
    with files.open_npz(path) as arrays:
        if "format" in arrays:
            matrix: Matrix | None = files.load_sparse(path)
        else:
            matrix = files.first_array(arrays, "x", "features", "arr_0")
        if matrix is None:
            raise DataError(f"{path} holds no sparse matrix and no array named x or features")
        check_matrix(path, matrix)
        ids = files.first_array(arrays, "ids")
        if ids is not None and ids.shape != matrix.shape[:1]:
            raise DataError(f"{path} has {ids.size:,} ids for {matrix.shape[0]:,} rows")
        return matrix, None if ids is None else ids.astype(str).tolist()


def _by_position(dataset: Dataset, path: Path, matrix: Matrix) -> Dataset:
    ids, length = identify.node_ids(dataset), matrix.shape[0]
    if dataset.batch is not None:
        names = ids and [name.partition("\t")[2] for name in ids]
        rows = identify.array_rows(path, names, dataset.num_nodes, length)
        return with_features(dataset, path, take_rows(matrix, rows))
    rows = identify.array_rows(path, ids, dataset.num_nodes, length)
    others = np.setdiff1d(np.arange(length), rows, assume_unique=True)
    dataset = _with_more_nodes(dataset, path, others.astype(str).tolist(), numbered=ids is None)
    return with_features(dataset, path, take_rows(matrix, np.concatenate([rows, others])))


def _rows_by_id(
    dataset: Dataset, path: Path, ids: Sequence[str], per_graph: bool = False
) -> tuple[Dataset, np.ndarray]:
    """Each node's row, or -1. In a set, a row serves its id in every graph, unless `per_graph`."""
    wanted = list(identify.spelled(identify.node_ids(dataset), dataset.num_nodes))
    if dataset.batch is not None and not per_graph:
        wanted = [name.split("\t", 1)[-1] for name in wanted]
    present = set(wanted)
    ids = identify.respelled(ids, present)
    row_of = identify.row_of_each(ids, len(ids))
    if len(row_of) < len(ids) or any("\n" in name or "\r" in name for name in ids):
        raise DataError(f"{path} repeats an id, or has one with a line break")
    absent = [name for name in wanted if name not in row_of]
    if wanted and len(absent) == len(wanted):
        raise identify.no_match(path, ids, wanted, "node")
    if absent:
        what = some(absent, "node")
        dataset = dataset.noting(f"{path.name} lacks {what}, whose features are set to zero.")
    if dataset.batch is None or per_graph:
        others = [name for name in ids if name not in present]
        sides = dataset.sides or ()
        if sides and (sideless := [n for n in others if not any(f"{s}:" in n for s in sides)]):
            what, headings = some(sideless, "id"), " or ".join(sides)
            raise DataError(f"{path} has {what} of neither side; head the column {headings}")
        dataset, wanted = _with_more_nodes(dataset, path, others), wanted + others
    return dataset, np.array([row_of.get(name, -1) for name in wanted])


def _with_more_nodes(
    dataset: Dataset, path: Path, others: list[str], *, numbered: bool = False
) -> Dataset:
    if not others:
        return dataset
    ids = None
    if not numbered:
        ids = [*identify.spelled(identify.node_ids(dataset), dataset.num_nodes), *others]
    x = no_features(dataset.num_nodes + len(others))
    if dataset.num_nodes:
        what = some(others, "node")
        dataset = dataset.noting(f"Only {path.name} has {what}, kept without edges.")
    if dataset.batch is None:
        labels, targets, pad = dataset.labels, dataset.targets, torch.nn.functional.pad
        labels = None if labels is None else pad(labels, (0, len(others)), value=-1)
        targets = None if targets is None else pad(targets, (0, 0, 0, len(others)), value=np.nan)
        return dataclasses.replace(dataset, x=x, ids=ids, labels=labels, targets=targets)
    graphs = identify.row_of_each(dataset.ids, identify.count_items(dataset))
    added = [graphs.setdefault(name.partition("\t")[0], len(graphs)) for name in others]
    batch = torch.cat([dataset.batch, torch.tensor(added)])
    return dataclasses.replace(
        dataset, x=x, node_ids=ids, ids=list(graphs), batch=batch, num_graphs=len(graphs)
    )


def _from_table(
    dataset: Dataset,
    source: Path | Table,
    options: ReadOptions,
    label_headings: Sequence[str],
    trained: FeatureSchema | None,
) -> Dataset:
    names = identify.spelled(identify.node_ids(dataset), dataset.num_nodes)
    names = names if dataset.batch is None else [name.split("\t", 1)[-1] for name in names]
    known = identify.typed_ids(names, dataset.sides)
    table = open_keyed_table(source, options, known)
    graph = None
    if options.graph_column is not None:
        graph = table.find([heading_key(str(options.graph_column)), "graph", "graphid"])
        if table.header is None and table.sample[0][1][0] not in known:
            graph = 0 if table.sample[0][1][0] in (dataset.ids or ()) else None
    key = id_column(table, known, graph, sides=dataset.sides)
    if (
        isinstance(table, TextTable)
        and table.header is None
        and _starts_with_header(table, key, known)
    ):
        table.take_header()
    table.read(range(table.width))
    ids = row_ids(table, key, known, dataset.sides, graph)
    if not known and any("." in name and is_value(name) for name in ids):
        raise DataError(f"{table.path} has no column of ids; add one, or save the features as .npy")
    taken = {key, graph, *table.several(label_headings, "--label-column")}
    free = [
        c for c in range(table.width) if c not in taken and not (c == 0 and table.is_unheaded(0))
    ]
    plan = plan_columns(table, free)
    ids = _without_repeats(table, ids, plan)
    dataset, rows = _rows_by_id(dataset.noting(*table.notices), table.path, ids, graph is not None)
    if dataset.batch is not None:
        dataset, nodes = grouped(dataset)
        rows = rows[nodes]
    encoded = functools.partial(_encoded, table, free, plan, rows)
    result = encoded(dataset, trained)
    if trained is not None or result.notices == dataset.notices:  # Nothing depends on the rows.
        return result
    return dataclasses.replace(result, _encode=encoded)


def _encoded(
    table: Table,
    free: list[int],
    plan: Plan,
    rows: np.ndarray,
    dataset: Dataset,
    trained: FeatureSchema | None,
) -> Dataset:
    plan = {column: dict(rule) for column, rule in plan.items()}  # Encoding adds what it learns.
    plan = plan if trained is None else plan_as_trained(table, free, plan, trained)
    skipped = table.several(table.options.skip_column, "--skip-column")
    if left_out := [table.name(c) for c in free if c not in plan and c not in skipped]:
        what = some(left_out, "column")
        if trained is None:
            dataset = dataset.noting(
                f"Left {what} of text, ids or labels out of the features; "
                "--text-column or --category-column takes one."
            )
        else:
            dataset = dataset.noting(f"The model has no weights for {some(left_out, 'feature')}.")
    if not plan:
        return dataset.noting(f"{table.path.name} holds no features.")
    matrix, names, notices = encode(table, plan)
    named = table.header is not None and len(set(names)) == len(names)
    encoding = json.dumps([rule | {"name": table.name(column)} for column, rule in plan.items()])
    return with_features(
        dataset.noting(*notices),
        table.path,
        take_rows(matrix, rows),
        names if named else None,
        encoding=encoding,
    )


def _without_repeats(table: Table, ids: list[str], columns: Collection[int]) -> list[str]:
    """Keep the first row of each id, which the others must equal."""
    first: dict[str, int] = {}
    earlier = np.array([first.setdefault(name, row) for row, name in enumerate(ids)])
    if len(first) == len(ids):
        return ids
    for cells in map(table.texts, columns):
        for row in pc.indices_nonzero(pc.not_equal(cells, cells.take(earlier)))[:1].to_pylist():
            raise table.error(
                table.lines[row],
                f"{quoted(ids[row])} has other features on {table.unit} "
                f"{table.lines[earlier[row]]}; keep one row for each id, or pass --id-column",
            )
    rows = np.array([*first.values()])
    table.columns = {column: cells.take(rows) for column, cells in table.columns.items()}
    table.lines = np.asarray(table.lines)[rows]
    return [*first]


def _starts_with_header(table: Table, key: int, known: Collection[str]) -> bool:
    """Numbers that count up may be headings too, as in "country,2023,2024"."""
    line, cells = table.sample[0]
    others = [row[key] for _, row in table.sample[1:] if key < len(row)]
    if len(cells) <= key or not others:
        return False
    if len(cells) > 2 and counts_up(cells):
        has_its_own_row = any(row[0] == "0" and row != cells for _, row in table.sample)
        among_words = "0" not in known and not any(map(is_value, others))
        if key == 0 and (has_its_own_row or among_words):
            return True
        return _header_as_told(table, line, "its cells count up from 0")
    if cells[key] in known or not known or (cells[key] and is_value(cells[key])):
        return False
    values = [cell for column, cell in enumerate(cells) if column != key]
    if not any(map(is_value, values)):
        return True
    start = int(values[0]) if values[0].isdecimal() and len(values) > 1 else 0
    if len(values) < 2 or values != [str(start + n) for n in range(len(values))]:
        return False
    return _header_as_told(table, line, f"{quoted(cells[key])} is in no edge")


def _header_as_told(table: Table, line: int, doubt: str) -> bool:
    if table.options.header is None:
        raise table.error(
            line,
            f"{doubt}, so this may be a header or a node; "
            "pass --header or --no-header, or head the column 'id'",
        )
    return table.options.header
