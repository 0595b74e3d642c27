"""Options and the closing table of `make bench`."""

from pathlib import Path
from typing import Any

import pytest

from fastgssl.bench import machine, report, results

RECORDS = pytest.StashKey[list[results.Record]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path, help="add the records to this result file")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[RECORDS] = []
    machine.keep_allocator_warm()


@pytest.fixture
def records(pytestconfig: pytest.Config) -> list[results.Record]:
    return pytestconfig.stash[RECORDS]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if records := config.stash[RECORDS]:
        terminalreporter.section("against the fastest peer")
        for line in (report.aligned(report.summary(records)), *report.remarks(records)):
            terminalreporter.line(line)
