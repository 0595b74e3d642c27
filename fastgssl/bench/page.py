"""The HTML report: one file, with no script and nothing to fetch."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path

from fastgssl.bench import report, results
from fastgssl.bench.registry import OURS
from fastgssl.bench.results import Record

FILE = "report.html"
_NEUTRAL, _FASTER, _SLOWER = (240, 240, 236), (84, 160, 226), (238, 134, 62)
_FULL_COLOUR = 4  # the ratio, either way, at which the colour is deepest
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --muted: light-dark(#555, #aaa); }
body { font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: .2rem; }
h2 { margin: 2.2rem 0 .6rem; padding-top: 1rem; border-top: 1px solid var(--faint); }
p { max-width: 52rem; }
h2, li, td, caption { overflow-wrap: anywhere; }
.muted, caption small { color: var(--muted); }
.maps { display: flex; flex-wrap: wrap; gap: 1.2rem 2.5rem; margin-bottom: 1rem; }
.scroll { overflow-x: auto; max-width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: 600; padding-bottom: .3rem; }
small { display: block; font-size: 12px; font-weight: 400; }
.map { border-collapse: separate; border-spacing: 2px; }
.map th { font-weight: 400; color: var(--muted); padding: 0 .4rem; white-space: nowrap; }
.map th[scope=row] { text-align: right; }
.map td { min-width: 4.6rem; padding: .35rem .3rem; text-align: center; border-radius: 3px; }
.map td, .key span { white-space: nowrap; }
.coloured { color: #111; font-weight: 600; }
.key span { display: inline-block; padding: .1rem .6rem; }
.list th, .list td { text-align: left; padding: .25rem .9rem .25rem 0; vertical-align: top; }
.list td { overflow-wrap: break-word; }
.list tr.first { border-top: 1px solid var(--faint); }
summary { cursor: pointer; color: var(--muted); }
"""
_METHOD = (
    "Each time is the median of forward plus backward, measured after the values and gradients "
    "were found to agree. A speed-up is the time of the fastest agreeing peer over the time of "
    "fastgssl, so above 1x fastgssl is the faster. The share of the limit sets the least work that "
    "the op needs against the peak arithmetic rate or the bandwidth measured in the same run."
)


def write(path: Path, hardware: Record, records: Sequence[Record]) -> None:
    by_case = _grouped(records, lambda record: record["case"])
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>fastgssl benchmark</title><style>{_STYLE}</style>",
        f'<h1>fastgssl benchmark</h1><p class="muted">{escape(_machine(hardware))}</p>',
        f"<p><b>{escape(_headline(records))}</b></p><p>{_METHOD}</p>",
        _key(),
        *(_section(case, own) for case, own in by_case.items()),
        "</html>\n",
    ]
    path.write_text("\n".join(parts), encoding="utf-8", errors="backslashreplace")


