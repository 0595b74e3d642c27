"""The tables of docs/scaling.md, from results/scaling.json."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench.markdown import replace_table
from bench.scaling.workers import Record

Rows = Iterator[Sequence[object]]


def write(page: Path, results: Record) -> None:
    for name, (source, rows) in _TABLES.items():
        if source is None or source in results:
            header, *body = rows(results if source is None else results[source])
            replace_table(page, name, header, body)
        else:
            replace_table(page, name, ["Not measured"], [[f"`python -m bench.scaling {source}`"]])


def _agreement(result: Record) -> Rows:
    yield ["Rows of each process", "Error of the loss", "Largest error of a parameter's gradient"]
    for run in result["runs"]:
        rows = " + ".join(f"{count:,}" for count in run["rows"])
        yield [rows, f"{run['loss_error']:.0e}", f"{run['gradient_error']:.0e}"]


def _speedup(result: Record) -> Rows:
    yield ["`negatives`", "One process", "Two processes", "Rows a second", "Speed-up"]
    for name in ("cross", "both"):
        one, two = result[name]["one"], result[name]["two"]
        rate = f"{result['rows'] / two:,.0f}"
        yield [name, f"{one:.2f} s", f"{two:.2f} s", rate, _against(one / two, "x", least=1.6)]


def _large_batch(result: Record) -> Rows:
    yield ["Rows", "Encoder's width", "Projection", "Chunk", "Peak memory", "CPU time"]
    sizes = [f"{result[name]:,}" for name in ("rows", "hidden", "width", "chunk")]
    yield [*sizes, _peak(result, 2.5), f"{result['cpu_seconds']:.0f} s"]


def _micro_batch(result: Record) -> Rows:
    yield ["`--micro-batch`", "Peak memory", "Graphs a CPU second"]
    for run in result["runs"]:
        rate = result["graphs"] / run["step_seconds"]
        yield [run["micro_batch"] or "none", f"{run['peak_bytes'] / 1e9:.2f} GB", f"{rate:,.0f}"]


def _large_graph(result: Record) -> Rows:
    yield ["Nodes", "Edges", "Flags", "Peak memory", "CPU time"]
    sizes = [f"{result['nodes']:,}", f"{result['edges']:,}"]
    yield [*sizes, f"`{result['flags']}`", _peak(result, 6), f"{result['cpu_seconds']:.0f} s"]


def _sampled_accuracy(result: Record) -> Rows:
    yield ["Method", "Settings", "Epochs", "Untrained", "Trained", "Against full batch", "CPU time"]
    full: dict[str, float] = {}
    for run in result["runs"]:
        gap = run["accuracy"] - full.setdefault(run["method"], run["accuracy"])
        settings = ", ".join(f"`{name}={value}`" for name, value in run["settings"].items())
        yield [
            run["method"],
            settings or "defaults",
            run["epochs"],
            f"{run['untrained']:.1f}",
            f"{run['accuracy']:.1f}",
            _against(gap, "", least=-1.5) if "fanout" in run["settings"] else "",
            f"{run['cpu_seconds']:.0f} s",
        ]


def _hardware(results: Record) -> Rows:
    machines: dict[tuple[str, ...], list[str]] = {}
    for name, result in results.items():
        if name != "format_version":
            found = result["hardware"]
            key = found["cpu"], found["instruction_set"], found["versions"]["torch"]
            machines.setdefault(key, []).append(f"`{name}`")
    yield ["Measurements", "CPU", "Kernels", "torch"]
    yield from ([", ".join(names), *key] for key, names in machines.items())


def _peak(result: Record, limit: float) -> str:
    peak = result["peak_bytes"] / 1e9
    return f"{peak:.2f} GB ({'within' if peak < limit else '**misses**'} the target of {limit} GB)"


def _against(value: float, unit: str, *, least: float) -> str:
    return f"{value:.2f}{unit} ({'meets' if value >= least else '**misses**'} {least}{unit})"


_TABLES: dict[str, tuple[str | None, Callable[[Record], Rows]]] = {
    "agreement": ("agreement", _agreement),
    "speedup": ("speedup", _speedup),
    "large-batch": ("large-batch", _large_batch),
    "micro-batch": ("micro-batch", _micro_batch),
    "large-graph": ("large-graph", _large_graph),
    "sampled-accuracy": ("sampled-accuracy", _sampled_accuracy),
    "hardware": (None, _hardware),
}
