"""An edge list's header, and which of its columns hold what."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastgssl.data.options import ReadOptions
from fastgssl.data.tables.layout import TextTable, counts_up
from fastgssl.data.tables.lines import Row, read_blocks
from fastgssl.data.tables.numbers import is_number
from fastgssl.data.tables.table import Table, heading_key
from fastgssl.data.wording import listing, quoted, some

_NOUN = "(?:node|vertex|user)?(?:id|name|idx|index)?"
_SOURCE = re.compile(f"{_NOUN}(?:source|src|from|start|origin|head|sender|citing){_NOUN}")
_TARGET = re.compile(
    f"{_NOUN}(?:target|tgt|dst|dest|destination|to|end|tail|receiver|recipient|cited){_NOUN}"
)
# Such as "node1,node2" or "u,v", which may just as well be the first edge.
_PAIRED = re.compile(r"(\D{2,})1 \1(?:2)|(\D{2,})a \2b|u v|i j|row col(?:umn)?")
_TWO_IDS = re.compile(r"\w+(?:[_ ]id|Id|ID),\w+(?:[_ ]id|Id|ID)|[uU]ser,[iI]tem")
_BIT = re.compile(r"[01](?:\.0*)?(?:e\+00)?")
_DIGITS = re.compile(r"\d+")
_ARROW = re.compile(r"[-<>=\u2192\u2194]+")
_MOST_PLAIN_COLUMNS = 4  # A source, a target, a weight and a time.
_NO_ENDS = (
    *("edgeid", "timestamp", "datetime", "date", "time", "rating"),
    *("relation", "relationship", "predicate", "interaction", "edgetype"),
)
WEIGHT_HEADINGS = ("weight", "weights", "edgeweight")
_PLAIN_WEIGHT = re.compile(r"(?:\d{1,5}|\d{1,8}\.\d+)(?:e[-+]\d+)?")  # Longer ones are times.
_YEAR = re.compile(r"(?:19|20)\d\d")
_KONECT = re.compile(r"\s*%\s*(a?sym|bip)[ \t]+(\w+)")
_NETWORKX_DICT = re.compile(
    r"(?m)(?<=[ ,;|\t])\{(?:.*'weight': (?:np\.\w+\()?([^,)}]+).*|'.*|)\}[ \t]*$"
)


@dataclass(frozen=True)
class EdgeColumns:
    source: int
    target: int
    weight: int | None
    graph: int | None
    attributes: list[int]


def open_edge_table(path: Path, options: ReadOptions) -> tuple[Table, str | None]:
    """The table of a text file, and the file's layout if KONECT's header gives one."""
    blocks = read_blocks(path, options)
    first, start = next(blocks, (1, ""))
    blocks, konect = itertools.chain([(first, start)], blocks), _KONECT.match(start)
    top = re.findall(r"(?m)^\s*[^#%\s].*\n", start[: 2**16])
    from_networkx = bool(top) and all(map(_NETWORKX_DICT.search, top))
    if from_networkx:  # It ends each edge with a dict of attributes, of which the weight is kept.
        blocks = ((n, _NETWORKX_DICT.sub(lambda d: d[1] or "nan", text)) for n, text in blocks)
    named = (options.source_column, options.target_column, options.graph_column)
    keys = {heading_key(str(name)) for name in (*named, options.weight_column) if name}
    keys = {key for key in keys if not key.isdecimal()} - {"none"}

    def is_header(cells: list[str], below: Sequence[Row]) -> bool:
        if options.header is False or from_networkx:
            return False
        headings = [heading_key(cell) for cell in cells]
        if any(map(_SOURCE.fullmatch, headings)) and any(map(_TARGET.fullmatch, headings)):
            return True
        if not below or len(cells) < len(below[0][1]) or sum(map(bool, cells)) < 2:
            return False
        if _heads_unnamed_columns(cells) or (not any(cells[:2]) and all(below[0][1][:2])):
            return bool(cells[1])  # Otherwise it gives the units of some columns.
        named_here = {*keys, *WEIGHT_HEADINGS} & {*headings} and len(cells) == len(below[0][1])
        if len(cells) > 2 and named_here:
            return True
        if any(cell and cell in row for _, row in below if row != cells for cell in cells):
            return False
        paired = _PAIRED.fullmatch(" ".join([key for key in headings if key][:2]))
        paired = paired or _TWO_IDS.fullmatch(",".join(cells[:2]))
        return (bool(paired) and not _like_ids(cells[:2], below)) or _heads_numbers(cells, below)

    table = TextTable(path, blocks, options, is_header)
    if options.header and table.header is None:
        table.take_header()
    weighted = from_networkx or (konect and konect[2] not in ("unweighted", "dynamic"))
    if weighted and table.header is None and table.width > 2:
        table.header = ["source", "target", "weight", *map(str, range(4, table.width + 1))]
        table.optional_weights = True
    if not (konect or any(named) or options.weight_column is not None):
        table.optional_weights |= _has_plain_weights(table, top)
    table.implied_weights = table.optional_weights and not from_networkx
    return table, konect[1] if konect else None


def _has_plain_weights(table: Table, lines: list[str]) -> bool:
    """Whether this is "a b 0.5", as NetworkX's `write_weighted_edgelist` has it."""
    plain = table.header is None and table.width == 3 and table.separator == " "
    ends = table.sampled(1)
    return (
        plain
        and not any("\t" in line for line in lines[-20:])
        and not all(map(_ARROW.fullmatch, ends))
        and all(map(_PLAIN_WEIGHT.fullmatch, table.sampled(2)))
        and not all(map(_YEAR.fullmatch, table.sampled(2)))
    )


