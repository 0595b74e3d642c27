"""Measures many shapes in turn, says how far it is, and saves each record as it ends."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fastgssl.bench import machine, measure, report, results
from fastgssl.bench.measure import Settings
from fastgssl.bench.registry import Case, Shape
from fastgssl.bench.results import Record

_HOPELESS = 4.0  # the multiple of the best peer's time from which larger shapes go without a peer
_TELLING = 0.05  # seconds; a shorter call may be all overhead, and says little of a larger shape
_SAME = [name for name in results.KEY if name != "n"]


class Cell(NamedTuple):
    """A case at one shape. With `one_peer`, only the fastest peer at the next smaller N runs."""

    case: Case
    shape: Shape
    settings: Settings
    one_peer: bool = False

    @property
    def place(self) -> Record:
        return measure.place(self.case, self.shape, self.settings)


class Sweep:
    """`records` holds this run's results, and `skipped` why any cell has none."""

    def __init__(self, path: Path | None = None, *, resume: bool = False) -> None:
        self.records: list[Record] = []
        self.skipped: list[str] = []
        self.hardware = machine.describe()
        self._path = path
        stored = results.merge(path, self.hardware, []) if path else []
        self._known = {results.key(record): record for record in stored if resume}

    def run(self, cells: Sequence[Cell]) -> None:
        for number, cell in enumerate(cells, 1):
            self.take(cell, f"[{number}/{len(cells)}] ")

    def take(self, cell: Cell, prefix: str = "") -> Record | None:
        """Measure a cell, unless this run or the one that it resumes has done so."""
        if record := self._known.get(results.key(cell.place)):
            if record not in self.records:
                self.records.append(record)
            return record
        label = f"{cell.case.name} at {report.shape(cell.place)}"
        try:
            record = measure.measure(
                *cell[:3],
                dropped=_dropped(cell, self.records),
                status=lambda text: _show(f"{prefix}{label}: {text}", passing=True),
            )
        except Exception as error:
            reason = measure.failure(error).get("reason", "its inputs do not fit in memory")
            self.skipped.append(f"{label}: {reason}")
            _show(f"{prefix}skipped {self.skipped[-1]}")
            return None
        self.records.append(record)
        self._known[results.key(record)] = record
        if self._path:
            results.merge(self._path, self.hardware, [record])
        _show(prefix + report.line(record))
        return record


def _dropped(cell: Cell, records: list[Record]) -> dict[str, str]:
    """The built-in peers that a smaller N has shown not to be the fastest, with the evidence."""
    place = cell.place
    smaller = [r for r in records if r["n"] < place["n"] and all(r[k] == place[k] for k in _SAME)]
    record = max(smaller, key=lambda r: r["n"], default=None)
    best = results.seconds(record, results.fastest_peer(record)) if record else None
    if record is None or best is None:
        return {}
    dropped = {}
    for name, entry in record["contenders"].items():
        taken = entry.get("seconds")
        if not entry["peer"] or entry.get("added"):
            continue
        if entry["status"] == "dropped":
            dropped[name] = entry["reason"]
        elif taken and taken > (best if cell.one_peer else max(_HOPELESS * best, _TELLING)):
            lag = report.times(taken / best)
            dropped[name] = f"it took {lag} the fastest peer's time at {record['n']:,} rows"
    return dropped


def _show(text: str, *, passing: bool = False) -> None:
    """Write a line of progress. A passing one is shown on a terminal alone, until the next."""
    text = report.printable(text)
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        sys.stderr.write("\r\033[K" + (text[:width] if passing else text + "\n"))
    elif not passing:
        sys.stderr.write(text + "\n")
    sys.stderr.flush()
