"""The layers, pooling and `DeepGraphInfomax` against PyTorch Geometric."""

import copy

import pytest
import torch
from torch import nn

from fastgssl import Graph
from fastgssl.compat import pyg
from tests.compat.peers import peer
from tests.contract.tolerance import assert_matches

N = 20
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse.*:UserWarning")


@pytest.fixture
def theirs():
    return peer("torch_geometric.nn")


@pytest.fixture
def edge_index():
    """Directed, with repeated edges, a single and a repeated self-loop, and an isolated node."""
    sources = torch.randint(N - 1, (60,))
    targets = (sources + torch.randint(1, N - 1, (60,))) % (N - 1)
    extra = torch.tensor([[3, 5, 5, 1, 1], [3, 5, 5, 2, 2]])
    return torch.cat([torch.stack([sources, targets]), extra], dim=1)


def features(*shape):
    return torch.randn(shape or (N, 4), requires_grad=True)


def assert_modules_match(ours, theirs, call, *inputs):
    """Load the peer's checkpoint, then judge `call(module, *inputs)` and every gradient."""
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.uniform_(-0.5, 0.5)
    ours.load_state_dict(theirs.state_dict())
    names, parameters = zip(*ours.named_parameters(), strict=True)

    def through(module):
        def run(*tensors):
            holder = nn.Module()
            holder.inner = copy.deepcopy(module).to(tensors[0].dtype)
            holder.forward = lambda *inputs: call(holder.inner, *inputs)
            state = {f"inner.{name}": t for name, t in zip(names, tensors, strict=False)}
            return torch.func.functional_call(holder, state, tensors[len(names) :])

        return run

    assert_matches(through(ours), through(theirs), *parameters, *inputs)


def forward(module, *inputs):
    return module(*inputs)


def sparse_adjacency(kind, edge_index, weights, shape=(N, N)):
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), weights, shape).coalesce()
    if kind == "SparseTensor":
        return peer("torch_sparse").SparseTensor.from_torch_sparse_coo_tensor(matrix)
    return matrix if kind == "coo" else matrix.to_sparse_csr()