def refuse_arrays(table: Table) -> None:
    told = table.options
    if told.source_column or told.target_column or told.graph_column or told.weight_column:
        return
    if _is_sideways(table):
        raise table.error(
            table.sample[0][0],
            "this looks like a row of sources above a row of targets; list one edge a line, or "
            "save it with numpy.save (if it does list two edges, pass --source-column)",
        )
    if _is_matrix(table):
        raise table.error(
            table.sample[0][0],
            "this looks like an adjacency matrix; list one edge a line, or save it with "
            "scipy.sparse.save_npz (if it does list edges, pass --source-column)",
        )
    if _is_triples(table):
        raise table.error(
            table.sample[0][0],
            "column 2 looks like a relation between columns 1 and 3; pass --target-column 3, or "
            "--target-column 2 if it does hold nodes",
        )


def _is_triples(table: Table) -> bool:
    """Whether the rows are like "a knows b", where only the outer columns share names."""
    if table.header is not None or table.width < 3:
        return False
    first, middle, last = ({*table.sampled(column)} - {""} for column in range(3))
    shared = any(not is_number(name) for name in first & last)
    words = middle and not any(is_number(cell) or _ARROW.fullmatch(cell) for cell in middle)
    return bool(shared and words and not middle & (first | last))


def _heads_unnamed_columns(cells: list[str]) -> bool:
    """Whether this is ",0,1", the header of a data frame that was made from an array."""
    return not cells[0] and counts_up(cells[1:])


def _is_sideways(table: Table) -> bool:
    """Whether two long rows hold the sources and the targets, as a saved `edge_index` does."""
    cells = (cell for _, row in table.sample for cell in row)
    two_rows = table.header is None and len(table.sample) == 2
    return two_rows and table.width > _MOST_PLAIN_COLUMNS and all(map(is_number, cells))


def _is_matrix(table: Table) -> bool:
    """Whether the rows and columns have the same names, or every cell is 0 or 1."""
    top, *rows = [*filter(None, [table.header]), *(cells for _, cells in table.sample)]
    values = [cell for row in rows for cell in row[1:] if cell]
    if len(top) < 3 or len(rows) < 2 or not all(map(is_number, values)):
        return False
    if not is_number(top[0]) and [row[0] for row in rows] == top[1 : len(rows) + 1]:
        return True
    return all(_BIT.fullmatch(cell) for row in (top, *rows) for cell in row if cell)


def _like_ids(cells: list[str], below: Sequence[Row]) -> bool:
    """Whether the cells are numbered as others are: "user1" above "user7", or "3" above "12"."""
    patterns = {_DIGITS.sub("0", cell) for _, row in below for cell in row}
    return all(_DIGITS.search(cell) and _DIGITS.sub("0", cell) in patterns for cell in cells)


def _heads_numbers(cells: list[str], below: Sequence[Row]) -> bool:
    """Whether a row of words stands above a column of numbers."""
    if any(map(is_number, cells)) or len(cells) != len(below[0][1]):
        return False
    numeric = [
        all(column < len(row) and is_number(row[column]) for _, row in below)
        for column in range(len(cells))
    ]
    return any(heading and numbers for heading, numbers in zip(cells, numeric, strict=True))


