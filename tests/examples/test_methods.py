"""The example methods get everything that the built-in ones get."""

import ast
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fastgssl.models import registry
from fastgssl.train import Interrupted, fit
from tests.distributed.ranks import run_on_ranks
from tests.train.graphs import one_graph, signal_at

ROOT = Path(__file__).parents[2]
SCRIPTS = {
    name: str(ROOT / "examples" / f"{name.replace('-', '_')}_method.py")
    for name in ("grace", "cca-ssg", "bgrl")
}
SMALL = {"hidden_channels": 8, "epochs": 3, "pictures": False}
SAMPLED = {"fanout": (3, 2), "batch_nodes": 14, "micro_batch": 7}


@pytest.fixture(params=SCRIPTS)
def name(request, monkeypatch):
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))
    runpy.run_path(SCRIPTS[request.param])
    return request.param


def test_it_is_short_and_imports_public_names_only(name):
    source = Path(SCRIPTS[name]).read_text()
    assert len(source.splitlines()) <= 40
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert {each.name for each in node.names} <= {
                *importlib.import_module(node.module).__all__
            }
        assert not getattr(node, "attr", "").replace("__init__", "").startswith("_")


def test_it_learns_on_generated_data_when_given_none(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.setattr("fastgssl.train.fit", lambda *a, **k: fit(*a, **k, epochs=12))
    losses = runpy.run_path(SCRIPTS[name], run_name="__main__")["result"].losses
    assert np.mean(losses[-3:]) < np.mean(losses[:3])


@pytest.mark.slow
def test_it_trains_on_samples_and_resumes_with_the_same_bits(name, tmp_path):
    with pytest.raises(Interrupted):
        fit(name, one_graph(), out=tmp_path, progress=signal_at(3), **SMALL, **SAMPLED)
    resumed = fit(name, one_graph(), out=tmp_path, resume=True, **SMALL, **SAMPLED)
    assert np.array_equal(resumed.embeddings, fit(name, one_graph(), **SMALL, **SAMPLED).embeddings)


def check_processes(group):
    for name, script in SCRIPTS.items():
        runpy.run_path(script)
        ours, alone = (
            fit(name, one_graph(), dtype="float64", group=each, **SMALL) for each in (group, None)
        )
        torch.testing.assert_close(ours.model.state_dict(), alone.model.state_dict())
        states = [None] * group.size()
        sampled = fit(name, one_graph(), group=group, **SMALL, **SAMPLED).model.state_dict()
        torch.distributed.all_gather_object(states, sampled, group)
        torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_train_as_one_does():
    run_on_ranks(2, check_processes)


@pytest.mark.slow
def test_a_fresh_process_reloads_them(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))
    program = "import runpy, torch, fastgssl\nx, edges = torch.load('graph')\n"
    data = one_graph()
    torch.save((data.x, data.edge_index), tmp_path / "graph")
    expected = {}
    for name, script in SCRIPTS.items():
        runpy.run_path(script)
        expected[name] = fit(name, data, out=tmp_path / name, **SMALL).embeddings
        program += f"runpy.run_path({script!r})\n"
        program += f"torch.save(fastgssl.load({name!r}).embed(x, edges), '{name}.pt')\n"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for name, embeddings in expected.items():
        assert np.array_equal(torch.load(tmp_path / f"{name}.pt").detach(), embeddings)
