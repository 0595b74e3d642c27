import copy
import shlex
import sys

import pytest
import torch

from bench.cases import all_cases
from fastgssl.bench import machine
from fastgssl.bench.registry import CASES, OURS, Case
from fastgssl.cli import main


@pytest.fixture(autouse=True)
def _leaves_the_process_as_it_was(monkeypatch, set_threads):
    """Contenders, the allocator and the threads are global. The limits take a second to measure."""
    monkeypatch.setattr(machine, "keep_allocator_warm", lambda: None)
    monkeypatch.setattr(machine, "multiply_add_rate", lambda device: 1e11)
    monkeypatch.setattr(machine, "bandwidth", lambda footprint, device: 1e10)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = {name: (case, copy.copy(case.contenders)) for name, case in all_cases().items()}
    set_threads(torch.get_num_threads())
    yield
    CASES.clear()
    for name, (case, contenders) in before.items():
        CASES[name], case.contenders = case, contenders


@pytest.fixture
def doubling():
    case = Case("doubling", lambda shape: {"x": shape.rows()}, 8, 4, group="tests")
    case.contender(OURS)(lambda x: 2 * x)
    return case


@pytest.fixture
def fastgssl(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FASTGSSL_TRACEBACK", raising=False)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())
