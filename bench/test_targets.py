"""Every case at its default shape, under pytest-benchmark. Run it with `make bench`."""

from typing import Any

import pytest
import torch

from bench.cases import all_cases
from fastgssl.bench import machine, results
from fastgssl.bench.measure import Call, Settings, measure
from fastgssl.bench.registry import Case, MissingError, Shape


@pytest.mark.parametrize("case", all_cases().values(), ids=lambda case: f"{case.group}-{case.name}")
def test_case(
    case: Case, benchmark: Any, records: list[results.Record], pytestconfig: pytest.Config
) -> None:
    def timer(ours: Call, before: Call, rounds: int) -> None:
        benchmark.pedantic(ours, setup=before, rounds=rounds)

    benchmark.group = case.group
    try:
        record = measure(case, Shape(case.n, case.d), Settings(torch.get_num_threads()), timer)
    except MissingError as error:
        pytest.skip(str(error))
    benchmark.extra_info.update(record)
    records.append(record)
    if path := pytestconfig.getoption("results"):
        results.merge(path, machine.describe(), [record])
    entries = record["contenders"].items()
    assert not {
        name: entry for name, entry in entries if entry["status"] in ("disagrees", "failed")
    }