class TestGCNConv:
    @pytest.mark.parametrize("weighted", [False, True])
    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"bias": False, "cached": True},
            {"add_self_loops": False},
            {"normalize": False},
            {"flow": "target_to_source", "node_dim": 0},
            {"aggr": "mean"},
            {"aggr": "softmax"},
            {"normalize": False, "aggr": "mean", "decomposed_layers": 1},
        ],
        ids=str,
    )
    def test_options(self, theirs, edge_index, options, weighted):
        weights = torch.rand(edge_index.shape[1]) + 0.1 if weighted else None
        layers = pyg.GCNConv(4, 3, **options), theirs.GCNConv(4, 3, **options)
        assert_modules_match(*layers, forward, features(), edge_index, weights)

    @pytest.mark.parametrize("improved", [False, True])
    def test_trained_edge_weights(self, theirs, edge_index, improved):
        edge_index = edge_index.unique(dim=1)  # PyG gives a gradient to the loops that it drops
        weights = (torch.rand(edge_index.shape[1]) + 0.1).requires_grad_()
        layers = pyg.GCNConv(4, 3, improved), theirs.GCNConv(4, 3, improved)
        assert_modules_match(*layers, forward, features(), edge_index, weights)

    @pytest.mark.parametrize("normalize", [False, True])
    def test_edge_weights_as_a_column(self, theirs, edge_index, normalize):
        weights = torch.rand(edge_index.shape[1], 1) + 0.1
        layers = (module.GCNConv(4, 3, normalize=normalize) for module in (pyg, theirs))
        assert_modules_match(*layers, forward, features(), edge_index, weights)

    def test_zero_degree_leaves_weight_gradients_finite(self):
        weights = torch.tensor([1.0, 0.0], requires_grad=True)
        layer = pyg.GCNConv(4, 3, add_self_loops=False)
        layer(features(), torch.tensor([[0, 1], [1, 2]]), weights).sum().backward()
        assert weights.grad.isfinite().all()

    def test_improved_without_weights_warns_that_it_does_nothing(self, theirs, edge_index):
        layers = pyg.GCNConv(4, 3, improved=True), theirs.GCNConv(4, 3, improved=True)
        with pytest.warns(UserWarning, match="improved=True"):
            assert_modules_match(*layers, forward, features(), edge_index)

    @pytest.mark.parametrize("options", [{}, {"improved": True}, {"normalize": False}], ids=str)
    @pytest.mark.parametrize("kind", ["coo", "csr", "SparseTensor"])
    def test_sparse_adjacency(self, theirs, edge_index, kind, options):
        def call(layer, x, weights):
            return layer(x, sparse_adjacency(kind, edge_index, weights))

        layers = pyg.GCNConv(4, 3, **options), theirs.GCNConv(4, 3, **options)
        assert_modules_match(*layers, call, features(), torch.rand(edge_index.shape[1]) + 0.1)

    def test_batched_and_sparse_features(self, theirs, edge_index):
        layers = pyg.GCNConv(4, 3), theirs.GCNConv(4, 3)
        assert_modules_match(*layers, forward, features(2, N, 4), edge_index)
        call = lambda layer, x: layer(x.to_sparse_csr(), edge_index)  # noqa: E731
        assert_modules_match(*layers, call, torch.randn(N, 4).relu())

    def test_pygs_edge_index_class(self, edge_index):
        layer, x = pyg.GCNConv(4, 3), features()
        wrapped = peer("torch_geometric").EdgeIndex(edge_index)
        assert torch.equal(layer(x, wrapped), layer(x, edge_index))

    @pytest.mark.parametrize("width", [4, -1])
    def test_the_same_seed_gives_pygs_weights(self, theirs, edge_index, width):
        outputs, x = [], features()
        for module in (pyg, theirs):
            torch.manual_seed(1)
            layers = [module.GCNConv(width, 3), module.GCNConv(3, 2)]
            outputs.append(layers[1](layers[0](x, edge_index), edge_index))
            layers[0].reset_parameters()
            outputs.append(layers[0].lin.weight)
        torch.testing.assert_close(outputs[:2], outputs[2:])

    def test_a_lazy_layer_loads_a_checkpoint(self, theirs, edge_index):
        layer, trained, x = pyg.GCNConv(-1, 3), theirs.GCNConv(4, 3), features()
        layer.load_state_dict(trained.state_dict())
        torch.testing.assert_close(layer(x, edge_index), trained(x, edge_index))

    def test_cached_keeps_the_first_graph_until_reset(self, edge_index):
        layer, x, other = pyg.GCNConv(4, 3, cached=True), features(), edge_index[:, :9]
        with torch.inference_mode():
            first = layer(x, edge_index)
        with pytest.warns(UserWarning, match="edge_index is ignored.*cached=True"):
            assert torch.equal(layer(x, other), first)
        layer(x, edge_index.clone()).sum().backward()
        with pytest.raises(ValueError, match=r"x has 7 nodes.*cached=True.*of 20 nodes"):
            layer(x[:7], edge_index[:, :0])
        with pytest.raises(ValueError, match=r"on meta.*cached=True.*on cpu"):
            layer(x.to("meta"), edge_index.to("meta"))
        layer.reset_parameters()
        fresh = pyg.GCNConv(4, 3)
        fresh.load_state_dict(layer.state_dict())
        assert torch.equal(layer(x, other), fresh(x, other))

    @pytest.mark.parametrize("kind", ["edges", "coo"])
    def test_clearing_pygs_attribute_forgets_the_graph(self, edge_index, kind):
        layer, x, other = pyg.GCNConv(4, 3, cached=True), features(), edge_index[:, :9]
        fresh = copy.deepcopy(layer)
        if kind == "coo":
            edge_index = sparse_adjacency(kind, edge_index, torch.ones(edge_index.shape[1]))
        layer(x, edge_index)
        layer._cached_edge_index = None
        assert torch.equal(layer(x, other), fresh(x, other))

    @pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
    def test_the_cache_is_pygs_and_can_be_set(self, theirs, edge_index, flow):
        ours, their = (m.GCNConv(4, 3, cached=True, flow=flow) for m in (pyg, theirs))
        ours.load_state_dict(their.state_dict())
        x, weights = features(), torch.rand(edge_index.shape[1])
        ours(x, edge_index, weights), their(x, edge_index, weights)
        torch.testing.assert_close(ours._cached_edge_index, their._cached_edge_index)
        ours._cached_edge_index = their._cached_edge_index = edge_index, weights
        torch.testing.assert_close(ours(x, edge_index), their(x, edge_index))

    @pytest.mark.parametrize("part", [0, 1])
    def test_an_edit_of_the_cache_takes_effect(self, theirs, edge_index, part):
        ours, their = (m.GCNConv(4, 3, cached=True) for m in (pyg, theirs))
        ours.load_state_dict(their.state_dict())
        x = features()
        for layer in (ours, their):
            layer(x, edge_index)
            layer._cached_edge_index[part][..., :5] = 0
        torch.testing.assert_close(ours(x, edge_index), their(x, edge_index))

    def test_clearing_the_cache_of_a_sparse_tensor(self, edge_index):
        first, second = (
            sparse_adjacency("SparseTensor", edges, torch.ones(edges.shape[1]))
            for edges in (edge_index, edge_index[:, :9])
        )
        layer, x = pyg.GCNConv(4, 3, cached=True), features()
        fresh, before = copy.deepcopy(layer), layer(x, first)
        assert torch.equal(layer(x, second), before)
        torch.testing.assert_close(layer._cached_adj_t @ layer.lin(x), before)
        layer._cached_adj_t = None
        assert torch.equal(layer(x, second), fresh(x, second))

    def test_a_negative_degree_is_named(self):
        weights = torch.tensor([-3.0, 1.0])
        with pytest.raises(ValueError, match="node 1 has the negative degree -2"):
            pyg.GCNConv(4, 3)(features(2, 4), torch.tensor([[0, 1], [1, 0]]), weights)

    def test_refusals(self, edge_index):
        with pytest.raises(ValueError, match="flow"):
            pyg.GCNConv(4, 3, flow="both")
        with pytest.raises(ValueError, match="adding self-loops"):
            pyg.GCNConv(4, 3, add_self_loops=True, normalize=False)
        with pytest.raises(ValueError, match="bipartite"):
            pyg.GCNConv(4, 3)((features(), features()), edge_index)
        with pytest.raises(ValueError, match="edge_weight"):
            pyg.GCNConv(4, 3)(features(), torch.eye(N).to_sparse(), torch.ones(N))
        with pytest.raises(ValueError, match="edge_weight"):
            pyg.GCNConv(4, 3)(features(), edge_index, torch.ones(3))
        with pytest.raises(ValueError, match="flow"):
            pyg.GCNConv(4, 3, flow="target_to_source")(features(), torch.eye(N).to_sparse())
        for bad in (-1, N):
            with pytest.raises(ValueError, match=f"edge_index.*got {bad}"):
                pyg.GCNConv(4, 3)(features(), torch.tensor([[bad], [bad]]), torch.ones(1))


