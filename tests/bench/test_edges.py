"""The benchmark of embeddings from edges."""

import numpy as np
import pytest

from bench.edges import scale, store


def test_planted_communities_hold_their_share_of_the_edges():
    edges, labels = scale.planted(1000)
    inside = scale.INSIDE + (1 - scale.INSIDE) / scale.COMMUNITIES
    assert (labels[edges[0]] == labels[edges[1]]).mean() == pytest.approx(inside, abs=0.02)
    assert np.bincount(labels).tolist() == [20] * scale.COMMUNITIES


def test_results_grow_run_by_run_and_patterns_pick_whole_words(tmp_path):
    for name in ("b", "a"):
        store.add(tmp_path / "results.json", name, {"score": 1.234})
    assert store.read(tmp_path / "results.json") == {name: {"score": 1.23} for name in "ab"}
    assert store.is_wanted("Cora walk links 0", ["dgi", "walk cora"])
    assert not store.is_wanted("Cora deepwalk links 0", ["walk"])
