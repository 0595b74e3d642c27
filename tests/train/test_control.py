"""The untrained control is what training gives when it cannot move a weight."""

import numpy as np
import pytest
import torch
from torch import nn

from fastgssl.train import fit
from tests.train.graphs import graph_set, one_graph, sampled, train

STILL = {"learning_rate": 1e-12, "baseline": True}


def distance(found, expected):
    """Of the median column, as a share of its spread. Nearly dead columns are mostly noise."""
    errors, spreads = (found - expected).std(0), expected.std(0)
    return np.median(errors[spreads > 0] / spreads[spreads > 0])


def assert_calibrated(run):
    """`run(epochs)` has no learning rate. Its running averages carry the last steps' noise."""
    still, initial = run(epochs=80), run(epochs=0)
    assert distance(still.untrained, still.embeddings) < 0.1
    assert distance(initial.embeddings, still.embeddings) > 0.4


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("dgi", {}),
        ("cgnn", {}),
        ("mlgcl", {}),
        ("seed", {}),
        ("seed", {"embedding": "fourier"}),
        ("seed", {"embedding": "mlp"}),
    ],
)
def test_without_batch_norm_the_control_is_exact(method, settings):
    result = train(method, epochs=1, **STILL, **settings)
    np.testing.assert_allclose(result.untrained, result.embeddings, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dgi", "cgnn", "mlgcl", "infograph"])
def test_batch_norm_gets_the_statistics_that_training_would_give_it(method):
    settings = {"architecture": "gin", "num_layers": 2, "hidden_channels": 16, **STILL}
    data = graph_set((3, 5, 2, 7) * 8) if method == "infograph" else one_graph(300, 600)
    settings |= {"batch_size": 16} if method == "infograph" else {}
    settings |= {"edge_drop": 0.1, "feature_mask": 0.0} if method == "mlgcl" else {}  # less noise
    assert_calibrated(lambda epochs: train(method, data, epochs=epochs, **settings))


@pytest.mark.slow
def test_so_it_does_on_samples():
    settings = {"architecture": "gin", **sampled("dgi"), "batch_nodes": 300, **STILL}
    assert_calibrated(lambda epochs: train("dgi", one_graph(300, 600), epochs=epochs, **settings))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There is no split")
def test_so_it_does_in_a_supervised_method():
    data = graph_set((3, 5, 2, 7) * 8, labels=torch.arange(32) % 2)
    settings = {"hidden_channels": 16, "num_layers": 2, "validate": lambda model: None, **STILL}
    assert_calibrated(lambda epochs: fit("infograph-star", data, epochs=epochs, **settings))


class Normed(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.linear, self.norm = nn.Linear(5, 8), norm

    def forward(self, x, edge_index):
        return self.norm(self.linear(x))


class Frozen(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        if self.training:
            self.mean.copy_(x.detach().mean(0))
        return x - self.mean


@pytest.mark.parametrize("norm", [Frozen(8), nn.BatchNorm1d(8, momentum=0.0)])
def test_frozen_statistics_stay(norm):
    norm.running_var.fill_(9)
    result = train("dgi", encoder=Normed(norm), **STILL)
    np.testing.assert_allclose(result.untrained, result.embeddings, atol=1e-5)


def test_an_encoders_own_statistics_are_fitted_too():
    result = train("dgi", encoder=Normed(Centred()), **STILL)
    np.testing.assert_allclose(result.untrained, result.embeddings, atol=1e-5)


def test_the_control_leaves_the_trained_model_alone():
    plain, controlled = train("infograph"), train("infograph", baseline=True)
    torch.testing.assert_close(controlled.model.state_dict(), plain.model.state_dict())
    assert controlled.model.encoder.layers[0].norm.momentum == 0.1
    assert distance(controlled.untrained, controlled.embeddings) > 0.1
