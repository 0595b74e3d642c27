"""PyG's explainers, wrappers and models over their options, on our layers and on its own.

PyG's own tests check shapes and ranges. These compare values, from one seed.
"""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fastgssl.compat import pyg
from tests.compat.peers import peer

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore")]
EDGES = torch.tensor([[0, 1, 1, 2, 2, 3, 4, 5, 5, 6, 6, 7], [1, 0, 2, 1, 3, 0, 5, 4, 6, 5, 7, 4]])
BATCH = torch.arange(8) // 4
PAIRS = torch.tensor([[0, 1, 2], [3, 6, 5]])


def assert_same_on_both(run):
    """`run(layers, x)` gives the same with our module of layers as with PyG's."""
    results = []
    for layers in (pyg, peer("torch_geometric.nn")):
        torch.manual_seed(0)
        results.append(run(layers, torch.randn(8, 4)))
    assert_close(*results, rtol=1e-4, atol=1e-5)


class Net(nn.Module):
    def __init__(self, layers, level, width, gin=True):
        super().__init__()
        self.first = layers.GCNConv(4, 6)
        self.second = layers.GINConv(nn.Linear(6, width)) if gin else layers.GCNConv(6, width)
        self.level, self.pool = level, layers.global_mean_pool

    def forward(self, x, edge_index, batch=BATCH):
        z = self.second(self.first(x, edge_index).tanh(), edge_index)
        if self.level == "edge":
            return z[PAIRS[0]] * z[PAIRS[1]]
        return self.pool(z, batch) if self.level == "graph" else z


MODES = {"binary_classification": 1, "multiclass_classification": 3, "regression": 1}
CAPTUM = ["Saliency", "InputXGradient", "Deconvolution", "GuidedBackprop", "IntegratedGradients"]


def explained(net, x, method, mode, kind="model", index=None, returns="raw", **masks):
    explain = peer("torch_geometric.explain")
    config = {"mode": mode, "task_level": net.level, "return_type": returns}
    explainer = explain.Explainer(net, method, kind, config, **masks)
    target = None
    if kind == "phenomenon":
        target = explainer.get_target(explainer.get_prediction(x.flip(0), EDGES))
    if isinstance(method, explain.PGExplainer):
        for epoch in range(method.epochs):
            method.train(epoch, net, x, EDGES, target=target, index=index)
    found = explainer(x, EDGES, target=target, index=index)
    masks = {name: found[name] for name in found.available_explanations}
    assert masks
    return explainer, found, [masks, net(x, EDGES)]


