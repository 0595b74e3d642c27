"""The accuracy table: `python -m bench.accuracy`, or `make reproduce`.

Each finished run is kept in a progress file, so an interrupted table goes on where it stopped. A
run is repeated when its settings have changed.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench import machine
from bench.markdown import replace_table
from bench.registry import MissingError, dataset
from fastgssl.data import Dataset
from fastgssl.train import fit, probes
from fastgssl.train.recipes import recipe
from fastgssl.train.storage.outputs import atomic_write

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "results" / "accuracy.json", ROOT / "docs" / "methods.md"
FORMAT, SEEDS = 1, range(5)
Record = dict[str, Any]


class Row(NamedTuple):
    method: str
    folder: str
    target: float
    published: float | None
    overrides: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return f"{self.method} {self.folder}"

    @property
    def settings(self) -> Record:
        return recipe(self.method.lower(), **dict(self.overrides)).settings


ROWS = (
    Row("DGI", "planetoid/Cora", 82.0, 82.3),
    Row("DGI", "planetoid/CiteSeer", 71.0, 71.8),
    Row("MLGCL", "planetoid/Cora", 82.0, None),
    Row("MLGCL", "planetoid/CiteSeer", 70.5, None),
    Row("CGNN", "coauthor/CS", 90.5, None),
    Row("CGNN", "facebook", 71.0, None),
    Row("InfoGraph", "tu/MUTAG", 87.0, 89.0),
    Row("InfoGraph", "tu/PROTEINS", 73.5, 74.4),
    Row("InfoGraph", "tu/IMDB-BINARY", 71.5, 73.0),
    Row("InfoGraph", "tu/REDDIT-BINARY", 82.5, 82.5, (("epochs", 2),)),
    Row("SEED", "tu/MUTAG", 82.0, 82.2),
    Row("SEED", "tu/PROTEINS", 73.0, 74.6),
)


def run(row: Row, data: Dataset, seed: int) -> Record:
    """Train and score once. The seed also draws the folds of a graph set."""
    start = time.process_time()
    result = fit(row.method.lower(), data, seed=seed, baseline=True, **dict(row.overrides))
    seconds = time.process_time() - start
    assert result.embeddings is not None
    assert result.untrained is not None
    trained = probes.score(result.embeddings, data, seed=seed)
    record = {
        "seed": seed,
        "accuracy": trained.accuracy,
        "validation_accuracy": trained.validation_accuracy,
        "untrained": probes.score(result.untrained, data, seed=seed).accuracy,
        "epochs": len(result.losses),
        "cpu_seconds": seconds,
        "backend": result.backend,
    }
    if row.method == "SEED" and data.labels is not None:
        scores = probes.clustering_scores(result.embeddings, data.labels, seed=seed)
        record |= {"clustering_accuracy": scores.accuracy, "nmi": scores.nmi}
    return record


def complete(row: Row, entry: Record | None) -> Iterator[Record]:
    """Yield the row's entry after each run that it still lacked."""
    if entry is not None and entry["settings"] != row.settings:
        entry = None
    missing = SEEDS[len(entry["runs"]) :] if entry else SEEDS
    if not missing:
        return
    data = dataset(row.folder)
    entry = entry or {
        "settings": row.settings,
        "raw_features": probes.score_raw_features(data).accuracy,
        "published": row.published,
        "runs": [],
    }
    for seed in missing:
        entry["runs"].append(run(row, data, seed))
        yield entry


def read(path: Path) -> dict[str, Record]:
    if not path.exists():
        return {}
    stored = json.loads(path.read_text())
    if stored.get("format") != FORMAT:
        raise SystemExit(f"{path} has format {stored.get('format')}, not {FORMAT}: remove it")
    return stored["rows"]


def write(path: Path, entries: dict[str, Record]) -> None:
    rows = {row.name: entries[row.name] for row in ROWS if row.name in entries}
    stored = {"format": FORMAT, "machine": machine.describe(), "threads": 1, "rows": rows}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(stored, indent=1) + "\n")


def column(entry: Record, key: str) -> list[float]:
    return [record[key] for record in entry["runs"]]


def spread(entry: Record, key: str) -> str:
    values = column(entry, key)
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def write_tables(page: Path, entries: dict[str, Record]) -> None:
    accuracies, clusters = [], []
    for row in ROWS:
        if entry := entries.get(row.name):
            name = row.folder.removeprefix("planetoid/").removeprefix("tu/")
            name = {"coauthor/CS": "Coauthor-CS", "facebook": "Facebook"}.get(name, name)
            met = round(statistics.mean(column(entry, "accuracy")), 1) >= row.target
            accuracies.append(
                [
                    *(row.method, name, spread(entry, "accuracy"), spread(entry, "untrained")),
                    *(f"{entry['raw_features']:.1f}", row.published or "n/a"),
                    f"{row.target}" if met else f"{row.target} (missed)",
                    f"{statistics.mean(column(entry, 'cpu_seconds')):.1f}",
                ]
            )
            if row.method == "SEED":
                clusters.append([name, spread(entry, "clustering_accuracy"), spread(entry, "nmi")])
    header = ["Method", "Dataset", "Ours", "Untrained", "Raw features", "Published", "Our target"]
    replace_table(page, "accuracy", [*header, "CPU seconds"], accuracies)
    replace_table(page, "clustering", ["Dataset", "Clustering accuracy", "NMI"], clusters)
    replace_table(page, "defaults", ["Method", "Defaults"], _defaults())


def _defaults() -> Iterator[list[str]]:
    for method in dict.fromkeys(row.method for row in ROWS):
        settings = recipe(method).settings.items()
        yield [method, ", ".join(f"`{k}={v}`" for k, v in settings if v and k != "scaling")]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run rows whose names contain one of these")
    parser.add_argument("--progress", type=Path, default=ROOT / "runs" / "accuracy.json")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args(arguments)
    words = [word.lower() for word in options.only] or [""]
    rows = [row for row in ROWS if any(word in row.name.lower() for word in words)]
    if not rows:
        parser.error(f"no row matches; the rows are {', '.join(row.name for row in ROWS)}")
    torch.set_num_threads(1)
    progress = read(options.progress)
    for row in rows:
        try:
            for entry in complete(row, progress.get(row.name)):
                progress[row.name] = entry
                write(options.progress, progress)
                print(f"{row.name}: {len(entry['runs'])} of {len(SEEDS)} seeds", flush=True)
        except MissingError as error:
            raise SystemExit(f"{row.name}: {error}") from None
        results = read(options.results) | {row.name: progress[row.name]}
        write(options.results, results)
        write_tables(options.page, results)
        print(f"{row.name}: {spread(progress[row.name], 'accuracy')}", flush=True)


if __name__ == "__main__":
    main()
