"""The validation scores behind the choice of method and scaling for nodes with features."""

import dataclasses
import functools
import itertools
import time
from pathlib import Path

import numpy as np
import torch

from bench.edges import store
from bench.markdown import replace_table
from fastgssl.bench.registry import dataset
from fastgssl.data import Dataset
from fastgssl.train import fit

RESULTS = "results/defaults.json"
COPIES = ("own", "dense", "shifted", "noisy")
_COLUMNS, _SPLITS, _PER_CLASS, _PENALTIES = 256, 20, 20, (1, 3, 10, 30)
# The scalings to try on each copy. Sparse counts would not stay sparse under the others.
_SCALINGS = {
    "own": ("counts",),
    "dense": ("counts", "standard", "centred"),
    "shifted": ("standard", "unit"),
    "noisy": ("standard", "unit", "centred"),
}
_COUNTS = {"dgi": "l1", "cgnn": "l2", "mlgcl": "l2"}
_LARGEST = 4_000


@functools.lru_cache(1)
def _dataset(name: str) -> Dataset:
    """Of a large graph, the part around its training and validation nodes."""
    data = dataset(store.DATASETS[name])
    assert data.labels is not None
    assert data.split is not None
    labels = data.labels.index_fill(0, data.split.test, -1)  # Test labels choose nothing.
    if data.num_nodes <= _LARGEST:
        return Dataset(x=data.x, edge_index=data.edge_index, labels=labels)
    sources, targets = data.edge_index
    closeness, degrees = (labels >= 0).float(), targets.bincount(minlength=len(labels)).clamp(min=1)
    for _ in range(3):
        spread = (closeness / degrees)[sources]
        closeness = closeness.index_add(0, targets, spread)
    kept = closeness.where(labels < 0, torch.inf).topk(_LARGEST).indices
    places = torch.full_like(labels, -1).index_copy(0, kept, torch.arange(_LARGEST))
    edges = places[data.edge_index]
    x = data.x.to_sparse_coo().index_select(0, kept).to_sparse_csr()
    return Dataset(x=x, edge_index=edges[:, edges.amin(0) >= 0], labels=labels[kept])


def perturbed(data: Dataset, copy: str) -> Dataset:
    """Random projections of the features: as indicators, at other offsets and units, or noisy."""
    if copy == "own":
        return data
    draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    x = data.x @ draw(data.num_features, _COLUMNS)
    x = (x - x.mean(0)) / x.std(0)
    if copy == "dense":
        x = (x > 0.4 + 0.8 * draw(_COLUMNS)).float()
    elif copy == "shifted":
        x = (x + 3 * draw(_COLUMNS)) * draw(_COLUMNS).exp()
    else:
        x = x + draw(x.shape)
    return dataclasses.replace(data, x=x)


def validation_accuracy(embeddings: np.ndarray | None, data: Dataset) -> float:
    """Ridge regression on unit rows, over many splits: one split is too noisy to choose by."""
    assert embeddings is not None
    assert data.labels is not None
    labels = data.labels.numpy()
    z, y = embeddings[labels >= 0].astype(np.float64), labels[labels >= 0]
    z /= np.linalg.norm(z, axis=1, keepdims=True) + 1e-12
    z -= z.mean(0)
    gram = z @ z.T / (z * z).sum(1).mean() + 1
    random, hits = np.random.default_rng(0), np.zeros(len(_PENALTIES))
    for _ in range(_SPLITS):
        members = (random.permutation(np.flatnonzero(y == label)) for label in np.unique(y))
        fitted = np.concatenate([rows[:_PER_CLASS] for rows in members])
        rest, wanted = np.setdiff1d(np.arange(len(y)), fitted), np.eye(y.max() + 1)[y[fitted]]
        for number, penalty in enumerate(_PENALTIES):
            system = gram[np.ix_(fitted, fitted)] + penalty * np.eye(len(fitted))
            guesses = gram[np.ix_(rest, fitted)] @ np.linalg.solve(system, wanted)
            hits[number] += (guesses.argmax(1) == y[rest]).mean()
    return 100 * float(hits.max()) / _SPLITS


def _rows() -> list[tuple[str, str, str]]:
    pairs = itertools.product(COPIES, _COUNTS)
    return [(copy, method, scaling) for copy, method in pairs for scaling in _SCALINGS[copy]]


def measure(root: Path, patterns: list[str]) -> None:
    for name, (copy, method, scaling) in itertools.product(store.DATASETS, _rows()):
        key = f"{name} {copy} {method} {scaling}"
        if store.is_wanted(key, patterns) and key not in store.read(root / RESULTS):
            data, start = perturbed(_dataset(name), copy), time.process_time()
            kind = _COUNTS[method] if scaling == "counts" else scaling
            result = fit(method, data, scaling=kind, baseline=True)
            record = {
                "cpu_seconds": time.process_time() - start,
                "trained": validation_accuracy(result.embeddings, data),
                "untrained": validation_accuracy(result.untrained, data),
            }
            store.add(root / RESULTS, key, record)


def write_tables(root: Path, page: Path) -> None:
    runs, rows = store.read(root / RESULTS), []
    for copy, method, scaling in _rows():
        found = [runs.get(f"{name} {copy} {method} {scaling}") for name in store.DATASETS]
        cells = [f"{r['trained']:.1f} ({r['untrained']:.1f})" if r else "not run" for r in found]
        if any(found):
            rows.append([copy, method, _COUNTS[method] if scaling == "counts" else scaling, *cells])
    replace_table(page, "edges-defaults", ["Features", "Method", "Scaling", *store.DATASETS], rows)