class TestGINConv:
    @staticmethod
    def layers(theirs, **options):
        return [
            m.GINConv(nn.Sequential(nn.Linear(4, 3), nn.Tanh()), **options) for m in (pyg, theirs)
        ]

    @pytest.mark.parametrize(
        "options",
        [{}, {"eps": 0.3}, {"train_eps": True}, {"aggr": "mean"}, {"flow": "target_to_source"}],
        ids=str,
    )
    def test_options(self, theirs, edge_index, options):
        assert_modules_match(*self.layers(theirs, **options), forward, features(), edge_index)

    def test_max(self, theirs, edge_index):
        layers = self.layers(theirs, aggr="max")
        assert_modules_match(*layers, forward, features(), edge_index.unique(dim=1))

    def test_bipartite(self, theirs, edge_index):
        def call(layer, a, b):
            return layer((a, b), edge_index)

        inputs = features(N, 4), features(N + 3, 4)
        assert_modules_match(*self.layers(theirs), call, *inputs)
        backwards = self.layers(theirs, flow="target_to_source")
        assert_modules_match(*backwards, call, features(), features())

    def test_targets_without_features(self, theirs, edge_index):
        call = lambda layer, x: layer((x, None), edge_index, size=(N, N + 3))  # noqa: E731
        assert_modules_match(*self.layers(theirs), call, features())
        with pytest.raises(ValueError, match="size"):
            self.layers(theirs)[0](features(), edge_index, size=(N, N + 3))

    @pytest.mark.parametrize("kind", ["csr", "SparseTensor"])
    def test_sparse_adjacency(self, theirs, edge_index, kind):
        def call(layer, x, weights):
            return layer(x, sparse_adjacency(kind, edge_index, weights))

        weights = torch.rand(edge_index.shape[1])
        assert_modules_match(*self.layers(theirs), call, features(), weights)


@pytest.mark.parametrize("hooked", [False, True])
def test_the_layers_take_a_graph(edge_index, hooked):
    x, weights = features(), torch.rand(edge_index.shape[1])
    graph = Graph.from_edge_index(edge_index, weights, num_nodes=N)
    gcn, gin = pyg.GCNConv(4, 3, improved=True), pyg.GINConv(nn.Linear(4, 3))
    expected = gcn(x, edge_index, weights), gin(x, edge_index)
    if hooked:
        for layer in (gcn, gin):
            layer.register_message_forward_hook(lambda *_: None)
    torch.testing.assert_close((gcn(x, graph), gin(x, graph.with_weights(None))), expected)
    with pytest.raises(ValueError, match="takes no edge weights"):
        gin(x, graph)


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
@pytest.mark.parametrize("shape", [(N,), (N, 4), (2, N, 4), (3000, 64)])
@pytest.mark.parametrize(("batched", "size"), [(False, None), (True, None), (True, 7)])
def test_pooling(theirs, name, shape, batched, size):
    batch = torch.randint(4, (shape[-2:][0],)) if batched else None
    assert_matches(getattr(pyg, name), getattr(theirs, name), features(*shape), batch, size)


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
def test_pooling_of_integers(theirs, name):
    x, batch = torch.randint(9, (N, 4)), torch.randint(4, (N,))
    torch.testing.assert_close(getattr(pyg, name)(x, batch), getattr(theirs, name)(x, batch))


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
def test_gin_on_integer_features(theirs, edge_index, aggr):
    x = torch.randint(9, (N, 4))
    layers = (module.GINConv(nn.Identity(), 0.5, aggr=aggr) for module in (pyg, theirs))
    torch.testing.assert_close(*(layer(x, edge_index) for layer in layers))


