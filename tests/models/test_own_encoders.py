"""The user's own encoder: what it is given, and PyG's modules in its place."""

import pytest
import torch
from torch import nn

from fastgssl import Graph, models
from tests.models.graphs import (
    FEATURES,
    GNN_MODELS,
    NODES,
    WIDTH,
    build,
    edges,
    embedding_of,
    features,
    loss_of,
)


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, WIDTH)
        self.calls = []

    def forward(self, x, edge_index, **extras):
        self.calls.append((x, edge_index, extras))
        return self.linear(x.float())


class Wrapped(nn.Module):
    """One of our encoders, behind a module that the models know nothing about."""

    def __init__(self, encoder):
        super().__init__()
        self.inner = encoder

    def forward(self, x, edge_index, edge_weight=None):
        return self.inner(x, edge_index, edge_weight)


def code_of(edge_index):
    return (edge_index[0] * NODES + edge_index[1]).float()


@pytest.mark.parametrize("name", GNN_MODELS)
def test_integer_features_and_keywords_pass_through(name):
    model = build(name, encoder=Recorder())
    loss_of(model, torch.randint(5, (NODES, FEATURES)), mode="fast").backward()
    assert model.encoder.linear.weight.grad.any()
    for x, edge_index, extras in model.encoder.calls:
        assert (x.dtype, edge_index.dtype, extras) == (torch.int64, torch.int64, {"mode": "fast"})


@pytest.mark.parametrize("as_graph", [False, True])
def test_weights_and_attributes_follow_dropped_edges(as_graph):
    model, codes = build("CGNN", encoder=Recorder(), edge_drop=0.5), code_of(edges())
    if as_graph:
        graph = Graph.from_edge_index(edges(), codes, num_nodes=NODES)
        loss_of(model, graph=graph, edge_attr=-codes[:, None])
    else:
        loss_of(model, edge_weight=codes, edge_attr=-codes[:, None])
    for _, kept, extras in model.encoder.calls:
        assert 0 < kept.shape[1] < len(codes)
        assert torch.equal(extras["edge_weight"], code_of(kept))
        assert torch.equal(extras["edge_attr"], -code_of(kept)[:, None])


@pytest.mark.parametrize("name", ["DGI", "CGNN", "MLGCL"])
def test_projecting_once_changes_nothing(name):
    encoder, results = models.GCN(FEATURES, WIDTH), []
    for given in (encoder, Wrapped(encoder)):
        torch.manual_seed(1)
        model = build(name, encoder=given)
        loss = loss_of(model, features().to_sparse_csr(), edge_weight=code_of(edges()) + 1)
        results.append((loss, *torch.autograd.grad(loss, list(encoder.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_subclass_keeps_its_own_forward():
    class Silent(models.GCN):
        def forward(self, x, graph):
            return 0 * super().forward(x, graph)

    loss = loss_of(build("DGI", encoder=Silent(FEATURES, WIDTH)))
    assert loss.item() == pytest.approx(torch.tensor(2.0).log().item())


@pytest.mark.slow
@pytest.mark.parametrize("name", GNN_MODELS)
def test_pyg_gat_trains(name):
    encoder = pytest.importorskip("torch_geometric.nn").GAT(FEATURES, WIDTH, 2, heads=2)
    model = build(name, encoder=encoder)
    assert model.encoder is encoder
    optimizer, before = torch.optim.Adam(model.parameters(), lr=0.02), embedding_of(model)
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(loss_of(model))
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-10:]) < sum(losses[3:13])  # a fresh, random bank is easy to beat
    assert not torch.allclose(embedding_of(model), before)


def test_gine_is_pretrained_on_bonds_and_fine_tuned(data_root):
    pyg = pytest.importorskip("torch_geometric.nn")
    from fastgssl.data import read_dataset
    from fastgssl.train import fit

    data = read_dataset(data_root / "tu" / "MUTAG")

    def layer(width):
        network = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 16))
        return pyg.GINEConv(network, edge_dim=data.edge_attr.shape[1])

    class GINE(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.norm = layer(7), layer(16), nn.BatchNorm1d(16)

        def forward(self, x, edge_index, edge_attr):
            hidden = self.first(x, edge_index, edge_attr).relu()
            return self.norm(self.second(hidden, edge_index, edge_attr))

    result = fit("infograph", data, encoder=GINE(), hidden_channels=16, epochs=5)
    assert result.losses[-1] < result.losses[0]
    model, given = result.model, (data.x.to_dense(), data.edge_index, data.batch)
    pretrained = model.embed(*given, edge_attr=data.edge_attr)
    assert not torch.allclose(pretrained, model.embed(*given, edge_attr=data.edge_attr.flip(1)))

    head = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, 2))
    optimizer = torch.optim.Adam([*model.train().parameters(), *head.parameters()], lr=0.02)
    held_out, bonds = torch.arange(188) % 3 == 0, model.encoder.first.lin.weight.detach().clone()
    for _ in range(40):
        optimizer.zero_grad()
        logits = head(model.embed(*given, edge_attr=data.edge_attr))
        nn.functional.cross_entropy(logits[~held_out], data.labels[~held_out]).backward()
        optimizer.step()
    assert not torch.equal(model.encoder.first.lin.weight, bonds)
    majority = data.labels[held_out].bincount().max()
    assert (logits.argmax(1) == data.labels)[held_out].sum() > majority + 3
