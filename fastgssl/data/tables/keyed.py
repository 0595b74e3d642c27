"""Tables of features or labels, whose rows are found by id."""

import copy
import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fastgssl.data import ids as identify
from fastgssl.data.dataset import DataError
from fastgssl.data.formats import read_format
from fastgssl.data.options import ReadOptions
from fastgssl.data.tables.layout import TextTable
from fastgssl.data.tables.lines import Row, read_blocks
from fastgssl.data.tables.numbers import is_value
from fastgssl.data.tables.table import Table, heading_key
from fastgssl.data.wording import quoted

ID_HEADINGS = ("id", "nodeid", "node", "graphid", "graph", "vertex", "name", "key", "index", "idx")
LABEL_HEADINGS = ("label", "labels", "class", "category", "target")


def open_keyed_table(
    path: Path | Table, options: ReadOptions, known: Collection[str], *, least_width: int = 2
) -> Table:
    """The table of a file whose rows should have the `known` ids.

    A first row that is not recognised as a header stays in the sample, for the caller to judge.
    """
    options = dataclasses.replace(options, skip_lines=0)
    if isinstance(path, Table):
        return copy.copy(path)
    if (typed := read_format(path, options)) is not None:
        if not isinstance(typed, pa.Table) or not len(typed) or typed.num_columns < least_width:
            raise DataError(f"{path} must hold a table, with a row for each id")
        return Table(path, options, typed)
    named = (options.id_column, options.label_column, options.graph_column)
    keys = {heading_key(str(name)) for name in named if name and not str(name).isdecimal()}
    keys |= {*ID_HEADINGS, *LABEL_HEADINGS}

    def is_header(cells: list[str], below: Sequence[Row]) -> bool:
        filled = [cell for cell in cells if cell]
        if below and len(cells) != len(below[0][1]):
            return False
        if not cells[0]:  # pandas and R leave the index without a heading.
            indexed = bool(below) and all(row[0] for _, row in below)
            if indexed or len(filled) == 1:
                return indexed
        if len(filled) == 1 < len(cells):
            return False
        if filled[0] in known or any(cell in known and not is_value(cell) for cell in filled):
            return heading_key(filled[0]) in ID_HEADINGS and _heads_values(cells, below)
        # A class may be called "target", in the row of a node that the graph lacks.
        values = {cell for _, row in below if row != cells for cell in row}
        named = any(heading_key(cell) in keys and cell not in values for cell in filled)
        return named or _heads_values(cells, below)

    blocks = read_blocks(path, options)
    return TextTable(path, blocks, options, is_header, known_ids=known, least_width=least_width)


def row_ids(
    table: Table, key: int, known: Collection[str], sides: Sequence[str] | None, graph: int | None
) -> list[str]:
    """Each row's id, spelled as in `known`. A heading may name the ids' side."""
    for cells in (table.ids(column) for column in (key, graph) if column is not None):
        table.refuse(
            pc.match_substring_regex(cells, "^$|[\r\n]"), "the id is empty, or holds a line break"
        )
    names = table.texts(key).to_pylist()
    for side in sides or ():
        if heading_key(side) == heading_key(table.name(key)):
            names = [name if name.startswith(f"{side}:") else f"{side}:{name}" for name in names]
    try:
        names = identify.with_sides(identify.respelled(names, known), known, sides)
    except DataError as doubt:
        raise DataError(f"{table.path}: {doubt}, or head the column with its side") from None
    return (
        names
        if graph is None
        else [*map(identify.id_in_set, table.texts(graph).to_pylist(), names)]
    )


def _heads_values(cells: list[str], below: Sequence[Row]) -> bool:
    """Whether words stand above columns that hold only numbers."""
    words = [column for column, cell in enumerate(cells) if cell and not is_value(cell)]
    if not below or len(words) < sum(map(bool, cells)):
        return False
    full = [row for _, row in below[:20] if len(row) == len(cells)]
    return any(all(is_value(row[column]) for row in full) for column in words[1:])


def id_column(
    table: Table,
    known: Collection[str],
    taken: int | None = None,
    *,
    values: int = 1,
    sides: Sequence[str] | None = None,
) -> int:
    """The column that `--id-column` names, or one headed like ids, or the first.

    The table needs `values` columns besides this one and the `taken` one.
    """
    if table.options.id_column is not None:
        return table.column(table.options.id_column, "--id-column")
    if (side := table.find(map(heading_key, sides or ()))) not in (None, taken):
        return side or 0
    free = [column for column in range(table.width) if column != taken]
    key = _likeliest_ids(table, known, free)
    other = _ids_beside_an_index(table, known, key, free)
    if other is None or len(free) < 2 + values:
        return key
    if _cells(table, other) == _cells(table, key):
        return other
    raise table.error(
        table.header_line,
        f"column {key + 1} may hold the ids, or only number the rows whose ids are in "
        f"{quoted(table.name(other))}; pass --id-column {key + 1} or --id-column {other + 1}",
    )


def listed_ids(
    path: Path, options: ReadOptions, known: Collection[str], sides: Sequence[str] | None
) -> list[str]:
    """The ids of a file that lists them one a line, or all on one line."""
    options = dataclasses.replace(options, id_column=None)
    table = open_keyed_table(path, options, known, least_width=1)
    if table.header is None and table.width > 1:
        cells = [cell for _, row in table.sample for cell in row if cell]
        if len(table.sample) == 1:
            return cells
        if len(set(cells)) == len(cells) and all(cell in known for cell in cells):
            raise table.error(
                table.sample[0][0],
                "every cell may be an id; list one id a line, or head the column of ids 'id'",
            )
    label = table.find(LABEL_HEADINGS) if table.width > 1 else None
    free = [column for column in range(table.width) if column != label]
    key = _likeliest_ids(table, known, free)
    key = _ids_beside_an_index(table, known, key, free) or key
    table.read([key])
    names = row_ids(table, key, known, sides, None)
    # Words above numbers are a title or a heading. Above other words, they may be mistyped ids.
    below = list(itertools.dropwhile(lambda name: not (name in known or is_value(name)), names))
    return below if below and all(map(is_value, below)) else names


def _cells(table: Table, column: int) -> list[str]:
    return [row[column] for _, row in table.sample if len(row) >= table.width]


def _likeliest_ids(table: Table, known: Collection[str], free: list[int]) -> int:
    headed = [table.find([key]) for key in ID_HEADINGS]
    named = [column for column in free if not table.is_unheaded(column)]
    candidates = [column for column in headed if column is not None and column in free]
    candidates += free[:1] + named[:1]
    naming = (column for column in candidates if any(c in known for c in _cells(table, column)))
    return next(naming, candidates[0])


def _ids_beside_an_index(
    table: Table, known: Collection[str], key: int, free: list[int]
) -> int | None:
    """The column after a data frame's index, if it too could hold the ids.

    Where nodes are numbered, the index matches their ids whether or not it means them.
    """
    if not (table.is_unheaded(key) or key == table.find(["index", "idx"])):
        return None
    other = next((c for c in free if c > key and not table.is_unheaded(c)), None)
    cells = [] if other is None else _cells(table, other)
    mostly_known = 2 * sum(cell in known for cell in cells) > len(cells)
    return other if mostly_known and len(set(cells)) == len(cells) else None
