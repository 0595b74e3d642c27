import os
import random
import signal
import time

import numpy as np
import pytest

from tests.distributed.ranks import run_on_ranks
from tests.train.graphs import METHODS, sampled, train

KILLS = 6


def kill_a_run(method, settings, delay):
    """Resume a run in a child, and kill it `delay` seconds later. Was it still running?"""
    child = os.fork()
    if child == 0:
        try:
            train(method, resume=True, checkpoint_seconds=0, **settings)
            os._exit(0)
        finally:
            os._exit(1)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_every_method(_, folder):
    moments, resumed_midway = random.Random(0), 0
    for number, (method, way) in enumerate((m, w) for m in METHODS for w in ({}, sampled(m))):
        settings = {"epochs": 4 if way else 8, **way}
        start = time.perf_counter()
        unbroken = train(method, out=folder / f"unbroken{number}", checkpoint_seconds=0, **settings)
        duration = time.perf_counter() - start
        settings["out"] = folder / f"killed{number}"
        for _ in range(KILLS):
            kill_a_run(method, settings, moments.uniform(0, duration / 3))
        seen = []
        resumed = train(method, resume=True, progress=seen.append, **settings)
        resumed_midway += bool(seen) and seen[0].step > 1
        assert resumed.losses == unbroken.losses, method
        assert np.array_equal(np.load(settings["out"] / "embeddings.npy"), unbroken.embeddings)
        assert sorted(os.listdir(settings["out"])) == sorted(
            os.listdir(folder / f"unbroken{number}")
        )
    return resumed_midway


@pytest.mark.slow
def test_runs_killed_at_random_moments_resume_to_the_same_embeddings(tmp_path):
    (resumed_midway,) = run_on_ranks(1, kill_every_method, tmp_path)
    assert resumed_midway > 0
