"""Tables in the docs that are generated from committed results."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# What is measured, its target, the figure, and whether that meets the target.
Verdict = tuple[str, str, str, bool]


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def replace_table(
    path: str | Path, name: str, header: Sequence[object], rows: Iterable[Sequence[object]]
) -> None:
    """Rewrite what stands between `<!-- table:NAME -->` and `<!-- /table -->` in a page."""
    start, end = f"<!-- table:{name} -->", "<!-- /table -->"
    block = f"{start}\n{table(header, rows)}\n{end}"
    text = Path(path).read_text(encoding="utf-8")
    text, found = re.subn(f"{re.escape(start)}.*?{end}", lambda _: block, text, flags=re.DOTALL)
    if not found:
        raise ValueError(f"{path} has no {start} ... {end} block")
    Path(path).write_text(text, encoding="utf-8")
