"""Result files, and the figures that are read off their records."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastgssl.bench.registry import FASTEST, OURS

FORMAT = 1
Record = dict[str, Any]
FILE = "results.json"
KEY = ("case", "n", "d", "dtype", "threads", "backend", "device", "allocator")
_FIRST_DEFAULTS = {"device": "cpu", "allocator": "warm"}  # version 0.1 measured nothing else


def key(record: Record) -> tuple[Any, ...]:
    return tuple(record[name] for name in KEY)


def write(path: Path, hardware: Record, records: Iterable[Record], **more: list[Record]) -> None:
    """One record a line, so that a change to a committed file is easy to read."""
    text = f'{{"format": {FORMAT}, "machine": {json.dumps(hardware)}'
    for name, listed in {"records": records, **more}.items():
        lines = ",\n".join(json.dumps(_rounded(record)) for record in listed)
        text += f', "{name}": [\n{lines}\n]'
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text + "}\n", encoding="utf-8")
    partial.replace(path)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def read(path: Path) -> tuple[Record, list[Record]]:
    """The machine and the records of a result file, or of the one in a folder."""
    path = path / FILE if path.is_dir() else path
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format"]) == FORMAT:
            return dict(content["machine"]), [_checked(record) for record in content["records"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a benchmark result file ({error!r})") from error
    raise ValueError(f"{path} has format {version}, and this version reads format {FORMAT}")


def _checked(record: Record) -> Record:
    record = record | {name: record.get(name, value) for name, value in _FIRST_DEFAULTS.items()}
    hash(key(record))
    for name, entry in record["contenders"].items():
        if entry["status"] == "ok" and not entry["seconds"] > 0:
            raise ValueError(f"{name} took {entry['seconds']} seconds")
    return record


def merge(path: Path, hardware: Record, records: list[Record]) -> list[Record]:
    """Add records to a file from the same machine, replacing those of the same case and shape."""
    earlier_hardware, earlier = read(path) if path.exists() else (hardware, [])
    if earlier and earlier_hardware != hardware:
        raise ValueError(f"{path} holds results of other hardware or versions: name another --out")
    merged = list({key(record): record for record in earlier + records}.values())
    write(path, hardware, merged)
    return merged


def seconds(record: Record, name: str | None = OURS) -> float | None:
    return record["contenders"].get(name, {}).get("seconds")


def our_seconds(record: Record) -> float:
    return record["contenders"][OURS]["seconds"]


def added(record: Record) -> list[str]:
    """The contenders that came from the user's file."""
    return [name for name, entry in record["contenders"].items() if entry.get("added")]


def baseline(record: Record) -> str | None:
    """Whose results the others were compared with: ours, or the first contender that ran."""
    return next((name for name in record["contenders"] if seconds(record, name)), None)


def fastest_peer(record: Record) -> str | None:
    """The quickest peer whose results agree with ours."""
    entries = record["contenders"]
    peers = [name for name, entry in entries.items() if entry["peer"] and entry["status"] == "ok"]
    return min(peers, key=lambda name: entries[name]["seconds"], default=None)


def ratio(record: Record, peer: str = FASTEST) -> float | None:
    """A peer's time over ours."""
    ours, theirs = (
        seconds(record),
        seconds(record, fastest_peer(record) if peer == FASTEST else peer),
    )
    return theirs / ours if ours and theirs else None


def share_of_limit(record: Record, name: str = OURS) -> tuple[float, str] | None:
    """A contender's rate over the machine's, for whichever of its two limits it comes closer to."""
    limits = (("flops", "peak_flops", "arithmetic"), ("traffic", "bandwidth", "bandwidth"))
    taken = seconds(record, name)
    shares = [
        (record["work"][amount] / taken / record[limit], kind)
        for amount, limit, kind in limits
        if taken and record[limit]
    ]
    return max(shares, default=None)
