"""`info_nce` on several processes against one: the same numbers, and in what time."""

import copy
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from bench.scaling.workers import Record, on_ranks
from fastgssl import info_nce
from fastgssl.bench import machine

_ROUNDS = 5


def agreement(small: bool) -> Record:
    splits = [(50, 30), (70, 0, 10)] if small else [(2500, 1500), (3000, 1, 999)]
    return {"runs": [on_ranks(len(counts), _errors, counts) for counts in splits]}


def speedup(small: bool) -> Record:
    return on_ranks(2, _timings, 512 if small else 16_384, 128)


def _errors(counts: tuple[int, ...]) -> Record:
    alone = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 128))
    shared = copy.deepcopy(alone)
    views = torch.randn(sum(counts), 64) + 0.5 * torch.randn(2, sum(counts), 64)
    expected = info_nce(*alone(views))
    expected.backward()
    wrapped = nn.parallel.DistributedDataParallel(shared)
    loss = info_nce(*wrapped(views.split(counts, dim=1)[dist.get_rank()]), group=dist.group.WORLD)
    loss.backward()
    mean = loss.detach() / len(counts)
    dist.all_reduce(mean)
    pairs = zip(shared.parameters(), alone.parameters(), strict=True)
    return {
        "rows": counts,
        "loss_error": _error(mean, expected),
        "gradient_error": max(_error(ours.grad, theirs.grad) for ours, theirs in pairs),
    }


def _error(actual: Tensor | None, expected: Tensor | None) -> float:
    assert actual is not None
    assert expected is not None
    return ((actual - expected).norm() / expected.norm()).item()


def _timings(rows: int, width: int) -> Record:
    """One process and two take turns. In the turn of one, the other sleeps in a barrier."""
    machine.keep_allocator_warm()
    whole = torch.randn(2, rows, width)
    share = whole.chunk(2, dim=1)[dist.get_rank()].contiguous()
    record: Record = {"rows": rows, "width": width, "rounds": _ROUNDS}
    for negatives in ("cross", "both"):

        def step(views: Tensor, group: dist.ProcessGroup | None, kind: str = negatives) -> None:
            a, b = (view.detach().requires_grad_() for view in views)
            info_nce(a, b, negatives=kind, group=group).backward()

        one, two = _medians(
            lambda: step(whole, None) if dist.get_rank() == 0 else None,
            lambda: step(share, dist.group.WORLD),
        )
        record[negatives] = {"one": one, "two": two}
    return record


def _medians(*calls: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + _ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            dist.barrier()
            start = time.perf_counter()
            call()
            dist.barrier()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]
