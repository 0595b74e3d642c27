"""Warming: compile what the speed grid needs, on all cores, into the caches on disk."""

import functools

from bench.gpu import speed
from bench.gpu.jobs import Job, Record, Stage
from fastgssl.bench.registry import OURS
from fastgssl.bench.sweep import Sweep


def jobs(rehearsal: bool) -> dict[str, Job]:
    found: dict[str, Job] = {}
    for job in list(speed.planned())[: 1 if rehearsal else None]:
        for case in speed.by_case(job):
            found[f"{job}-{case}-peers"] = functools.partial(_warm_peers, job, case)
            found[f"{job}-{case}"] = functools.partial(_warm_ours, job, case)
    return found


def _warm_peers(job: str, case: str, stage: Stage) -> None:
    speed.compile_peers(stage, speed.by_case(job)[case][0])


def _warm_ours(job: str, case: str, stage: Stage) -> None:
    """The number of rows compiles nothing, but it chooses the plan."""
    cells, sweep = speed.by_case(job)[case], Sweep()
    ends = cells[0].shape.n, cells[-1].shape.n
    chosen = [cell for cell in cells if cell.shape.n in ends]
    for cell in chosen[:1] if stage.rehearsal else chosen:
        sweep.take(speed.on(stage, cell, only=(OURS,), seconds=0, memory="none"))


def summary(events: list[Record]) -> list[str]:
    ended = [event["status"] == "passed" for event in events if "job" in event]
    return [f"{sum(ended)} of {len(ended)} jobs ended; the speed grid compiles whatever is left"]
