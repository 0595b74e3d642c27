"""Training: `fit` for each method on both backends, then under autocast with a resumption."""

import contextlib
import functools
import signal
import tempfile
from typing import Any

import numpy as np
import torch

from bench.gpu import stand_ins
from bench.gpu.jobs import Job, Record, Stage, passes
from fastgssl.train import Interrupted, Progress, Result, fit

_FEATURES = 16
_TOLERANCE = 0.02  # of the largest value: Adam magnifies rounding where a gradient is near zero
# Each method, and the settings that make a rehearsal quick.
_METHODS: dict[str, dict[str, Any]] = {
    "dgi": {},
    "mlgcl": {"k": 2},
    "infograph": {"num_layers": 1},
    "cgnn": {"num_negatives": 4},
    "seed": {"num_walks": 2, "walk_length": 2},
}
_ON_GRAPHS = ("infograph", "seed")


def jobs(rehearsal: bool) -> dict[str, Job]:
    found: dict[str, Job] = {}
    for place, method in enumerate(_METHODS):
        for turn, dtype in enumerate(("bfloat16", "float16")):
            if not rehearsal or place == 2 * turn:
                found[f"{method}-{dtype}"] = functools.partial(_resume, method, dtype)
        found[f"{method}-backends"] = functools.partial(_compare_backends, method)
    return found


def _graphs(method: str, count: int, size: int = 12) -> Any:
    """Random graphs whose nodes' features scatter around their graph's."""
    from fastgssl.data import Dataset  # after any stand-ins

    torch.manual_seed(0)
    batch = torch.arange(count).repeat_interleave(size)
    ends = batch.repeat_interleave(3) * size + torch.randint(size, (2, 3 * len(batch)))
    x = torch.rand(count, _FEATURES)[batch] + torch.rand(len(batch), _FEATURES)
    edges = torch.cat((ends, ends.flip(0)), 1)
    if method not in _ON_GRAPHS:
        return Dataset(x=x, edge_index=edges)
    edges = edges[:, batch[edges[0]].argsort(stable=True)]
    return Dataset(x=x, edge_index=edges, batch=batch, num_graphs=count)


def _fit(method: str, stage: Stage, **settings: Any) -> Result:
    tiny = _METHODS[method] | {"hidden_channels": 8, "epochs": 2}
    settings = {
        "backend": stage.backend,
        **(tiny if stage.rehearsal else {"epochs": 8}),
        **settings,
    }
    data = _graphs(method, 2 if stage.rehearsal else 256)
    return fit(method, data, device=str(stage.device), **settings)


def _gap(ours: Any, expected: Any) -> str | None:
    gap = np.abs(np.subtract(ours, expected)).max() / np.abs(expected).max()
    return None if gap <= _TOLERANCE else f"they differ by {gap:.2g} of the largest"


def _compare_backends(method: str, stage: Stage) -> None:
    stage.write(stand_ins=stand_ins.install())
    ours, plain = _fit(method, stage), _fit(method, stage, backend="torch")
    stage.judge(f"{method}, losses on both backends", _gap(ours.losses, plain.losses))


def _resume(method: str, dtype: str, stage: Stage) -> None:
    def interrupt(progress: Progress) -> None:
        if progress.step == 1:
            signal.raise_signal(signal.SIGTERM)

    stage.write(stand_ins=stand_ins.install())
    epochs = 3 if stage.rehearsal else 8
    run = functools.partial(_fit, method, stage, dtype=dtype, epochs=epochs)
    unbroken, steps = run(), list[Progress]()
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(Interrupted):
            run(out=folder, progress=interrupt)
        resumed = run(out=folder, resume=True, progress=steps.append)
    label = f"{method}, {dtype} autocast"
    went_on = bool(steps) and steps[0].step > 1
    stage.judge(f"{label}, resumes", None if went_on else "it did not go on from a checkpoint")
    stage.judge(f"{label}, losses when resumed", _gap(resumed.losses, unbroken.losses))
    stage.judge(f"{label}, embeddings when resumed", _gap(resumed.embeddings, unbroken.embeddings))


def summary(events: list[Record]) -> list[str]:
    absent = sorted({name for event in events for name in event.get("stand_ins", ())})
    return [passes(events) + f", with stand-ins for {', '.join(absent)}" * bool(absent)]
