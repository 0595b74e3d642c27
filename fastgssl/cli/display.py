"""What a command shows. Results go to standard output, and all else to standard error.

Under torchrun, only the first process shows anything.
"""

import contextlib
import datetime
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from fastgssl.data import Dataset
from fastgssl.data.wording import counted
from fastgssl.train import Progress

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_OF_SILENCE = 2.0
_CONTENDERS = {
    "trained": "trained",
    "untrained": "untrained encoder",
    "spectral": "spectral (SVD)",
    "raw_features": "raw features",
}
_METRICS = {
    "accuracy": ("accuracy", "{:6.1f}%"),
    "r2": ("R2", "{:7.3f}"),
    "mae": ("mean absolute error", "{:.4g}"),
    "micro_f1": ("micro-F1", "{:6.1f}%"),
    "macro_f1": ("macro-F1", "{:6.1f}%"),
}


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    if is_first_process():
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def note(*texts: str) -> None:
    for text in texts if is_first_process() else ():
        print(f"note: {text}", file=sys.stderr, flush=True)


def introduce(dataset: Dataset, *, directed: bool) -> None:
    """Edges are counted as the user would count them: an undirected one once."""
    sources, targets = dataset.edge_index
    edges = len(sources) if directed else int((sources <= targets).count_nonzero())
    kind = dataset.schema and dataset.schema.kind
    counts = {
        "graph": dataset.num_graphs,
        "node": dataset.num_nodes,
        "directed edge" if directed else "edge": edges,
        "feature": None if kind in ("identity", "positions") else dataset.num_features,
        "class": None if dataset.classes is None else len(dataset.classes),
        "target": None if dataset.targets is None else dataset.targets.shape[1],
    }
    sizes = ", ".join(counted(count, noun) for noun, count in counts.items() if count is not None)
    say(f"{dataset.name}: {sizes}")
    note(*dataset.notices)
    if dataset.split is not None and not dataset.labelled:
        note("There are no labels, so the split is not used.")


def show_scores(scores: dict[str, Any]) -> None:
    metrics = scores.get("metrics", ["accuracy"])
    share = f", {100 * scores['label_share']:g}% of the labels" if "label_share" in scores else ""
    what = " and ".join(_METRICS[metric][0] for metric in metrics)
    say(f"Test {what} ({scores['probe']}{share}, {scores['tested']:,} tested):")
    for name in scores[metrics[0]]:
        figures = (_METRICS[metric][1].format(scores[metric][name]) for metric in metrics)
        say(f"  {_CONTENDERS[name]:<18}{'  '.join(figures)}")
    if clusters := scores.get("clustering"):
        say(f"k-means: accuracy {clusters['accuracy']:.1f}%, NMI {clusters['nmi']:.1f}%")


def show_predicted(scores: dict[str, dict[str, float]]) -> None:
    """The test scores of a model that has learned from labels, and of its controls."""
    forms = {"accuracy": "accuracy {:.1f}%", "r2": "R2 {:.3f}", "mae": "mean error {:.4g}"}
    forms |= {"micro_f1": "micro-F1 {:.1f}%", "macro_f1": "macro-F1 {:.1f}%"}
    names = {"trained": "trained", "fine_tuned": "fine-tuned", "from_scratch": "from scratch"}
    say(f"The model's own predictions ({next(iter(scores.values()))['tested']:,} tested):")
    for name, found in scores.items():
        figures = (form.format(found[key]) for key, form in forms.items() if key in found)
        say(f"  {names[name]:<18}{', '.join(figures)}")


def show_results(metrics: dict[str, Any], folder: Path) -> None:
    if "predicted" in metrics:
        show_predicted(metrics["predicted"])
    if "probe" in metrics:
        show_scores(metrics)
    if "link_auc" in metrics:
        say(f"Link AUC ({counted(metrics['hidden_edges'], 'hidden edge')}; guessing scores 50):")
        for name, auc in metrics["link_auc"].items():
            say(f"  {_CONTENDERS[name]:<18}{auc:6.1f}%")
    rows, width = metrics["shape"]
    say(f"Wrote {counted(rows, metrics['level'] + ' embedding')} of width {width} to {folder}")


@contextlib.contextmanager
def working(text: str) -> Iterator[None]:
    """A spinner on a terminal; in a log, a line if the work is slow."""
    console = Console(stderr=True, markup=False)
    shown = is_first_process() and console.is_terminal
    with console.status(text, refresh_per_second=4) if shown else _line_if_slow(text):
        yield


@contextlib.contextmanager
def _line_if_slow(text: str) -> Iterator[threading.Timer]:
    timer = threading.Timer(_SECONDS_OF_SILENCE, lambda: print(f"{text} ...", file=sys.stderr))
    if is_first_process():
        timer.start()
    try:
        yield timer
    finally:
        timer.cancel()


@contextlib.contextmanager
def training_progress(method: str) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal; in a log, a line every few seconds."""
    console = Console(stderr=True)
    if not (is_first_process() and console.is_terminal):
        with _line_if_slow(f"{method} is preparing its first step") as timer:
            yield _Log(method, timer)
        return
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left at most"),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(method, total=None)

        def show(state: Progress) -> None:
            text = _position(method, state)
            if bar.tasks[0].total is None:  # Steps before a resumption say nothing of the speed.
                bar.reset(task, total=state.steps, completed=state.step)
            bar.update(task, completed=state.step, description=text)

        yield show


class _Log:
    def __init__(self, method: str, waiting: threading.Timer) -> None:
        self._method, self._waiting = method, waiting
        self._first: tuple[int, float] | None = None
        self._due = 0.0

    def __call__(self, state: Progress) -> None:
        now = time.monotonic()
        if self._first is None:
            self._waiting.cancel()
            self._first = (state.step, now)
            print(_position(self._method, state), file=sys.stderr, flush=True)
        elif now >= self._due or state.step == state.steps:
            self._due = now + _SECONDS_BETWEEN_LINES
            pace = (now - self._first[1]) / (state.step - self._first[0])
            left = datetime.timedelta(seconds=round(pace * (state.steps - state.step)))
            line = f"{_position(self._method, state)}, {left} left at most"
            print(line, file=sys.stderr, flush=True)


def _position(method: str, state: Progress) -> str:
    return f"{method} epoch {state.epoch}/{state.epochs}, loss {state.loss:.4f}"
