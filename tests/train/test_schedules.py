"""Optimisers, schedules, and the callback that sees the model."""

import copy
import math

import numpy as np
import pytest
import torch

from fastgssl.models import NodeMethod
from fastgssl.train import Interrupted, fit
from tests.train.graphs import one_graph, signal_at, train


class Bowl(NodeMethod):
    """Draws no random numbers, so that a loop written by hand can follow it."""

    def __init__(self, in_channels):
        super().__init__()
        self.linear = torch.nn.Linear(in_channels, 2)

    def views(self, batch):
        return self.represent(batch)

    def loss(self, rows):
        return (rows - 1).square().mean()

    def represent(self, batch):
        return batch.select(self.linear(batch.x))


def test_adamw_with_warm_up_and_cosine_decay_is_torchs():
    data, model = one_graph(), Bowl(5)
    by_hand = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(by_hand.parameters(), weight_decay=0.3)
    for share in [1 / 2, 1, *((1 + math.cos(math.pi * n / 8)) / 2 for n in range(8))]:
        optimizer.param_groups[0]["lr"] = 0.1 * share
        optimizer.zero_grad()
        by_hand(data.x, data.edge_index).backward()
        optimizer.step()
    settings = {"optimizer": "adamw", "schedule": "cosine", "warmup": 0.2, "weight_decay": 0.3}
    fit(model, data, epochs=10, learning_rate=0.1, **settings)
    torch.testing.assert_close(model.state_dict(), by_hand.state_dict())


def test_validation_chooses_the_epoch_and_ends_the_run():
    scores, seen = iter([1, 3, None, 2, 9]), []

    def validate(model):
        assert not model.training
        assert not torch.is_grad_enabled()
        seen.append(model.weight.clone())
        return next(scores)

    result = train("dgi", epochs=9, patience=2, validate=validate)
    assert (result.best_epoch, result.validation_scores) == (2, [1, 3, None, 2])
    assert torch.equal(result.model.weight, seen[1])


def test_looking_at_the_model_does_not_change_the_run():
    data = one_graph()

    def look(model):
        model.eval()(data.x + torch.randn(41, 5), data.edge_index)

    watched = train("cgnn", validate=look, progress=lambda state: look(state.model))
    assert np.array_equal(watched.embeddings, train("cgnn").embeddings)


def test_a_scheduled_and_validated_run_resumes_with_the_same_bits(tmp_path):
    def validate(model):
        return -(model.weight.sum() - 1).abs()

    settings = {"epochs": 6, "schedule": "cosine", "warmup": 0.3, "optimizer": "adamw"}
    with pytest.raises(Interrupted):
        train("dgi", out=tmp_path, progress=signal_at(2), validate=validate, **settings)
    with pytest.raises(ValueError, match="needs validate="):
        train("dgi", out=tmp_path, resume=True, epochs=6)
    resumed = train("dgi", out=tmp_path, resume=True, epochs=6, validate=validate)
    unbroken = train("dgi", validate=validate, **settings)
    assert resumed.validation_scores == unbroken.validation_scores
    assert np.array_equal(resumed.embeddings, unbroken.embeddings)
