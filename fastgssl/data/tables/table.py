"""A table whose columns Arrow holds, be it from text, a typed file or a data frame."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgssl.data.dataset import DataError
from fastgssl.data.options import ReadOptions
from fastgssl.data.tables.lines import Row
from fastgssl.data.wording import listing, quoted

SAMPLE_ROWS = 200
_NO_HEADING = re.compile(r"|Unnamed: \d+(?:\.\d+)?|__index_level_\d+__")


@functools.lru_cache(2**16)
def heading_key(heading: str) -> str:
    """What is left of a heading without case, blanks and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


class Table:
    """`sample` holds the first rows as text, and `lines` the place of each row of `columns`.

    With `optional_weights`, an edge without a weight weighs 1. `implied_weights` have no heading.
    """

    unit = "row"
    separator = ""
    optional_weights = implied_weights = False
    header_line = 0
    header: list[str] | None
    sample: list[Row]
    lines: np.ndarray | range

    def __init__(self, where: Path | str, options: ReadOptions, typed: pa.Table) -> None:
        self.path, self.options = Path(where), options
        self.notices: list[str] = []
        index = (typed.schema.pandas_metadata or {}).get("index_columns", [])
        named = zip(typed.column_names, typed.columns, strict=True)
        ordered = sorted(named, key=lambda column: column[0] not in index)
        columns = [part for name, cells in ordered for part in _plain(name.strip(), cells)]
        self.header, self.width = [name for name, _ in columns], len(columns)
        self.columns = dict(enumerate(cells for _, cells in columns))
        self.lines = range(1, len(typed) + 1)
        texts = [self.texts(column, SAMPLE_ROWS).to_pylist() for column in self.columns]
        self.sample = list(enumerate(map(list, zip(*texts, strict=True)), 1))

    def read(self, columns: Iterable[int | None]) -> None:
        """Make these columns ready. Text can be read only once."""

    def texts(self, column: int, rows: int | None = None) -> pa.ChunkedArray:
        """The cells as text, which is empty where they are."""
        cells = self.columns[column][:rows]
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**53))
            if pc.all(whole).as_py():  # Whole numbers turn into floats where some are missing.
                cells = cells.cast(pa.int64())
        cells = cells.cast(pa.string())
        return cells.fill_null("") if cells.null_count else cells

    def ids(self, column: int) -> pa.ChunkedArray:
        cells = self.columns[column]
        if pa.types.is_floating(cells.type):
            exact = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
            self.refuse(pc.greater(pc.abs(cells), exact), "the id is a float that has lost digits")
        return self.texts(column)

    def refuse(self, wrong: Any, problem: str) -> None:
        """Name the first of the rows that are `wrong`, if any is."""
        if (rows := pc.indices_nonzero(wrong)) and len(rows):
            raise self.error(self.lines[rows[0].as_py()], problem)

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, {self.unit} {line}: {problem}")

    def sampled(self, column: int, rows: int | None = None) -> list[str]:
        return [row[column] for _, row in self.sample[:rows] if column < len(row)]

    def column(self, name: str, flag: str) -> int:
        """The column that the user named, by heading or by number from 1."""
        name = str(name)
        if self.header and name in self.header:
            return self.header.index(name)
        if (found := self.find([heading_key(name)] if heading_key(name) else [])) is not None:
            return found
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        headed = f"its headings are {listing(self.header)}" if self.header else "it has no header"
        raise DataError(
            f"{self.path} has no column {quoted(name)} for {flag}: {headed}; "
            f"a number from 1 to {self.width} also names a column"
        )

    def several(self, names: Sequence[str] | str | None, flag: str) -> list[int]:
        """The columns in a list, or in one text with commas between them."""
        given = [str(names)] if isinstance(names, str | int) else map(str, names or ())
        parts = ([name] if name in (self.header or ()) else name.split(",") for name in given)
        return [*dict.fromkeys(self.column(name.strip(), flag) for part in parts for name in part)]

    def find(self, keys: Iterable[str]) -> int | None:
        """The column with the first of these headings that the table has."""
        present = [heading_key(heading) for heading in self.header or ()]
        return next((present.index(key) for key in keys if key in present), None)

    def name(self, column: int) -> str:
        return self.header[column] if self.header and self.header[column] else str(column + 1)

    def is_unheaded(self, column: int) -> bool:
        """Whether the header skips the column, as pandas and R do with their index."""
        return self.header is not None and _NO_HEADING.fullmatch(self.header[column]) is not None


def _plain(name: str, cells: pa.ChunkedArray) -> list[tuple[str, pa.ChunkedArray]]:
    """Columns of numbers or text. A vector gives one for each place; other lists are joined."""
    kind = cells.type
    if pa.types.is_struct(kind):
        parts = zip(kind, cells.flatten(), strict=True)
        return [plain for field, part in parts for plain in _plain(f"{name}.{field.name}", part)]
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return [(name, cells.cast(pa.float32()) if kind == pa.float16() else cells)]
    if pa.types.is_nested(kind) and not pa.types.is_map(kind):
        lengths = pc.unique(pc.list_value_length(cells)).drop_null().to_pylist()
        numbers = pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
        if numbers and len(lengths) == 1:
            return [(f"{name}[{n}]", pc.list_element(cells, n)) for n in range(lengths[0])]
    try:
        if pa.types.is_nested(kind):
            cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
        return [(name, pc.utf8_trim_whitespace(cells.cast(pa.string())))]
    except pa.ArrowException:
        return [(name, arrow_column([cell and str(cell) for cell in cells.to_pylist()]))]


def arrow_column(values: Any) -> pa.ChunkedArray:
    """Values of mixed types become text."""
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = pa.array([None if v is None or v != v else str(v) for v in values], pa.string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def from_records(rows: Sequence[Any]) -> pa.Table:
    """A column for each key of the mappings."""
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError('each record must name its fields, as {"source": 1, "target": 2} does')
    keys = dict.fromkeys(key for row in rows for key in row)
    cells = ([row.get(key) for row in rows] for key in keys)
    lists = ([v.tolist() if hasattr(v, "tolist") else v for v in column] for column in cells)
    return pa.table([*map(arrow_column, lists)], [*map(str, keys)])


def from_frame(frame: Any) -> pa.Table:
    """A DataFrame or a Series with its index in front, or whatever else Arrow takes."""
    if not hasattr(frame, "index"):
        return pa.table(frame)
    frame = frame.to_frame() if frame.ndim == 1 else frame
    index = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [*index, *(cells for _, cells in frame.items())]
    names = ["" if cells.name is None else str(cells.name) for cells in columns]
    return pa.table([*map(arrow_column, columns)], names)
