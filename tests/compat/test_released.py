"""Layers and a graph that version 0.1.0 pickled whole, after a call, with what they gave."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import fastgssl
from fastgssl.compat import pyg


@pytest.fixture
def saved():
    return torch.load(Path(__file__).with_name("layers-0.1.0.pt"), weights_only=False)


@pytest.mark.parametrize("name", ["plain", "lazy", "cached", "cached backwards", "gin"])
def test_a_layer_computes_as_before(saved, name):
    layer, x, edges = saved["layers"][name], saved["x"], saved["edge_index"]
    edges = edges[:, :2] if "cached" in name else edges  # it must remember the others
    assert isinstance(layer, pyg.GINConv if name == "gin" else pyg.GCNConv)
    assert_close(layer(x, edges), saved["outputs"][name])
    if hasattr(layer, "register_message_forward_hook"):  # PyG's own code, on the same state
        layer.register_message_forward_hook(lambda *_: None)
        assert_close(layer(x, edges), saved["outputs"][name])


def test_a_graph_computes_as_before(saved):
    result = fastgssl.spmm(saved["graph"].gcn_normalized(), saved["x"])
    assert_close(result, saved["outputs"]["graph"])
