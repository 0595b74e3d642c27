"""A drop-in that meets the same edges again reuses their `Graph`, and only then."""

import gc
import weakref

import pytest
import torch
from torch.autograd import forward_ad

from fastgssl import Graph, models, use_backend
from fastgssl.compat import pyg, torch_scatter, torch_sparse
from fastgssl.nn import _reuse

LAYERS = {
    "gcn": lambda: pyg.GCNConv(3, 3),
    "gin": lambda: pyg.GINConv(torch.nn.Linear(3, 3)),
    "model": lambda: models.GCN(3, 3),
    "spmm": lambda: lambda x, index: torch_sparse.spmm(index, torch.ones(index.shape[1]), 9, 9, x),
}


LAYOUTS = {
    "contiguous": lambda edges: edges,
    "pairs": lambda edges: edges.T.contiguous().T,
    "with gaps": lambda edges: edges.int().repeat(1, 2)[:, ::2],
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]()


@pytest.fixture
def builds(monkeypatch):
    """A weak reference to each `Graph` that is built from edges."""
    built, build = [], Graph.from_edge_index

    def record(*args, **kwargs):
        graph = build(*args, **kwargs)
        built.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(Graph, "from_edge_index", record)
    return built


def inputs():
    return torch.randn(9, 3, requires_grad=True), torch.randint(8, (2, 30))


def test_the_same_edges_are_sorted_once(layer, builds):
    x, edge_index = inputs()
    for _ in range(3):
        layer(layer(x, edge_index), edge_index).sum().backward()
    assert len(builds) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda edges: edges.add_(1),
        lambda edges: edges[0, :9].fill_(8),
        lambda edges: setattr(edges, "data", edges + 1),
        lambda edges: setattr(edges, "data", edges[:, :9]),
        lambda edges: edges.data.copy_(edges.flip(0)),
        lambda edges: edges.numpy().__setitem__((1, -1), 8),
    ],
    ids=["in place", "through a view", "new data", "shorter data", "through data", "numpy"],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_change_is_noticed(layer, change, layout):
    x, edge_index = inputs()
    edge_index = LAYOUTS[layout](edge_index)
    before = layer(x, edge_index)
    change(edge_index)
    assert not torch.equal(layer(x, edge_index), before)
    assert torch.equal(layer(x, edge_index), layer(x, edge_index.clone()))


def test_a_change_to_an_inference_tensor_is_noticed(layer):
    with torch.inference_mode():
        x, edge_index = inputs()
        layer(x, edge_index)
        edge_index.add_(1)
        assert torch.equal(layer(x, edge_index), layer(x, edge_index.clone()))


def test_what_inference_built_serves_training(layer, builds):
    x, edge_index = inputs()
    with torch.inference_mode():
        layer(x, edge_index)
    (gradient,) = torch.autograd.grad(layer(x, edge_index).sum(), x)
    assert len(builds) == 1
    assert torch.equal(gradient, torch.autograd.grad(layer(x, edge_index.clone()).sum(), x)[0])


def test_a_graph_goes_when_its_edges_do(layer, builds):
    x, edge_index = inputs()
    layer(x, edge_index)
    assert builds[0]() is not None
    del edge_index
    gc.collect(0)
    assert builds[0]() is None


def test_a_dataset_of_graphs_does_not_fill_memory(layer, builds):
    dataset = [inputs() for _ in range(2 * _reuse._CAPACITY)]
    for x, edge_index in dataset:
        layer(x, edge_index)
    assert sum(graph() is not None for graph in builds) <= _reuse._CAPACITY


@pytest.mark.parametrize("trained", [False, True])
def test_changed_weights_keep_the_sorted_edges(builds, trained):
    (x, edge_index), layer = inputs(), pyg.GCNConv(3, 3)
    weights = torch.rand(30, requires_grad=trained)
    with torch.no_grad():
        before = layer(x, edge_index, weights)
        weights.data.mul_(3)
    after = layer(x, edge_index, weights)
    assert not torch.equal(after, before)
    assert torch.equal(after, layer(x, edge_index, weights.clone()))
    assert len(builds) == 1
    if trained:
        assert torch.autograd.grad(after.sum(), weights)[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_notices_changed_weights(dtype):
    (x, edge_index), model, weights = inputs(), models.GCN(3, 3), torch.ones(30, dtype=dtype)
    before = model(x, edge_index, weights)
    weights.data[-1] = 9
    assert not torch.equal(model(x, edge_index, weights), before)
    assert torch.equal(model(x, edge_index, weights), model(x, edge_index, weights.clone()))


def test_a_change_is_noticed_off_the_cpu(layer, builds, monkeypatch):
    x, edge_index = inputs()
    expected = layer(x, edge_index.flip(0))
    with monkeypatch.context() as patch, use_backend("torch"):
        patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        layer(layer(x, edge_index), edge_index)
        assert len(builds) == 2
        edge_index.data.copy_(edge_index.flip(0))
        torch.testing.assert_close(layer(x, edge_index), expected)


def test_comparing_leaves_a_tensor_resizable(layer):
    x, edge_index = inputs()
    layer(x, edge_index)
    assert edge_index.resize_(2, 999).shape == (2, 999)


def test_weights_keep_their_tangent():
    (x, edge_index), weights = inputs(), torch.rand(30)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(weights, weights)
        for _ in range(2):
            value, tangent = forward_ad.unpack_dual(torch_sparse.spmm(edge_index, dual, 9, 9, x))
            torch.testing.assert_close(tangent, value)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_does_not_freeze_the_graph_of_an_earlier_call():
    (x, edge_index), layer = inputs(), pyg.GINConv(torch.nn.Identity())
    layer(x, edge_index)
    traced = torch.jit.trace(layer, (x.detach(), edge_index), check_trace=False)
    other = edge_index.flip(0)
    torch.testing.assert_close(traced(x.detach(), other), layer(x, other))


def test_more_nodes_on_the_same_edges():
    layer, edge_index = pyg.GCNConv(3, 3), inputs()[1]
    assert [len(layer(torch.ones(n, 3), edge_index)) for n in (9, 12)] == [9, 12]


@pytest.mark.filterwarnings("ignore:.*[Ss]parse.*:UserWarning")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("inference", [False, True])
def test_a_torch_sparse_matrix_is_reused_until_it_changes(builds, layout, inference):
    matrix, x = torch.eye(4).to_sparse(layout=layout), torch.randn(4, 2)
    values = matrix.values().numpy()
    with torch.inference_mode(inference):
        for _ in range(2):
            assert torch.equal(torch_sparse.matmul(matrix, x), x)
        assert len(builds) == 1
        values *= 2
        assert torch.equal(torch_sparse.matmul(matrix, x), 2 * x)
        assert torch.equal(torch_sparse.matmul(matrix.clone(), x), 2 * x)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse.*:UserWarning")
@pytest.mark.parametrize("scaling", ["none", "l1"])
def test_a_model_notices_changed_sparse_features(scaling):
    model, edge_index = models.DGI(9, 4, scaling=scaling), inputs()[1]
    x = torch.eye(9).to_sparse_csr()
    model.embed(x, edge_index)
    x.col_indices().numpy()[0] = 5
    torch.testing.assert_close(model.embed(x, edge_index), model.embed(x.to_dense(), edge_index))


def test_a_changed_indptr_is_noticed():
    indptr = torch.tensor([0, 1, 4])
    assert torch_scatter.segment_csr(torch.ones(5), indptr).tolist() == [1, 3]
    indptr.numpy()[1] = 2
    assert torch_scatter.segment_csr(torch.ones(5), indptr).tolist() == [2, 2]