def _grouped(records: Iterable[Record], label: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[label(record)].append(record)
    return groups


def _machine(hardware: Record) -> str:
    processor = f"{hardware.get('cpu')} ({hardware.get('instruction_set') or 'no C++ kernels'})"
    versions = ", ".join(f"{name} {number}" for name, number in hardware["versions"].items())
    return f"{', '.join([*hardware.get('gpus', []), processor, hardware['system']])}. {versions}."


def _headline(records: Sequence[Record]) -> str:
    ratios = sorted(filter(None, map(results.ratio, records)))
    if len(ratios) < 2:
        return f"The speed-up of fastgssl is {report.times(ratios[0])}." if ratios else ""
    ahead, ends = sum(ratio >= 1 for ratio in ratios), map(report.times, (ratios[0], ratios[-1]))
    return (
        f"fastgssl is the fastest in {ahead} of {len(ratios)} measurements. "
        f"Its speed-up runs from {' to '.join(ends)}."
    )


def _coloured(ratio: float) -> str:
    """Attributes for a cell: blue above 1 and orange below, which colour-blind readers can tell."""
    depth = min(1.0, abs(math.log(ratio, _FULL_COLOUR))) ** 0.6
    end = _FASTER if ratio >= 1 else _SLOWER
    channels = (round(a + (b - a) * depth) for a, b in zip(_NEUTRAL, end, strict=True))
    return f'class="coloured" style="background:#{bytes(channels).hex()}"'


def _key() -> str:
    steps = "".join(f"<span {_coloured(r)}>{r:g}x</span>" for r in (0.25, 0.5, 0.9, 1, 1.1, 2, 4))
    return f'<p class="key">slower {steps} faster</p>'


def _conditions(record: Record) -> str:
    threads = f"{record['threads']} thread{'s' * (record['threads'] > 1)}"
    parts = [record["dtype"], *report.conditions(record), *[threads] * (record["device"] == "cpu")]
    return ", ".join(dict.fromkeys(parts))


def _section(case: str, records: list[Record]) -> str:
    maps = []
    for conditions, own in _grouped(records, _conditions).items():
        if any(OURS in record["contenders"] for record in own):
            maps.append(_heat_map(own, OURS, f"against the fastest peer; {conditions}"))
        for name in dict.fromkeys(name for r in own for name in results.added(r) if name != OURS):
            against = " or ".join(dict.fromkeys(filter(None, map(results.baseline, own))))
            maps.append(_heat_map(own, name, f"against {against}; {conditions}"))
    notes = [line for line in report.remarks(records) if not line.startswith("dropped")]
    return (
        f'<h2>{escape(case)}</h2><div class="maps">{"".join(maps)}</div>'
        + "<ul>{}</ul>".format("".join(f"<li>{escape(line)}</li>" for line in notes))
        + f"<details{' open' * (len(records) <= 4)}><summary>Every contender</summary>"
        + f"{_contenders(records)}</details>"
    )


def _heat_map(records: list[Record], name: str, subtitle: str) -> str:
    cells = {(record["n"], record["d"]): record for record in records}
    sizes, widths = (sorted(set(part)) for part in zip(*cells, strict=True))
    rows = ["<th></th>" + "".join(f'<th scope="col">D = {d:,}</th>' for d in widths)]
    for n in sizes:
        row = "".join(_cell(cells.get((n, d)), name) for d in widths)
        rows.append(f'<th scope="row">N = {n:,}</th>{row}')
    caption = f"<caption>{escape(name)}<small>{escape(subtitle)}</small></caption>"
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table class="map">{caption}{body}</table></div>'


def _cell(record: Record | None, name: str) -> str:
    if record is None:
        return "<td></td>"
    ratio = results.ratio(record) if name == OURS else report.speed(record, name)
    title, outcome = escape(report.line(record)), escape(report.outcome(record, name))
    if ratio is None:
        return f'<td title="{title}"><small>{outcome}</small></td>'
    text = f"{report.times(ratio)}<small>{outcome}</small>"
    return f'<td title="{title}" {_coloured(ratio)}>{text}</td>'


def _contenders(records: list[Record]) -> str:
    header = ("Shape", "Contender", "Time", "Rounds", "Peak MB", "Share of limit", "Error", "Note")
    rows = ["<tr>{}</tr>".format("".join(f"<th>{name}</th>" for name in header))]
    for record in records:
        shape = f"{record['n']:,} x {record['d']:,}, {_conditions(record)}"
        for place, (name, entry) in enumerate(record["contenders"].items()):
            status, error = entry["status"], entry.get("error")
            note = ": ".join(filter(None, [status if status != "ok" else "", entry.get("reason")]))
            cells = [
                "" if place else shape,
                name,
                report.duration(entry.get("seconds")),
                str(entry.get("rounds", "-")),
                report.megabytes(record, name),
                report.share(record, name) if status == "ok" else "-",
                f"{error:.0e}" if error else "-",
                note or "cast to float32" * entry.get("widened", False),
            ]
            row = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
            rows.append(f"<tr>{row}</tr>" if place else f'<tr class="first">{row}</tr>')
    return f'<div class="scroll"><table class="list">{"".join(rows)}</table></div>'
