"""Looks records up in a committed result file."""

from pathlib import Path

from bench import grid
from bench.cases import all_cases
from fastgssl.bench import results
from fastgssl.bench.results import Record


class Measured:
    def __init__(self, path: Path) -> None:
        self.hardware, records = results.read(path)
        self.records = [record for record in records if results.seconds(record)]
        self.threads = max(record["threads"] for record in self.records)
        self._cases = all_cases()

    def plain(self) -> list[Record]:
        """The records on all threads, with a warm allocator."""
        return [r for r in self.records if (r["threads"], r["allocator"]) == (self.threads, "warm")]

    def at(self, name: str, **changes: object) -> Record | None:
        """A case's record at its usual shape and settings, but for `changes`."""
        if (case := self._cases.get(name)) is None:
            return None
        usual = {"case": name, "n": case.n, "d": case.d, "dtype": "float32", "allocator": "warm"}
        wanted = usual | {"threads": self.threads} | changes
        return next((r for r in self.records if wanted.items() <= r.items()), None)

    def usual(self, *groups: str) -> list[Record]:
        """The records at each case's usual shape, of these groups or of all."""
        names = dict.fromkeys(r["case"] for r in self.records if not groups or r["group"] in groups)
        return list(filter(None, map(self.at, names)))

    def on_the_grid(self) -> list[Record]:
        return list(filter(grid.holds, self.plain()))