@pytest.mark.parametrize("index", [None, 1, torch.arange(2)], ids=["all", "one", "two"])
@pytest.mark.parametrize("kind", ["model", "phenomenon"])
@pytest.mark.parametrize(
    ("nodes", "edges"),
    [("object", "object"), ("attributes", "object"), ("common_attributes", None)],
)
@pytest.mark.parametrize("level", ["node", "edge", "graph"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["GNNExplainer", "GraphMaskExplainer"])
def test_learned_masks(name, mode, level, nodes, edges, kind, index):
    options = {"num_layers": 2, "log": False} if name == "GraphMaskExplainer" else {}

    def run(layers, x):
        net = Net(layers, level, MODES[mode], gin=not options)  # GraphMask reads GCNConv's widths
        method = getattr(peer("torch_geometric.explain"), name)(epochs=2, **options)
        masks = {"node_mask_type": nodes, "edge_mask_type": edges}
        return explained(net, x, method, mode, kind, index, **masks)[2]

    assert_same_on_both(run)


@pytest.mark.parametrize("level", ["node", "graph"])
@pytest.mark.parametrize("mode", MODES)
def test_pg_explainer(mode, level):
    def run(layers, x):
        method, net = (
            peer("torch_geometric.explain").PGExplainer(2),
            Net(layers, level, MODES[mode]),
        )
        return explained(net, x, method, mode, "phenomenon", 1, edge_mask_type="object")[2]

    assert_same_on_both(run)


@pytest.mark.parametrize(
    ("nodes", "edges"), [("attributes", "object"), ("attributes", None), (None, "object")]
)
@pytest.mark.parametrize("level", ["node", "edge", "graph"])
@pytest.mark.parametrize("name", [*CAPTUM, "ShapleyValueSampling"])
def test_captum(name, level, nodes, edges):
    peer("captum")
    options = {"IntegratedGradients": {"n_steps": 3}, "ShapleyValueSampling": {"n_samples": 1}}

    def run(layers, x):
        method = peer("torch_geometric.explain").CaptumExplainer(name, **options.get(name, {}))
        masks = {"node_mask_type": nodes, "edge_mask_type": edges}
        net = Net(layers, level, 3)
        return explained(net, x, method, "multiclass_classification", index=1, **masks)[2]

    assert_same_on_both(run)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_the_metrics_of_an_explanation(level):
    explain = peer("torch_geometric.explain")

    def run(layers, x):
        masks = {"node_mask_type": "attributes", "edge_mask_type": "object"}
        net, method = Net(layers, level, 3), explain.DummyExplainer()
        explainer, found, _ = explained(net, x, method, "multiclass_classification", **masks)
        return [
            explain.metric.fidelity(explainer, found),
            explain.metric.unfaithfulness(explainer, found),
        ]

    assert_same_on_both(run)


def sequential(theirs, layers):
    steps = [
        (layers.GCNConv(-1, 5), "x, edge_index -> x"),
        nn.ReLU(inplace=True),
        (layers.GINConv(nn.Linear(5, 3)), "x, edge_index -> x"),
    ]
    return theirs.Sequential("x, edge_index", steps)


def predefined(name):
    """PyG's model, built from the given layers."""

    def make(theirs, layers):
        class Model(getattr(theirs, name)):
            def init_conv(self, width, out, **options):
                if name == "GCN":
                    return layers.GCNConv(width, out, **options)
                return layers.GINConv(theirs.MLP([width, out, out]), **options)

        return Model(4, 5, num_layers=3, jk="cat", norm="batch_norm")

    return make


WRAPPERS = {
    "Sequential": sequential,
    "GCN": predefined("GCN"),
    "GIN": predefined("GIN"),
    "SAGPooling": lambda theirs, layers: theirs.SAGPooling(4, GNN=layers.GCNConv),
    "ASAPooling": lambda theirs, layers: theirs.ASAPooling(4, GNN=layers.GCNConv),
    "DirGNNConv": lambda theirs, layers: theirs.DirGNNConv(layers.GCNConv(4, 3)),
    "AntiSymmetricConv": lambda theirs, layers: theirs.AntiSymmetricConv(4, layers.GCNConv(4, 4)),
    "GPSConv": lambda theirs, layers: theirs.GPSConv(4, layers.GINConv(nn.Linear(4, 4))),
    "DeepGCNLayer": lambda theirs, layers: theirs.DeepGCNLayer(
        layers.GCNConv(4, 4), nn.LayerNorm(4), ckpt_grad=True
    ),
    "GAE": lambda theirs, layers: theirs.GAE(layers.GCNConv(4, 3, cached=True)),
    "decomposed": lambda _, layers: layers.GCNConv(4, 6, decomposed_layers=2),
    "several aggregations": lambda _, layers: layers.GINConv(
        nn.Identity(), aggr=["sum", "std"], aggr_kwargs={"mode": "mean"}
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_modules_that_hold_a_layer(name):
    def run(layers, x):
        model = WRAPPERS[name](peer("torch_geometric.nn"), layers)
        model.reset_parameters()
        out = model(x.requires_grad_(), EDGES)
        first = out[0] if isinstance(out, tuple) else out
        first.sin().sum().backward()
        gradients = {name: p.grad for name, p in model.named_parameters()}
        return out, x.grad, gradients, copy.deepcopy(model)(x, EDGES)

    assert_same_on_both(run)


@pytest.mark.parametrize("name", ["SAGPooling", "decomposed"])
def test_torchscript(name):
    def run(layers, x):
        model = WRAPPERS[name](peer("torch_geometric.nn"), layers)
        return model(x, EDGES), torch.jit.script(model)(x, EDGES)

    assert_same_on_both(run)


def test_masks_by_edge_type():
    theirs, utils = peer("torch_geometric.nn"), peer("torch_geometric.explain.algorithm.utils")
    edges = {("u", "to", "u"): EDGES, ("u", "to", "v"): EDGES[:, :6]}

    def run(layers, x):
        members = layers.GCNConv(-1, 3), layers.GINConv(nn.Linear(4, 3))
        model, features = theirs.HeteroConv(dict(zip(edges, members, strict=True))), {"u": x}
        features["v"] = x[:4]
        utils.set_hetero_masks(model, {k: torch.randn(e.shape[1]) for k, e in edges.items()}, edges)
        masked = model(features, edges)
        utils.clear_masks(model)
        return masked, model(features, edges)

    assert_same_on_both(run)


def test_total_influence():
    def run(layers, x):
        data = peer("torch_geometric.data").Data(x, EDGES)
        influence = peer("torch_geometric.utils").total_influence
        return influence(Net(layers, "node", 3), data, max_hops=2)

    assert_same_on_both(run)
