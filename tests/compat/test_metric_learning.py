"""`NTXentLoss` and `SupConLoss` against pytorch-metric-learning's."""

import pytest
import torch

from fastgssl import supervised_contrastive
from fastgssl.compat import pytorch_metric_learning as ours
from tests.compat.peers import peer
from tests.contract.tolerance import assert_matches

LABELS = torch.tensor([7, -2, 7, 7, 40, -2, 3, 3, 3, 3, 9, 7])  # two rows have no positive
both_losses = pytest.mark.parametrize("name", ours.__all__)


def part(name):
    return peer(f"pytorch_metric_learning.{name}")


def rows(count, dtype=torch.float32):
    return torch.randn(count, 5).to(dtype).requires_grad_()


def pair(name, **options):
    return [getattr(module, name)(0.3, **options) for module in (ours, part("losses"))]


@both_losses
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_labels_at_the_default_temperature(name, dtype):
    losses = getattr(ours, name)(), getattr(part("losses"), name)()
    assert assert_matches(*losses, rows(12, dtype), LABELS)["value"].dtype == dtype


@both_losses
@pytest.mark.parametrize("ref_labels", [None, LABELS, LABELS.clone(), LABELS[3:].float()])
def test_reference_embeddings(name, ref_labels):
    """The same tensor of labels on both sides leaves the diagonal out, and a copy does not."""
    reference = rows(12 if ref_labels is None else len(ref_labels))
    losses = [lambda x, y, f=f: f(x, LABELS, None, y, ref_labels) for f in pair(name)]
    assert_matches(*losses, rows(12), reference)


@both_losses
@pytest.mark.parametrize("labels", [[0], [0, 0, 0], [1, 2, 3], [0, 0], [0, 1]])
@pytest.mark.parametrize("can_read", [True, False])  # as on a GPU, or under torch.compile
def test_a_batch_without_both_kinds_of_pair_costs_nothing(name, labels, can_read, monkeypatch):
    monkeypatch.setattr(ours, "_can_read", lambda x: can_read)
    x, labels = rows(len(labels)), torch.tensor(labels)
    results = assert_matches(*pair(name), x, labels)
    assert not any(result.any() for result in results.values())


def test_our_own_op_differs_on_one_class():
    assert supervised_contrastive(rows(3), torch.zeros(3, dtype=torch.int64)) > 0


OPTIONS = {
    "dot": lambda: {"distance": part("distances").DotProductSimilarity(normalize_embeddings=False)},
    "lp": lambda: {"distance": part("distances").LpDistance()},
    "power": lambda: {"distance": part("distances").CosineSimilarity(power=3)},
    "sum": lambda: {"reducer": part("reducers").SumReducer()},
    "threshold": lambda: {"reducer": part("reducers").ThresholdReducer(low=1.5)},
    "anchors": lambda: {"reducer": part("reducers").PerAnchorReducer()},
    "several": lambda: {"reducer": part("reducers").MultipleReducers({})},
    "penalty": lambda: {
        "embedding_regularizer": part("regularizers").LpRegularizer(),
        "embedding_reg_weight": 0.3,
    },
}


@both_losses
@pytest.mark.parametrize("options", OPTIONS)
def test_the_peers_distances_reducers_and_regularizers(name, options):
    assert_matches(*pair(name, **OPTIONS[options]()), rows(12), LABELS)


@both_losses
@pytest.mark.parametrize("miner", ["MultiSimilarityMiner", "TripletMarginMiner"])
def test_mined_pairs_and_triplets(name, miner):
    x = rows(12)
    mined = getattr(part("miners"), miner)()(x, LABELS)
    assert_matches(*pair(name), x, None, mined)


@both_losses
def test_inside_the_peers_wrappers(name):
    wrappers = part("losses")
    for symmetric in (True, False):
        wrapped = [wrappers.SelfSupervisedLoss(loss, symmetric) for loss in pair(name)]
        assert_matches(*wrapped, rows(6), rows(6))
    queues = [wrappers.CrossBatchMemory(loss, 5, memory_size=20) for loss in pair(name)]
    for x in torch.randn(3, 12, 5):
        torch.testing.assert_close(*(queue(x, LABELS) for queue in queues))


@pytest.mark.parametrize("reference", [False, True])
def test_large_classes_are_swept_and_not_listed(reference, monkeypatch):
    monkeypatch.setattr(ours, "_LISTED_A_ROW", 0)
    monkeypatch.setattr(ours.Classes, "positive_pairs", None)
    others = (rows(9), LABELS[3:]) if reference else ()
    assert_matches(*pair("NTXentLoss"), rows(12), LABELS, None, *others)


@both_losses
def test_a_nan_reaches_the_loss(name):
    x = rows(12)
    x.data[0, 0] = torch.nan
    assert getattr(ours, name)()(x, LABELS).isnan()


@both_losses
def test_bad_arguments(name):
    loss, index = getattr(ours, name)(), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="cannot both be None"):
        loss(rows(3))
    with pytest.raises(ValueError, match=r"labels must have shape \[3\]"):
        loss(rows(3), LABELS)
    with pytest.raises(ValueError, match=r"indices_tuple.*-1"):
        loss(rows(3), None, (index, index, index - 1))
    with pytest.raises(NotImplementedError, match="collect_stats"):
        getattr(ours, name)(collect_stats=True)
    with pytest.raises(NotImplementedError, match="overriding compute_loss"):
        type("Own", (getattr(ours, name),), {"compute_loss": None})