def test_pooling_names_a_bad_batch():
    with pytest.raises(ValueError, match=r"batch must hold indices in \[0, 2\), got 2"):
        pyg.global_add_pool(torch.ones(3, 2), torch.arange(3), 2)


class TestKnnGraph:
    """PyG's own needs a compiled package that PyPI lacks, so this follows its documentation."""

    @pytest.mark.parametrize("k", [1, 3, 9])
    @pytest.mark.parametrize("loop", [False, True])
    @pytest.mark.parametrize("cosine", [False, True])
    def test_neighbours(self, k, loop, cosine):
        x, batch = torch.randn(N, 3), torch.arange(N) // 8
        points = nn.functional.normalize(x) if cosine else x
        expected = []
        for centre in range(N):
            others = [j for j in range(N) if batch[j] == batch[centre] and (loop or j != centre)]
            others.sort(key=lambda j: (points[j] - points[centre]).norm().item())
            expected += [[j, centre] for j in others[:k]]
        edges = pyg.knn_graph(x, k, batch, loop, cosine=cosine, num_workers=2, batch_size=3)
        assert edges.T.tolist() == expected
        flipped = pyg.knn_graph(x, k, batch, loop, "target_to_source", cosine)
        assert torch.equal(flipped, edges.flip(0))

    def test_points_on_a_line(self):
        assert pyg.knn_graph(torch.tensor([0.0, 1.0, 5.0]), 1).tolist() == [[1, 0, 1], [0, 1, 2]]

    def test_bad_arguments(self):
        with pytest.raises(ValueError, match="flow"):
            pyg.knn_graph(torch.ones(3, 2), 1, flow="both")
        with pytest.raises(ValueError, match="batch"):
            pyg.knn_graph(torch.ones(3, 2), 1, torch.arange(3), batch_size=2)
        with pytest.raises(ValueError, match="k "):
            pyg.knn_graph(torch.ones(3, 2), 0, loop=True)


class TestDeepGraphInfomax:
    @staticmethod
    def model(module, summary=lambda z, *_, **__: z.mean(0).sigmoid(), kept=N):
        def corruption(x, edge_index):
            return x.flip(0)[:kept], edge_index[:, (edge_index < kept).all(0)]

        return module.DeepGraphInfomax(3, module.GCNConv(4, 3), summary, corruption)

    @pytest.mark.parametrize("kept", [N, 12])
    @pytest.mark.parametrize("shape", [(3,), (1, 3), (2, 3)])
    def test_loss(self, theirs, edge_index, shape, kept):
        def summary(z, *_, **__):
            return z.reshape(-1, *shape).mean(0).sigmoid()

        def call(model, x):
            return model.loss(*model(x, edge_index=edge_index))

        models = [self.model(module, summary, kept) for module in (pyg, theirs)]
        assert_modules_match(*models, call, features())

    def test_the_same_seed_gives_pygs_scores_and_accuracy(self, theirs, edge_index):
        results, x, labels = [], features(), torch.arange(N) % 2
        for module in (pyg, theirs):
            torch.manual_seed(1)
            model = self.model(module)
            z, _, summary = model(x, edge_index)
            scores = [model.discriminate(z, summary, sigmoid) for sigmoid in (True, False)]
            results.append([*scores, model.test(z, labels, z, labels, max_iter=50)])
        torch.testing.assert_close(*results)

    def test_a_saturated_negative_keeps_its_gradient(self):
        model = self.model(pyg)
        nn.init.eye_(model.weight)
        negative = torch.tensor([[17.0, 0, 0]], requires_grad=True)
        loss = model.loss(-negative.detach() * 0, negative, torch.tensor([1.0, 0, 0]))
        assert loss.item() == pytest.approx(17.6931, abs=1e-4)
        assert torch.autograd.grad(loss, negative)[0][0, 0] == pytest.approx(1)

    def test_a_subclass_may_bring_its_own_discriminator(self, edge_index):
        class Indifferent(pyg.DeepGraphInfomax):
            def discriminate(self, z, summary, sigmoid=True):
                return torch.full((len(z),), 0.5 if sigmoid else 0.0)

        model = Indifferent(4, nn.Identity(), None, None)
        assert model.loss(features(), features(), torch.ones(4)) == pytest.approx(1.386294)
