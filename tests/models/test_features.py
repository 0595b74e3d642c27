"""Scaling and augmentation, dense and sparse."""

import pytest
import torch

from fastgssl import Graph
from fastgssl.nn import augment
from fastgssl.nn.features import FeatureScaling, choose_scaling, compact, densify
from fastgssl.nn.layers import GCNLayer, GINLayer, SAGELayer
from tests.models.graphs import FEATURES, NODES, edges, features

LAYOUTS = [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("none", [[3, 0, -4], [0, 0, 0]]),
        ("l1", [[3 / 7, 0, -4 / 7], [0, 0, 0]]),
        ("l2", [[0.6, 0, -0.8], [0, 0, 0]]),
        ("centred", [[0.6, 0, -0.8], [-0.6, 0, 0.8]]),
        ("unit", [[3**-0.5, 0, -(3**-0.5)], [-(3**-0.5), 0, 3**-0.5]]),
        ("standard", [[1, 0, -1], [-1, 0, 1]]),
    ],
)
def test_scaling(kind, expected, layout):
    x, scaling = layout(torch.tensor([[3.0, 0, -4], [0, 0, 0]])), FeatureScaling(3, kind)
    scaling.fit(x)
    torch.testing.assert_close(densify(scaling(x)), torch.tensor(expected).float())


def test_the_scaling_and_the_layout_follow_the_kind_of_features():
    words = (torch.rand(50, 200) < 0.03) * torch.randint(1, 5, (50, 200)).float()
    assert choose_scaling(words, "l1") == choose_scaling(words.to_sparse_csr(), "l1") == "l1"
    assert choose_scaling(torch.randn(50, 4), "l1") == "standard"
    assert choose_scaling(torch.ones(50, 1), "l1") == "none"
    assert choose_scaling(words, "l1", may_centre=True) == "l1"
    for shared in (torch.rand(50, 200).lt(0.35).float(), words.index_fill(1, torch.tensor(0), 9)):
        assert choose_scaling(shared, "l1", may_centre=True) == "centred"
        assert choose_scaling(shared, "none") == "none"
    assert compact(words).layout == torch.sparse_csr
    assert compact(torch.randn(50, 200).to_sparse_csr()).layout == torch.strided


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("p", [0.0, 0.3, 0.9])
def test_dropout_keeps_the_layout_and_the_mean(layout, p):
    x = layout(torch.ones(301, 99))
    result = augment.dropout(x, p)
    assert isinstance(result, Graph) == (x.layout == torch.sparse_csr)
    kept = densify(result) != 0
    torch.testing.assert_close(densify(result), kept / (1 - p), rtol=1e-4, atol=0)
    for lane in range(4):
        assert kept.flatten()[lane::4].float().mean() == pytest.approx(1 - p, abs=0.025)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_masking_zeroes_whole_columns(layout):
    x = layout(torch.ones(3, 2000))
    result = augment.mask_features(x, 0.3)
    assert isinstance(result, Graph) == (x.layout == torch.sparse_csr)
    sums = densify(result).sum(0)
    assert sums.unique().tolist() == [0, 3]
    assert (sums == 0).float().mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("kind", [GCNLayer, GINLayer, SAGELayer])
def test_a_layer_on_fewer_targets_gives_the_first_rows(kind):
    layer, edge_index = kind(FEATURES, 5).eval(), edges()
    whole = Graph.from_edge_index(edge_index, num_nodes=NODES)
    block = Graph.from_edge_index(edge_index[:, edge_index[1] < 3], num_nodes=(NODES, 3))
    torch.testing.assert_close(layer(features(), block), layer(features(), whole)[:3])
