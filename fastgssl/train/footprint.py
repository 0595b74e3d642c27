"""How much memory a step on a whole graph will take, and what to say when that is too much."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from fastgssl.nn.positions import default_width
from fastgssl.train.recipes import Recipe
from fastgssl.train.settings import RunSettings

if TYPE_CHECKING:  # the readers import extras
    from fastgssl.data import Dataset

# At a step's peak: the [N, width] arrays for each layer, and the bytes for each directed edge.
_COSTS = {"dgi": (10, 70), "cgnn": (14, 170), "mlgcl": (16, 130), "walk": (14, 70)}
_OTHER_COST = (10, 170)
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_NEIGHBOURS = 10
_QUADRATIC_FROM_NODES = 100_000


def step_bytes(chosen: Recipe, dataset: "Dataset") -> int:
    """An estimate for float32, which leaves out the data itself."""
    arrays, per_edge = _COSTS.get(chosen.name, _OTHER_COST)
    width = chosen.options.get("hidden_channels") or default_width(dataset.num_nodes)
    columns = width * _depth(chosen) if isinstance(width, int) else sum(width)
    return 4 * arrays * columns * dataset.num_nodes + per_edge * dataset.edge_index.shape[1]


def capacity(device: str) -> float:
    """The device's bytes. On a CPU, limits on the container and on the process count too."""
    if torch.device(device).type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_properties(torch.device(device)).total_memory
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def fanout_for(chosen: Recipe) -> tuple[int, ...]:
    return (_NEIGHBOURS,) * _depth(chosen)


def advice(chosen: Recipe, dataset: "Dataset", settings: RunSettings) -> Iterator[str]:
    """What to tell the user before a node method starts on a graph that is too large for it."""
    is_whole = chosen.level == "node" and dataset.batch is None
    if not is_whole or settings.fanout or settings.micro_batch:
        return
    need, room = step_bytes(chosen, dataset), capacity(settings.device)
    remedy = f"--fanout {','.join(map(str, fanout_for(chosen)))} trains on samples instead"
    if not getattr(chosen.kind, "can_sample", False):
        remedy = "a smaller --hidden-channels needs less, and so does cgnn with --fanout 10"
    if need > room / 2:
        yield (
            f"A step of {chosen.name} on the whole graph takes about {need / 1e9:,.1f} GB, and "
            f"{settings.device} has {room / 1e9:,.1f} GB; {remedy}."
        )
    elif chosen.name == "mlgcl" and dataset.num_nodes >= _QUADRATIC_FROM_NODES:
        yield f"Each step of mlgcl compares all pairs of {dataset.num_nodes:,} nodes; {remedy}."


def _depth(chosen: Recipe) -> int:
    width = chosen.options.get("hidden_channels")
    return len(width) if isinstance(width, tuple) else chosen.options.get("num_layers") or 1
