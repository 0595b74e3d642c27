"""A finished run's embeddings, with what the commands that use them need to know."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastgssl.cli import display
from fastgssl.data import DataError
from fastgssl.data.arrays import map_npy
from fastgssl.data.ids import respelled, row_of_each, second_side, spelled, with_sides
from fastgssl.data.wording import listing, quoted
from fastgssl.train.storage import outputs, run_files


@dataclass(frozen=True)
class Stored:
    """`sides` names the two kinds of node of a bipartite graph."""

    folder: Path
    embeddings: np.ndarray
    ids: Sequence[str]
    sides: Sequence[str] | None

    @property
    def second_side(self) -> np.ndarray | None:
        return None if self.sides is None else second_side(self.ids, self.sides)

    def rows_of(self, names: Sequence[str]) -> list[int]:
        rows = row_of_each(self.ids, len(self.ids))
        names = with_sides(respelled(names, rows), rows, self.sides)
        for name in names:
            if name not in rows:
                raise DataError(f"{self.folder} has no id {quoted(name)}; {self._hint(name)}")
        return [rows[name] for name in names]

    def _hint(self, name: str) -> str:
        """The nearest spellings, whatever their case, and with or without a side."""
        has_side = self.sides is None or name.startswith(tuple(f"{side}:" for side in self.sides))
        spellings: dict[str, list[str]] = {}
        for known in self.ids:
            bare = known if has_side else known.partition(":")[2]
            spellings.setdefault(bare.casefold(), []).append(known)
        wanted = name.casefold()
        close = difflib.get_close_matches(wanted, spellings)
        close = close or [spelling for spelling in spellings if wanted in spelling][:3]
        if not close:
            return f"its ids are in {outputs.IDS}: {listing(self.ids)}"
        return f"the nearest are {listing([known for key in close for known in spellings[key]])}"


def open_run(folder: Path) -> Stored:
    """The embeddings stay on disk."""
    path = folder / outputs.EMBEDDINGS
    if not path.is_file():
        raise FileNotFoundError(f"{folder} holds no {path.name}: it is not a finished run's folder")
    if not (folder / outputs.IDS).exists():
        if (folder / outputs.COMMAND).exists():
            raise FileNotFoundError(
                f"the run in {folder} is not finished; continue it with --resume"
            )
        display.note(f"{folder} has no {outputs.IDS}, so its rows get the ids 0, 1, 2 and so on.")
    embeddings = map_npy(path)
    if embeddings.ndim != 2 or embeddings.dtype.kind != "f":
        raise DataError(f"{path} is not a matrix of floats")
    ids = spelled(run_files.read_ids(folder / outputs.IDS, len(embeddings)), len(embeddings))
    sides = None
    if (folder / outputs.METRICS).exists():
        sides = run_files.read_json(folder / outputs.METRICS).get("data", {}).get("sides")
    return Stored(folder, embeddings, ids, sides)
