"""Data that is already in memory."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

from fastgssl.data import DataError, Dataset, read_dataset
from fastgssl.train import embed, fit
from tests.data.views import both_ways, edges, features, labels

RING = nx.cycle_graph(5)


@pytest.mark.parametrize("convert", [nx.Graph, nx.to_pandas_edgelist, nx.to_scipy_sparse_array])
def test_fit_and_embed_take_what_read_dataset_does(convert):
    data = convert(RING)
    assert edges(read_dataset(data)) == both_ways("01", "12", "23", "34", "40")
    result = fit("dgi", data, epochs=1, hidden_channels=4)
    assert result.embeddings.shape == (5, 4)
    np.testing.assert_array_equal(embed(result.model, data), result.embeddings)


@pytest.mark.parametrize("convert", [np.array, torch.tensor, sp.coo_array, pd.DataFrame])
def test_features_and_labels_may_be_in_memory(convert):
    x, y = np.arange(10.0).reshape(5, 2) + 0.5, ["a", "b", None, "a", "b"]
    y = pd.Series(y) if convert is pd.DataFrame else y
    dataset = read_dataset(nx.to_pandas_edgelist(RING), features=convert(x), labels=y)
    assert features(dataset) == {str(node): x[node].tolist() for node in RING}
    assert labels(dataset) == {"0": "a", "1": "b", "3": "a", "4": "b"}


def test_a_frame_keeps_its_ids_and_names_a_row_at_fault():
    frame = pd.DataFrame({"u": [1, 2, None], "v": [2, 2**53 + 1, 1]})
    assert read_dataset(frame.dropna()).ids == ["1", "2", str(2**53 + 1)]
    with pytest.raises(DataError, match="row 3: an edge needs two ids"):
        read_dataset(frame)
    with pytest.raises(DataError, match="looks like an adjacency matrix"):
        read_dataset(nx.to_pandas_adjacency(RING))


def test_a_dataset_with_a_node_table_can_be_pickled(write):
    table = write("x.csv", "id,kind\n0,a\n1,a\n2,b\n3,b\n4,a\n")
    dataset = read_dataset(RING, features=table)
    assert torch.equal(pickle.loads(pickle.dumps(dataset)).x, dataset.x)


def test_a_batch_counts_its_own_graphs():
    graph = {"x": torch.randn(6, 2), "edge_index": torch.tensor([[0, 2, 4], [1, 3, 5]])}
    dataset = Dataset(**graph, batch=torch.tensor([0, 0, 1, 1, 2, 2]))
    assert len(fit("infograph", dataset, epochs=1, hidden_channels=4).embeddings) == 3
    with pytest.raises(DataError, match="batch names graph 2, but the graphs run from 0 to 1"):
        Dataset(**graph, batch=dataset.batch, num_graphs=2)
    with pytest.raises(DataError, match="each of the 6 nodes"):
        Dataset(**graph, batch=torch.arange(3))
