"""The tables of docs/benchmarks.md, and the README's."""

from collections.abc import Sequence
from pathlib import Path

from bench import grid, schedule
from bench.markdown import replace_table
from bench.measured import Measured
from fastgssl.bench import report, results
from fastgssl.bench.registry import OURS
from fastgssl.bench.results import Record

HEADLINE = (
    *("info_nce_cross", "info_nce_both", "sigmoid_loss", "bank_info_nce", "local_global_loss"),
    *("mmd", "knn_graph", "spmm"),
)


def _summary(records: list[Record], *left_out: str) -> report.Table:
    return report.without(report.summary(records), "Threads", *left_out)


def _machine(found: Measured) -> report.Table:
    hardware = found.hardware
    versions = (hardware["versions"][name] for name in ("fastgssl", "torch"))
    row = [hardware["cpu"], hardware["instruction_set"], str(found.threads), hardware["system"]]
    return ["CPU", "Instructions", "Threads", "System", "fastgssl", "torch"], [[*row, *versions]]


def _grid(records: list[Record], cases: Sequence[str], widths: Sequence[int]) -> report.Table:
    """Each cell holds the speed-up in float32, then in bfloat16."""
    ratios = {(r["case"], r["n"], r["d"], r["dtype"]): results.ratio(r) for r in records}

    def cell(case: str, n: int, d: int) -> str:
        pair = [ratios.get((case, n, d, dtype)) for dtype in ("float32", "bfloat16")]
        return " / ".join("-" if r is None else f"{r:.2f}" for r in pair) if any(pair) else ""

    rows: list[Sequence[str]] = [
        [case, f"{n:,}", *cells]
        for case in cases
        for n in grid.CPU_SIZES
        if any(cells := [cell(case, n, d) for d in widths])
    ]
    return ["Case", "N", *(f"D = {d:,}" for d in widths)], rows


def _losses(found: Measured) -> report.Table:
    records = [r for r in found.plain() if "drop_ins" not in r["group"]]
    slower = [record for record in records if (results.ratio(record) or 1) < 1]
    slower.sort(key=lambda record: results.ratio(record) or 1)
    header, rows = _summary(slower, "Share of limit", "Peak MB, fastgssl / peer")
    return header, rows or [["none", *[""] * (len(header) - 1)]]


def _spmm_widths(found: Measured) -> report.Table:
    rows: list[Sequence[str]] = []
    for name, size in (("spmm_facebook", {}), ("spmm", {"n": schedule.SPMM_ROWS})):
        records = [found.at(name, d=d, **size) for d in schedule.SPMM_WIDTHS]
        rows.append([name, *(report.times(results.ratio(r) if r else None) for r in records)])
    return ["Case", *(f"D = {d}" for d in schedule.SPMM_WIDTHS)], rows


def _threads(found: Measured) -> report.Table:
    gains = []
    for name in schedule.THREADED:
        one, many = found.at(name, threads=1), found.at(name)
        gains.append(results.our_seconds(one) / results.our_seconds(many) if one and many else None)
    return schedule.THREADED, [list(map(report.times, gains))]


def growth(found: Measured) -> list[Record]:
    """Cross InfoNCE at its usual width, wherever its memory was measured."""
    sizes = sorted({record["n"] for record in found.records})
    records = filter(None, (found.at("info_nce_cross", n=n) for n in sizes))
    return [record for record in records if record["contenders"][OURS].get("peak_bytes")]


def write_tables(root: Path, found: Measured) -> None:
    tables = {
        "machine": _machine(found),
        "ops": _summary(found.usual("ops")),
        "grid": _grid(found.on_the_grid(), grid.FULL, grid.WIDTHS),
        "thin-grid": _grid(found.on_the_grid(), grid.THIN, (64, 256, 1024, 2048)),
        "losses": _losses(found),
        "steps": _summary(found.usual("steps"), "Share of limit"),
        "growth": _summary([r for r in growth(found) if r["n"] > 8192], "Share of limit"),
        "spmm-widths": _spmm_widths(found),
        "threads": _threads(found),
    }
    for name, table in tables.items():
        replace_table(root / "docs/benchmarks.md", name, *table)
    headline = list(filter(None, map(found.at, HEADLINE)))
    replace_table(root / "README.md", "headline", *_summary(headline, "Share of limit"))
