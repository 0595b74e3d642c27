"""Methods from outside the package: how they are found, and what is said of a broken one."""

import sys
from typing import Annotated

import numpy as np
import pytest
import torch

from fastgssl import DGI, InfoGraph, info_nce
from fastgssl.cli import main
from fastgssl.models import GCN, GIN, GraphMethod, NodeMethod, register, registry
from fastgssl.train import embed, embedding, fit, load
from tests.train.graphs import graph_set, one_graph

QUICK = {"epochs": 2, "pictures": False}


class Twins(NodeMethod):
    def __init__(self, in_channels, *, temperature: Annotated[float, "Sharpens."] = 0.5):
        super().__init__()
        self.encoder, self.temperature = GCN(in_channels, 4, num_layers=1), temperature

    def views(self, batch):
        return [batch.drop_edges(0.3).encode(self.encoder) for _ in range(2)]

    def loss(self, a, b):
        return info_nce(a, b, temperature=self.temperature)


@pytest.fixture(autouse=True)
def _registry_restored(monkeypatch):
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))


def test_a_name_and_a_class_train_alike_and_a_model_is_trained_in_place(tmp_path):
    by_class = fit(Twins, one_graph(), temperature=0.2, **QUICK)
    register("twins")(Twins)
    assert fit("twins", one_graph(), temperature=0.2, **QUICK).losses == by_class.losses

    model = Twins(5, temperature=0.2)
    before = next(model.parameters()).clone()
    result = fit(model, one_graph(), out=tmp_path, **QUICK)
    assert result.model is model
    assert not torch.equal(next(model.parameters()), before)
    assert load(tmp_path).temperature == 0.2
    assert np.array_equal(embed(tmp_path, one_graph()), result.embeddings)


def test_a_graph_method_gets_batches_chunks_and_edge_attributes():
    class Pooled(GraphMethod):
        def __init__(self, in_channels, edge_channels=None):
            super().__init__()
            self.encoder = GIN(in_channels, 4, edge_channels=edge_channels)

        def views(self, batch):
            return [self.represent(batch.drop_edges(0.3)) for _ in range(2)]

        def loss(self, a, b):
            return info_nce(a, b)

    data = graph_set(edge_attr=torch.randn(84, 3))
    result = fit(Pooled, data, batch_size=4, micro_batch=2, **QUICK)
    assert (result.embeddings.shape, result.model.encoder.edge_channels) == ((11, 4), 3)
    with pytest.warns(UserWarning, match="attributes are not used, as this GCN encoder takes none"):
        fit("infograph", data, architecture="gcn", epochs=0)


def test_what_is_not_in_the_file_must_be_given_to_load(tmp_path):
    fit(Twins, one_graph(), out=tmp_path / "class", **QUICK)
    with pytest.raises(ValueError, match=r"Twins, which is not registered here.*method="):
        load(tmp_path / "class")
    assert isinstance(load(tmp_path / "class", method=Twins), Twins)

    def first(patches, batch):
        return patches[batch.diff(prepend=torch.tensor([-1])) > 0]

    result = fit("infograph", graph_set(), readout=first, out=tmp_path / "readout", **QUICK)
    with pytest.raises(ValueError, match="with your own readout"):
        load(tmp_path / "readout")
    model = load(tmp_path / "readout", method=InfoGraph(5, readout=first))
    assert np.array_equal(embed(model, graph_set()), result.embeddings)

    fit("dgi", one_graph(), corruption=lambda x, e: (-x, e), out=tmp_path / "dgi", **QUICK)
    assert isinstance(load(tmp_path / "dgi"), DGI)


@pytest.mark.parametrize("fanout", [None, (100,)])
@pytest.mark.parametrize("part", ["embed", "represent"])
def test_an_overridden_embedding_is_used_at_any_size(part, fanout, monkeypatch):
    def negated(self, *arguments, **keywords):
        return -getattr(DGI, part)(self, *arguments, **keywords)

    monkeypatch.setattr(embedding, "WHOLE_ELEMENTS", 1)
    settings = {"hidden_channels": 4, "fanout": fanout, "batch_nodes": 20, **QUICK}
    ours = fit(type("Negated", (DGI,), {part: negated}), one_graph(), **settings)
    np.testing.assert_allclose(
        ours.embeddings, -fit("dgi", one_graph(), **settings).embeddings, atol=1e-5
    )


