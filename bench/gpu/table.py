"""The tables of docs/gpu.md, from the counts that `python -m tests.gpu.counting` writes."""

import json
from pathlib import Path

from bench.markdown import replace_table

_NAMES = {
    "info_nce_cross": "`info_nce`",
    "info_nce_both": '`info_nce`, `negatives="both"`',
    "one_way_info_nce": "`info_nce`, `symmetric=False`",
    "whole_bank_info_nce": "`bank_info_nce`, whole bank",
}
_COLUMNS = {
    "Launches": "launches",
    "Products": "products",
    "Bytes a pair": "bytes_a_pair",
    "Waits": "waits",
    "MB held": "held_mb",
}
_SHAPES = ((4096, 128), (4096, 1024), (32_768, 128), (32_768, 1024), (2**20, 128))


def write_tables(root: Path) -> None:
    cells = json.loads((root / "results/gpu_counts.json").read_bytes())
    for backend, dtype in (("triton", "bfloat16"), ("torch", "float32")):
        rows = [
            [
                _NAMES.get(cell["op"], f"`{cell['op']}`"),
                f"{cell['n']:,} x {cell['d']:,}",
                *[cell["strips"] or "tiles"] * (backend == "triton"),
                *(f"{cell[key]:,g}" for key in _COLUMNS.values()),
            ]
            for cell in cells
            if (cell["backend"], cell["dtype"]) == (backend, dtype)
            if (cell["n"], cell["d"]) in _SHAPES
        ]
        header = ["Op", "N x D", *["Strips"] * (backend == "triton"), *_COLUMNS]
        replace_table(root / "docs/gpu.md", f"{backend}-counts", header, rows)
