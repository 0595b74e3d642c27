"""Timing on the card alone, without the host's share. The tuner compares tiles by it."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]


def seconds(call: Call, device: torch.device, budget: float = 0.5) -> float:
    """The median time of a call that has been warmed up, by CUDA events."""
    if device.type != "cuda":
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 100):
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before.record()
        call()
        after.record()
        after.synchronize()
        times.append(before.elapsed_time(after) / 1000)
    return statistics.median(times)
