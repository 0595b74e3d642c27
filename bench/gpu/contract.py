"""Contract: the test suite's contract tests on the card, shuffled, for as long as time allows."""

import functools
import importlib.util
import os
import random
from pathlib import Path
from typing import Any

from bench.gpu.jobs import Job, Record, Stage

_TESTS = Path(__file__).parents[2] / "tests" / "contract"
_MOST_JOBS = 12


class Share:
    """A pytest plugin that runs one of `count` shares of the shuffled tests, and reports each."""

    def __init__(self, stage: Stage, number: int, count: int) -> None:
        self.stage, self.number, self.count = stage, number, count

    def pytest_collection_finish(self, session: Any) -> None:
        items = sorted(session.items, key=lambda item: item.nodeid)
        random.Random(self.stage.seed).shuffle(items)
        self.stage.write(collected=len(items), seed=self.stage.seed)
        session.items[:] = items[self.number :: self.count][: 3 if self.stage.rehearsal else None]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and "ModuleNotFoundError" in report.longreprtext:
            self.stage.write(left_out=report.nodeid)
        elif report.failed:
            self.stage.judge(report.nodeid, _last_line(report))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and "ModuleNotFoundError" not in report.longreprtext:
            self.stage.judge(report.nodeid, _last_line(report))
        elif report.passed and report.when == "call":
            self.stage.judge(report.nodeid, None)
        elif not report.passed:
            self.stage.write(skipped=report.nodeid)


def _last_line(report: Any) -> str:
    print(report.longreprtext, flush=True)  # the job may be stopped before pytest's own report
    lines = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
    return (lines or ["it failed"])[0].removeprefix("E").strip()[:300]


def jobs(rehearsal: bool) -> dict[str, Job]:
    if importlib.util.find_spec("pytest") is None:
        return {"without-pytest": _leave_out}
    count = 1 if rehearsal else min(_MOST_JOBS, len(os.sched_getaffinity(0)))
    return {f"share-{n + 1}": functools.partial(_run, n, count) for n in range(count)}


def _leave_out(stage: Stage) -> None:
    stage.write(left_out="every file, as pytest is not installed")


def _run(number: int, count: int, stage: Stage) -> None:
    import pytest

    options = ["-v", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    options += ["--device", stage.device.type]
    tests = [str(_TESTS / "test_values.py"), "-k", "triton and dgi_loss"]
    share = Share(stage, number, count)
    status = pytest.main([*(tests if stage.rehearsal else [str(_TESTS)]), *options], [share])
    raise SystemExit(status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED))


def summary(events: list[Record]) -> list[str]:
    faults = [event["fault"] for event in events if "check" in event]
    skipped = sum("skipped" in event for event in events)
    left_out = sorted({event["left_out"] for event in events if "left_out" in event})
    start = next((event for event in events if event.get("collected")), None)
    line = "0% of the tests ran"
    if start:
        line = (
            f"{len(faults) / start['collected']:.0%} of {start['collected']:,} tests ran, with "
            f"--seed {start['seed']}: {faults.count(None)} passed, "
            f"{len(faults) - faults.count(None)} failed, and {skipped} more were skipped"
        )
    return [line + (f"; left out: {', '.join(left_out)}" if left_out else "")]