def choose_columns(table: Table, options: ReadOptions) -> EdgeColumns:
    def named(name: str | None, flag: str) -> int | None:
        return None if name is None else table.column(name, flag)

    graph = named(options.graph_column, "--graph-column")
    weight = table.find(WEIGHT_HEADINGS) if options.weight_column is None else None
    if options.weight_column is not None and not options.unweighted:
        weight = named(options.weight_column, "--weight-column")
    if table.optional_weights and table.header is None:
        weight = 2
        table.notices.append("Took column 3 for weights; --weight-column none leaves it out.")
    attributes = table.several(options.edge_column, "--edge-column")
    source = named(options.source_column, "--source-column")
    target = named(options.target_column, "--target-column")
    if source is None and target is None:
        source, target = _headed_ends(table.header or [])
    unused = [
        c for c in range(table.width) if c not in (graph, weight, source, target, *attributes)
    ]
    unused = [column for column in unused if not _is_decoration(table, column, len(unused))]
    unused.sort(key=lambda column: heading_key(table.name(column)) in _NO_ENDS)
    if (source is None) + (target is None) > len(unused) or source == target is not None:
        raise table.error(table.sample[0][0], "an edge needs two columns, a source and a target")
    source = unused.pop(0) if source is None else source
    target = unused.pop(0) if target is None else target
    if unused:
        hint = "" if weight is not None else " --weight-column names a column of weights."
        table.notices.append(
            f"Edges join columns {quoted(table.name(source))} and {quoted(table.name(target))} of "
            f"{table.path.name}; left out {some([*map(table.name, unused)], 'column')}.{hint}"
        )
    return EdgeColumns(source, target, weight, graph, attributes)


def _headed_ends(headings: list[str]) -> tuple[int, int] | tuple[None, None]:
    """Both or neither: a lone "source" says where a fact is from. "start" and "end" are times."""
    keys = [heading_key(heading) for heading in headings]
    keys = ["" if key in ("start", "end") and len(keys) > 3 else key for key in keys]
    sources, targets = (
        [column for column, key in enumerate(keys) if pattern.fullmatch(key)]
        for pattern in (_SOURCE, _TARGET)
    )
    return (sources[0], targets[0]) if sources and targets else (None, None)


def _is_decoration(table: Table, column: int, columns: int) -> bool:
    """The row numbers that pandas and R write under no heading, or the arrow of "a -> b"."""
    if column == 0 and table.is_unheaded(0):
        return True
    cells = table.sampled(column)
    return columns > 2 and (not any(cells) or all(map(_ARROW.fullmatch, cells)))


def check_first_row(
    table: Table, columns: EdgeColumns, edges: np.ndarray, nodes: list[str]
) -> None:
    """Refuse a first edge that counts the others or stands apart, and a header of ids."""
    line, cells = table.header_line, table.header
    if cells is None:
        line, cells = table.sample[0]
        if _counts_the_rest([cell for cell in cells if cell], edges[:, 1:], nodes):
            raise table.error(
                line,
                f"{listing(cells)} may count the nodes and edges, or be an edge; "
                f"pass --skip-lines {line} or --no-header",
            )
    elif _heads_unnamed_columns(cells):
        return
    ends = [cells[columns.source], cells[columns.target]]
    if table.header is None:
        doubtful = _stands_apart(ends, cells, edges, table.sample[1:])
    else:
        doubtful = not _SOURCE.fullmatch(heading_key(ends[0])) and any(end in nodes for end in ends)
    if doubtful:
        raise table.error(
            line, f"{listing(ends)} may be headings or an edge; pass --header or --no-header"
        )


def _counts_the_rest(cells: list[str], edges: np.ndarray, nodes: list[str]) -> bool:
    """Whether the cells are "nodes edges" in either order, or "rows columns edges"."""
    if len(cells) > 3 or not all(cell.isdecimal() for cell in cells):
        return False
    *sizes, count = numbers = [*map(int, cells)]
    for limits, listed in ((sizes, count), (numbers[1:2] * (len(cells) == 2), numbers[0])):
        if limits and edges.shape[1] > 1 and edges.shape[1] in (listed, 2 * listed):
            used = [nodes[node] for node in np.unique(edges)]
            largest = max(int(name) if name.isdecimal() else 0 for name in used)
            # Among few edges, chance could well make a far larger id's partner their count.
            near = edges.shape[1] > 3 or max(limits) <= 2 * max(largest, len(used))
            if len(used) <= sum(limits) and near:
                return largest <= max(limits) or len(used) == limits[0]
    return False


def _stands_apart(
    ends: list[str], cells: list[str], edges: np.ndarray, below: Sequence[Row]
) -> bool:
    """Whether the first edge, between nodes 0 and 1, has a word that could be a heading."""
    words = [node for node, end in enumerate(ends) if not is_number(end)]
    other_numbers = any(is_number(cell) for cell in cells if cell not in ends)
    if not below or not words or other_numbers or _like_ids(ends, below):
        return False
    among_numbers = all(is_number(cell) for _, row in below for cell in row if cell)
    return not np.isin(edges[:, 1:], words if among_numbers else (0, 1)).any()
