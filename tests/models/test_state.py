"""Models can be copied, saved and replayed, and `embed` changes nothing."""

import copy
import dataclasses
import itertools
import pickle

import pytest
import torch
from torch.optim.swa_utils import AveragedModel
from torch.utils.checkpoint import checkpoint

from fastgssl import Graph
from tests.models.graphs import (
    BATCH,
    NODE_MODELS,
    NODES,
    SMALL,
    WIDTH,
    arguments,
    build,
    edges,
    embedding_of,
    features,
    loss_of,
)

STATEFUL = {"MLGCL": {"metric": "gaussian"}, "SEED": {"embedding": "fourier"}}


def train(model, steps, seed):
    torch.manual_seed(seed)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-3), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss_of(model, features().to_sparse_csr()))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach()


def through_state_dict(model):
    name = type(model).__name__
    fresh = build(name, **STATEFUL.get(name, {}))
    fresh.load_state_dict(model.state_dict())
    return fresh


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


def assert_same_state(model, state):
    torch.testing.assert_close(dict(model.state_dict()), dict(state), rtol=0, atol=0)


@pytest.mark.parametrize("restore", [copy.deepcopy, through_pickle, through_state_dict])
@pytest.mark.parametrize("name", SMALL)
def test_a_restored_model_continues_with_the_same_bits(name, restore):
    model = build(name, **STATEFUL.get(name, {}))
    train(model, 2, seed=1)
    restored = restore(model)
    assert torch.equal(train(restored, 4, seed=2), train(model, 4, seed=2))
    assert_same_state(restored, model.state_dict())


@pytest.mark.parametrize("name", SMALL)
def test_eval_mode_leaves_no_trace_and_embed_is_repeatable(name):
    model = build(name, **STATEFUL.get(name, {}))
    train(model, 4, seed=1)
    state, random_state = copy.deepcopy(model.eval().state_dict()), torch.get_rng_state()
    embedding = embedding_of(model)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert embedding.shape == (NODES if name in NODE_MODELS else 4, model.out_channels)
    assert torch.autograd.grad(embedding.sum(), next(model.encoder.parameters()))[0].any()
    with torch.inference_mode():
        assert loss_of(model).isfinite()
        assert torch.equal(embedding_of(model), embedding)
    assert_same_state(model, state)
    assert train(model.train(), 1, seed=1).isfinite()


def test_embed_follows_the_mode_and_leaves_the_banks():
    model = build("CGNN", num_nodes=NODES, dropout=0.5)
    state = copy.deepcopy(model.state_dict())
    assert not torch.equal(embedding_of(model), embedding_of(model))
    assert_same_state(model, state)


@pytest.mark.parametrize("name", NODE_MODELS)
def test_views_replay_and_rows_select(name):
    model, rows = build(name), torch.tensor([7, 2, 11])
    torch.manual_seed(1)
    batch = model._node_batch(*arguments(name), None, {})
    whole = model.views(batch)
    torch.manual_seed(1)
    part = model.views(dataclasses.replace(batch, rows=rows))
    for all_rows, some_rows in zip(whole[:2], part[:2], strict=True):
        torch.testing.assert_close(some_rows, all_rows[rows])


def test_cgnn_updates_the_bank_rows_of_its_ids_and_embeds_other_graphs():
    model = build("CGNN", num_nodes=40)
    before = model.banks[0].rows.clone()
    loss_of(model, ids=torch.tensor([31, 4, 20]))
    assert (model.banks[0].rows != before).any(1).nonzero()[:, 0].tolist() == [4, 20, 31]
    assert embedding_of(model).shape == (NODES, WIDTH)


def test_cgnn_says_when_the_negatives_are_most_of_the_graph():
    with pytest.warns(UserWarning, match="16 negatives from only 18 nodes"):
        loss_of(build("CGNN", num_negatives=16))


def test_mlgcl_rebuilds_its_view_when_due_and_for_other_edges():
    model, views = build("MLGCL", rebuild_every=3), []
    for graph in [edges()] * 4 + [edges()[:, 2:]]:
        loss_of(model, graph=graph)
        views.append(model.knn.real_edges)
    assert [a is b for a, b in itertools.pairwise(views)] == [True, True, False, False]


