"""`fastgssl export`."""

import collections
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from fastgssl.cli import arguments, display, tables
from fastgssl.cli.stored import Stored, open_run
from fastgssl.data import DataError
from fastgssl.data.wording import counted, listing, some
from fastgssl.train.storage.outputs import atomic_write

_SPACE = re.compile(r"\s")


def export(
    run: arguments.Run,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .csv, a .parquet or a .vec (word2vec's text).")
    ],
    *,
    spreadsheet: tables.Spreadsheet = None,
    overwrite: tables.Overwrite = False,
) -> None:
    """Write a run's embeddings with their ids, in the format that the file's suffix names."""
    stored = open_run(run)
    suffixes = (".csv", ".parquet", ".vec")
    suffix = tables.check_target(file, suffixes, overwrite=overwrite, spreadsheet=spreadsheet)
    with display.working("Writing"):
        if suffix == ".vec":
            _write_word2vec(file, stored)
        else:
            ids = tables.cells(stored.ids, suffix, spreadsheet)
            blocks = ({"id": ids[rows]} | columns for rows, columns in _blocks(stored.embeddings))
            tables.write_table(file, blocks, spreadsheet)
    count, width = stored.embeddings.shape
    display.say(f"Wrote {counted(count, 'embedding')} of width {width} to {file}")


def _blocks(embeddings: np.ndarray) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    step = max(1, tables.BLOCK_VALUES // embeddings.shape[1])
    for start in range(0, len(embeddings), step):
        rows = slice(start, start + step)
        columns = np.ascontiguousarray(embeddings[rows].T)
        yield rows, {f"dim_{number}": column for number, column in enumerate(columns)}


def _write_word2vec(path: Path, stored: Stored) -> None:
    import pyarrow as pa
    from pyarrow import csv

    words, options = _words(stored.ids), csv.WriteOptions(include_header=False, delimiter=" ")
    with atomic_write(path) as partial, partial.open("wb") as file:
        file.write(b"%d %d\n" % stored.embeddings.shape)
        for rows, columns in _blocks(stored.embeddings):
            csv.write_csv(pa.table(columns), numbers := io.BytesIO(), options)
            lines = zip(words[rows], numbers.getvalue().splitlines(), strict=True)
            file.writelines(b"%s %s\n" % (word.encode(), line) for word, line in lines)


def _words(ids: Sequence[str]) -> list[str]:
    """The format ends an id at the first space."""
    words = [_SPACE.sub("_", name) for name in ids]
    if changed := [name for name, word in zip(ids, words, strict=True) if name != word]:
        word, count = collections.Counter(words).most_common(1)[0]
        if count > 1:
            same = [name for name, other in zip(ids, words, strict=True) if other == word]
            raise DataError(
                f"a .vec file cannot hold spaces in ids, and with _ in their place {listing(same)} "
                "would be the same; write a .csv or a .parquet file"
            )
        display.note(f"A .vec file cannot hold spaces, so they are _ in {some(changed, 'id')}.")
    return words
