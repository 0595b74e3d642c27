"""The linear probe for node embeddings."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from fastgssl.data.arrays import Matrix
from fastgssl.data.dataset import Split
from fastgssl.train.probes.rows import (
    MAX_FITTED_ROWS,
    ProbeResult,
    Rows,
    as_matrix,
    at_most,
    column_scales,
    dense,
    fitted_columns,
    label_share_of,
    labelled_parts,
)

LOGISTIC_STRENGTHS = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0)
_BLOCK_ROWS = 16_384
_BLOCK_LOGITS = 2**22
_FEW_ROWS = 2_000


def random_split(labels: Tensor, *, seed: int = 0) -> Split:
    """Of each class, a tenth to fit (but half, up to 20), a tenth to validate, the rest to test.

    >>> len(random_split(torch.arange(1000) % 2).test)
    800
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels.numpy() >= 0))
    classes = labels.numpy()[rows]
    rows, sizes = rows[np.argsort(classes, kind="stable")], np.bincount(classes)
    size = np.repeat(sizes, sizes)
    rank = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    fitted = np.maximum(size // 10, np.clip(size // 2, 1, 20))
    validated = fitted + np.maximum(size // 10, np.minimum(size // 5, 10))
    parts = (rank < fitted, (fitted <= rank) & (rank < validated), validated <= rank)
    return Split(*(torch.from_numpy(np.sort(rows[part])) for part in parts))


def node_probe(
    embeddings: Rows,
    labels: Tensor,
    split: Split | None = None,
    *,
    normalize: bool = True,
    label_share: float | None = None,
    seed: int = 0,
) -> ProbeResult:
    """Logistic regression on unit rows, or without `normalize` on standardised columns.

    `embeddings` is [N, D] and `labels` is [N], with -1 where there is none.

    >>> labels = torch.arange(60) % 3
    >>> node_probe(torch.eye(3)[labels], labels).accuracy
    100.0
    """
    z, y = as_matrix(embeddings), labels.numpy()
    train, validation, test = labelled_parts(y, split or random_split(labels, seed=seed))
    train = label_share_of(train, y, label_share, seed)
    train, validation = (at_most(rows, MAX_FITTED_ROWS, seed) for rows in (train, validation))
    columns = fitted_columns(z, train, int(y.max()) + 1)
    fitted = _rows(z, train, columns, normalize)
    scale = None if normalize else column_scales(fitted)
    strengths = LOGISTIC_STRENGTHS if len(validation) else (1.0,)
    weights, biases, classes = _logistic_path(fitted, y[train], strengths, scale)

    def accuracies(rows: np.ndarray, chosen: slice) -> np.ndarray:
        bias, hits = biases[chosen], np.zeros(len(biases[chosen]))
        weight = weights[chosen].reshape(-1, fitted.shape[1]).T
        step = min(_BLOCK_ROWS, 1 + _BLOCK_LOGITS // bias.size)
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            logits = (_rows(z, block, columns, normalize) @ weight).reshape(-1, *bias.shape) + bias
            hits += (classes[logits.argmax(2)] == y[block, None]).sum(0)
        return 100 * hits / len(rows)

    if not len(validation):
        return ProbeResult(float(accuracies(test, slice(1))[0]), None, strengths[0], len(test))
    validated = accuracies(validation, slice(None))
    best = int(validated.argmax())
    tested = accuracies(test, slice(best, best + 1))
    return ProbeResult(float(tested[0]), float(validated[best]), strengths[best], len(test))


def _rows(z: Matrix, rows: np.ndarray, columns: Any, normalize: bool) -> Matrix:
    taken = z[rows].astype(np.float32)
    if not normalize:
        return dense(taken[:, columns])
    lengths = np.sqrt((taken * taken).sum(1))
    return sp.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ taken[:, columns]


def _logistic_path(
    x: Matrix, y: np.ndarray, strengths: tuple[float, ...], scale: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights [strengths, classes, D] and biases for the rows of `x` as given, and the classes."""
    from sklearn.linear_model import LogisticRegression

    x = x.astype(np.float64) if scale is None else x / scale
    model = LogisticRegression(warm_start=True, max_iter=100, tol=1e-3 / np.sqrt(len(y)))
    weights, biases = [], []
    with _fitting(len(y)):
        coordinates, restore = _span(x)
        centre = np.zeros(x.shape[1])
        if isinstance(coordinates, np.ndarray):
            centre = coordinates.mean(0)
            coordinates = coordinates - centre
        # Strengths are relative to the rows' spread, which an encoder may leave tiny.
        spread = np.sqrt((coordinates * coordinates).sum() / len(y)) or 1.0
        coordinates = coordinates / spread
        for strength in strengths:
            model.set_params(C=strength).fit(coordinates, y)
            weight, bias = model.coef_ / spread, model.intercept_
            if len(weight) == 1:
                weight, bias = np.vstack([-weight, weight]), np.hstack([-bias, bias])
            biases.append(bias - weight @ centre)
            weights.append(weight if restore is None else (weight @ restore) @ x)
    stacked = np.stack(weights) / (1 if scale is None else scale)
    return stacked.astype(np.float32), np.stack(biases), model.classes_


@contextlib.contextmanager
def _fitting(rows: int) -> Iterator[None]:
    """Quietly, and few rows on one thread: BLAS's threads would mostly wait for each other."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(), threadpool_limits(1 if rows < _FEW_ROWS else None, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def _span(x: Matrix) -> tuple[Matrix, np.ndarray | None]:
    """Few, wide rows in an orthonormal basis of their span, where the same fit is cheaper.

    Returns the coordinates and R such that the basis is R @ x.
    """
    if x.shape[0] >= min(x.shape[1], _FEW_ROWS):
        return x, None
    values, vectors = np.linalg.eigh(dense(x @ x.T))
    kept = values > 1e-12 * values[-1]
    if not kept.any():
        return x, None
    lengths = np.sqrt(values[kept])
    return vectors[:, kept] * lengths, (vectors[:, kept] / lengths).T
