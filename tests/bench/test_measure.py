"""The harness's own logic. Nothing here depends on how long anything really takes."""

import sys

import pytest
import torch

from fastgssl.bench import machine, report, results
from fastgssl.bench.measure import Settings, measure
from fastgssl.bench.registry import CASES, OURS, MissingError, Shape, all_cases
from fastgssl.bench.sweep import Cell, Sweep

OPS = [name for name, case in all_cases().items() if case.group == "ops"]


def statuses(record):
    return {name: entry["status"] for name, entry in record["contenders"].items()}


def quickly(**options):
    return Settings(torch.get_num_threads(), seconds=0, **{"memory": "none"} | options)


@pytest.fixture
def clock(doubling, monkeypatch):
    """Adds contenders that take a given time on a made-up clock, and counts their calls."""
    calls, taken = [], []

    def timed(call, device):
        return call(), taken.pop()

    def add(name, seconds):
        doubling.contender(name)(lambda x: (calls.append(name), taken.append(seconds), 2 * x)[2])

    monkeypatch.setattr(machine, "timed", timed)
    monkeypatch.setattr(machine, "resident_bytes", lambda: 0)
    add.calls = calls
    return add


@pytest.mark.parametrize("name", OPS)
def test_every_eager_peer_agrees_with_us(name):
    case = CASES[name]
    shape = Shape(case.n if case.fixed_size else 96, 8)
    try:
        record = measure(case, shape, quickly(skip=("compiled", "KeOps"), frugal=True))
    except MissingError as error:
        pytest.skip(str(error))
    assert set(statuses(record).values()) <= {"ok", "missing"}, record["contenders"]
    assert results.fastest_peer(record) is not None


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited and read on Linux only")
def test_peers_that_cannot_run_are_recorded_and_do_not_end_the_run(doubling):
    turns = iter([2, 2])
    doubling.contender("greedy")(lambda x: 2 * x + torch.zeros(2**31).sum())
    doubling.contender("absent", needs="no_such_package")(lambda x: x)
    doubling.contender("broken")(lambda x: x.view(7))
    doubling.contender("quits")(lambda x: sys.exit(3))
    doubling.contender("tires")(lambda x: next(turns) * x)
    doubling.contender("hungry")(lambda x: 2 * x + torch.zeros(25_000_000).sum())
    record = measure(doubling, Shape(8, 4), quickly(memory_allowance=2**29, memory="all"))
    assert statuses(record) == {
        OURS: "ok",
        "greedy": "out of memory",
        "absent": "missing",
        **dict.fromkeys(["broken", "quits", "tires"], "failed"),
        "hungry": "ok",
    }
    assert 90e6 < record["contenders"]["hungry"]["peak_bytes"] < 130e6
    assert "missing: absent (no_such_package is not installed)" in report.remarks([record])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: 3 * x, "has a relative error of 0.5"),
        (lambda x: x + x.detach(), "the gradient of x has a relative error of 0.5"),
        (lambda x: 2 * x.detach(), "the gradient of x is missing"),
        (lambda x: 2 * x.T, "the value has shape [4, 8], not [8, 4]"),
        (lambda x: x * torch.nan, "is not finite"),
        (lambda x: 2.0, "the value is not a tensor"),
    ],
)
def test_a_disagreement_is_named_and_left_out_of_the_ratio(function, reason, doubling):
    doubling.contender("wrong")(function)
    record = measure(doubling, Shape(8, 4), quickly())
    assert statuses(record)["wrong"] == "disagrees"
    assert reason in record["contenders"]["wrong"]["reason"]
    assert results.ratio(record) is None


def test_dense_peers_are_widened_only_where_half_products_are_slow(doubling, monkeypatch):
    seen = []
    doubling.contender("dense", widen=True)(lambda x: (seen.append(x.dtype), 2 * x)[1])
    for slow, dtype in ((True, torch.float32), (False, torch.bfloat16)):
        monkeypatch.setattr(machine, "multiplies_slowly", lambda *_, slow=slow: slow)
        entry = measure(doubling, Shape(8, 4, torch.bfloat16), quickly())["contenders"]["dense"]
        assert (seen[-1], entry["status"], entry.get("widened", False)) == (dtype, "ok", slow)


def test_a_frugal_run_makes_a_long_call_once_unless_it_met_page_faults(
    doubling, clock, monkeypatch
):
    clock(OURS, 10.0)
    clock("peer", 12.0)
    record = measure(doubling, Shape(8, 4), quickly(frugal=True))
    assert (clock.calls, results.ratio(record)) == ([OURS, "peer"], 1.2)
    clock.calls.clear()
    monkeypatch.setattr(machine, "resident_bytes", lambda: 10**9 * ("peer" in clock.calls))
    record = measure(doubling, Shape(8, 4), quickly(frugal=True))
    assert (clock.calls, record["contenders"]["peer"]["rounds"]) == ([OURS, "peer", "peer"], 1)


@pytest.mark.parametrize(("one_peer", "close"), [(False, "ok"), (True, "dropped")])
def test_a_hopeless_peer_is_dropped_from_larger_shapes(one_peer, close, doubling, clock):
    for name, seconds in {OURS: 0.1, "best": 0.2, "close": 0.3, "hopeless": 1.0}.items():
        clock(name, seconds)
    sweep = Sweep()
    sweep.run([Cell(doubling, Shape(n, 4), quickly(), one_peer) for n in (8, 16, 32)])
    assert set(statuses(sweep.records[0]).values()) == {"ok"}
    for record in sweep.records[1:]:
        assert statuses(record) == {OURS: "ok", "best": "ok", "close": close, "hopeless": "dropped"}
        assert "5.00x the fastest peer's time at 8 rows" in report.remarks([record])[-1]