@pytest.mark.parametrize("name", SMALL)
def test_changed_inputs_are_noticed(name):
    model, x, graph = build(name, scaling="l1").eval(), features().to_sparse_csr(), edges()
    embedding_of(model, x, graph)
    x.values()[::2] *= 3
    graph[0, 0] = graph[1, 0]
    fresh = Graph.from_edge_index(graph, num_nodes=NODES)
    torch.testing.assert_close(
        embedding_of(model, x, graph), embedding_of(model, x.to_dense(), fresh)
    )


@pytest.mark.parametrize("name", SMALL)
def test_autocast_gives_a_float32_loss_near_the_exact_one(name):
    model = build(name, **({"num_layers": 1} if "InfoGraph" in name else {}))
    torch.manual_seed(1)
    exact = loss_of(copy.deepcopy(model))
    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(model)
    loss.backward()
    torch.testing.assert_close(loss, exact, rtol=0.05, atol=0)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("name", ["InfoGraph", "SEED"])
def test_graphs_without_nodes_embed_as_zeros(name):
    model, (x, graph, batch) = build(name).eval(), arguments(name)
    spread = model.embed(x, graph, 2 * batch, 9)
    torch.testing.assert_close(spread[:8:2], embedding_of(model))
    assert not spread[[1, 3, 5, 7, 8]].any()
    assert model(x, graph, 2 * batch, 9).isfinite()


@pytest.mark.parametrize("name", ["InfoGraph", "DGI"])
def test_batch_need_not_be_sorted(name):
    model, order = build(name), torch.randperm(NODES)
    shuffled = model(features()[order], order.argsort()[edges()], batch=BATCH[order])
    torch.testing.assert_close(shuffled, model(features(), edges(), batch=BATCH))


def test_infograph_star_takes_a_batch_without_labels():
    model = build("InfoGraphStar")
    loss_of(model, y=torch.full((4,), -1)).backward()
    assert not model.predictor[0].weight.grad.any()
    assert model.predict(*arguments("InfoGraphStar")).shape == (4, 3)


def _reversed(x, graph):
    return x, graph.flip(0)


def _other_ends(x, graph):
    """Two edges exchange their targets, which changes no degree."""
    graph = graph.clone()
    graph[1, [0, 5]] = graph[1, [5, 0]]
    return x, graph


def _other_rows(x, graph):
    return x.roll(1, 0), graph


@pytest.mark.parametrize("change", [_reversed, _other_ends, _other_rows])
@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
def test_mlgcl_never_takes_the_view_of_other_data(change, layout):
    model, x = build("MLGCL", metric="gaussian"), torch.eye(7)[torch.arange(NODES) % 7]
    fresh, (other_x, other_graph) = copy.deepcopy(model), change(x, edges())
    loss_of(model, layout(x))
    stale = model.knn.real_weights
    for each in (model, fresh):
        loss_of(each, layout(other_x), other_graph)
    assert model.knn.real_weights is not stale
    assert_same_state(model.knn, fresh.knn.state_dict())


def test_mlgcl_notices_other_edge_weights():
    model, weights = build("MLGCL"), torch.rand(edges().shape[1])
    loss_of(model, edge_weight=weights)
    stale = model.knn.real_edges
    loss_of(model, edge_weight=weights.flip(0))
    assert model.knn.real_edges is not stale


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", SMALL)
def test_activation_checkpointing_changes_neither_gradients_nor_state(name, reentrant):
    model = build(name, **STATEFUL.get(name, {}))
    plain, x = copy.deepcopy(model), features().requires_grad_()
    for step in range(2):
        torch.manual_seed(step)
        loss_of(plain, x).backward()
        torch.manual_seed(step)
        checkpoint(loss_of, model, x, use_reentrant=reentrant).backward()
    for ours, expected in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_checkpointed_steps_may_share_one_backward():
    model = build("CGNN", num_nodes=NODES)
    plain = copy.deepcopy(model)
    torch.manual_seed(1)
    (loss_of(plain) + loss_of(plain)).backward()
    torch.manual_seed(1)
    sum(checkpoint(loss_of, model, use_reentrant=False) for _ in range(2)).backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, plain)))
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("name", SMALL)
def test_a_model_can_be_averaged_from_before_its_first_step(name, use_buffers):
    model, weights = build(name, **STATEFUL.get(name, {})), []
    averaged = AveragedModel(model, use_buffers=use_buffers)
    for seed in range(2):
        train(model, 1, seed)
        averaged.update_parameters(model)
        weights.append(next(model.parameters()).detach().clone())
    torch.testing.assert_close(next(averaged.parameters()), sum(weights) / 2)
    assert loss_of(averaged.module).isfinite()
