"""`fit` gives InfoGraph the log readout, while the constructor keeps the paper's sum."""

import numpy as np
import pytest
import torch

import fastgssl
from fastgssl.train import embed, fit
from tests.train.graphs import graph_set, train


def sums_of(model, data):
    with torch.no_grad():
        patches = model.encoder(model.scaling(data.x), data.edge_index)
    return torch.zeros(data.num_graphs, patches.shape[1]).index_add(0, data.batch, patches).numpy()


class Maxima(fastgssl.InfoGraph):
    def __init__(self, in_channels, **options):
        super().__init__(in_channels, readout="max", **options)


def test_fit_embeds_a_graph_as_asinh_of_its_sum(tmp_path):
    data = graph_set((3, 0, 5, 2, 7))
    result = train("infograph", data, out=tmp_path)
    np.testing.assert_allclose(
        result.embeddings, np.arcsinh(sums_of(result.model, data)), atol=1e-5
    )
    np.testing.assert_allclose(embed(tmp_path, data), result.embeddings, atol=1e-5)


@pytest.mark.parametrize("is_built", [False, True])
def test_a_run_with_sums_loads_with_sums(is_built, tmp_path):
    data = graph_set()
    method, settings = (
        (fastgssl.InfoGraph(5), {}) if is_built else ("infograph", {"readout": "sum"})
    )
    result = fit(method, data, epochs=1, out=tmp_path, pictures=False, **settings)
    assert result.settings["readout"] == "sum"
    np.testing.assert_allclose(embed(tmp_path, data), sums_of(result.model, data), atol=1e-4)


def test_a_subclass_keeps_its_own_readout():
    assert fit(Maxima, graph_set(), epochs=1).model.readout == "max"


@pytest.mark.parametrize("width", [16, 128])
def test_the_loss_starts_near_chance_whatever_the_sizes(width):
    data = graph_set((3, 500, 40, 200))
    first = fit("infograph", data, epochs=1, hidden_channels=width).losses[0]
    assert first == pytest.approx(2 * np.log(2), rel=0.25)