def without_encoder(self, in_channels):
    NodeMethod.__init__(self)
    self.network = GCN(in_channels, 4)


def with_epochs(self, in_channels, epochs=3):
    pass


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"views": NodeMethod.views}, r"Broken must define views\(self, batch\)"),
        ({"loss": NodeMethod.loss}, r"Broken must define loss\(self, \*views\)"),
        ({"views": lambda self, batch: batch}, "Broken.views must return a tensor.*got Batch"),
        ({"views": lambda self, batch: (batch.x, batch.x)}, "Broken.views returned rows for all"),
        ({"loss": lambda self, a, b: a.sum(1)}, "Broken.loss must return a scalar"),
        ({"loss": lambda self, a, b: a.detach().sum()}, "Broken.loss depends on no parameter"),
        ({"loss": lambda self, a: a.sum()}, "Broken.views returns 2 tensors, which Broken.loss"),
        ({"advance": lambda self: None}, "Broken.views returns 2 tensors, which Broken.advance"),
        ({"represent": lambda self, batch: batch.x[0]}, "Broken.represent must return a row"),
        ({"__init__": without_encoder}, "Broken must set self.encoder or define represent"),
        ({"__init__": with_epochs}, "Broken.__init__ has 'epochs', which is a setting of"),
        ({"__init__": lambda self, in_channels: None}, r"Broken.__init__ must call super\(\)"),
        ({"defaults": {"epoch": 3}}, "Broken.defaults has 'epoch'"),
        ({"count_scaling": "l3"}, "Broken.count_scaling must be"),
        ({"can_sample": False}, "Broken needs the whole graph"),
    ],
)
def test_a_broken_part_is_named_before_the_first_update(parts, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        fit(type("Broken", (Twins,), parts), one_graph(), fanout=[2], batch_nodes=8, progress=1)


def test_other_things_are_no_methods_and_names_are_not_shared():
    for method in (torch.nn.Linear, torch.nn.Linear(2, 2)):
        with pytest.raises(TypeError, match="subclass of NodeMethod or GraphMethod, got Linear"):
            fit(method, one_graph())
    with pytest.raises(ValueError, match="'dgi' is taken"):
        register("dgi")(Twins)


def test_a_forward_that_training_would_skip_is_mentioned():
    with pytest.warns(UserWarning, match=r"Penalised\.forward is not called in training"):
        fit(type("Penalised", (Twins,), {"forward": lambda self: 0}), one_graph(), epochs=0)


@pytest.mark.parametrize("start", [0, torch.zeros(2)])
def test_state_that_a_checkpoint_would_miss_is_named(start, tmp_path):
    class Counting(Twins):
        def __init__(self, in_channels):
            super().__init__(in_channels)
            self.count, self.constant = start, torch.tensor([1, torch.nan])
            self.register_buffer("saved", torch.tensor(0))

        def advance(self, *views):
            self.count += 1
            self.saved += 1

    with pytest.warns(UserWarning, match=r"Counting\.count changes in training") as notes:
        fit(Counting, one_graph(), out=tmp_path, **QUICK)
    assert len(notes) == 1


def test_the_command_line_finds_an_installed_method_with_its_flags(tmp_path, monkeypatch, capsys):
    package = tmp_path / "twins-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: twins\nVersion: 1\n")
    entries = "[fastgssl.methods]\ntwins = twins_module:Twins\nlost = no_such_module:Lost\n"
    (package / "entry_points.txt").write_text(entries)
    (tmp_path / "edges.csv").write_text("a,b\nb,c\nc,a\nc,d\n")
    monkeypatch.setitem(sys.modules, "twins_module", sys.modules[__name__])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    command = "train twins edges.csv --out run --epochs 1 --temperature 0.25 --no-pictures"
    assert main(command.split()) == 0
    del registry._methods["twins"]
    assert load("run").temperature == 0.25
    assert main(["train", "twins", "--help"]) == 0
    assert "Sharpens." in capsys.readouterr().out
    assert main(["train", "lost", "--help"]) == 1
    assert "the method lost cannot be loaded from no_such_module:Lost" in capsys.readouterr().err
