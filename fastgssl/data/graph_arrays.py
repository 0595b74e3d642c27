"""Graphs stored as arrays: gnn-benchmark's npz, an `edge_index`, or a sparse adjacency matrix."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastgssl.data import arrays as files
from fastgssl.data.dataset import DataError, Dataset, Task
from fastgssl.data.edges import check_node_numbers, distinct_edges, with_edges
from fastgssl.data.features import check_matrix, with_features, without_edges
from fastgssl.data.ids import SIDES
from fastgssl.data.limits import check_shape
from fastgssl.data.options import ReadOptions
from fastgssl.data.targets import with_array_labels

# Node numbers this far beyond what the edges could name are ids, not positions.
_MAX_ISOLATED_NODES = 1_000_000


def from_array(path: Path, array: Any, options: ReadOptions, first_id: int = 0) -> Dataset:
    """Integer edges, or a sparse adjacency matrix whose rows are sources."""
    if not sp.issparse(array):
        return _from_edges(path, {"edges": array}, None, options)
    check_shape(path, max(array.shape))
    if array.ndim != 2 or array.dtype.kind == "c":
        raise DataError(f"{path}: an adjacency matrix must be real, with rows and columns")
    if array.shape[0] != array.shape[1] and not options.bipartite:
        raise DataError(
            f"{path}: an adjacency matrix must be square, got {array.shape}; "
            "--bipartite takes its rows and columns for two kinds of node"
        )
    entries = sp.coo_array(array, dtype=np.float32, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    arrays = {"edges": np.stack([entries.row, entries.col])}
    arrays |= {} if (entries.data == 1).all() else {"edge_weight": entries.data}
    return _from_edges(path, arrays, array.shape, options, first_id)


def read_npz(path: Path, options: ReadOptions) -> Dataset:
    with files.open_npz(path) as arrays:
        if "adj_indptr" in arrays:
            return _read_gnn_benchmark(path, arrays, options)
        if "format" in arrays:
            return from_array(path, files.load_sparse(path), options)
        if "edge_index" not in arrays and "edges" not in arrays:
            raise DataError(
                f"{path} holds {', '.join(arrays) or 'nothing'}, but no graph: "
                "it needs edge_index, gnn-benchmark's adj_* arrays, or a SciPy sparse matrix"
            )
        if (x := files.first_array(arrays, "x", "features")) is not None:
            check_matrix(path, x)
        dataset = _from_edges(path, arrays, None if x is None else (len(x), len(x)), options)
        dataset = dataset if x is None else with_features(dataset, path, x)
        labels = files.first_array(arrays, "y", "labels", "target")
        return _with_labels(dataset, path, labels, options.task)


def _read_gnn_benchmark(
    path: Path, arrays: Mapping[str, np.ndarray], options: ReadOptions
) -> Dataset:
    adjacency = files.csr_from_parts(path, arrays, "adj_")
    num_nodes, edges = adjacency.shape[0], np.stack(adjacency.nonzero())
    check_node_numbers(path, edges, num_nodes)
    edge_index = distinct_edges(edges, num_nodes, directed=options.directed)
    dataset = dataclasses.replace(without_edges(path.stem, num_nodes), edge_index=edge_index)
    if "attr_indptr" in arrays:
        dataset = with_features(dataset, path, files.csr_from_parts(path, arrays, "attr_"))
    elif "attr_matrix" in arrays:
        dataset = with_features(dataset, path, arrays["attr_matrix"])
    dataset = _with_labels(
        dataset, path, files.first_array(arrays, "labels"), options.task or "classes"
    )
    try:
        names = arrays["class_names"]
        classes = tuple(str(names[int(number)]) for number in dataset.classes or ())
    except (LookupError, ValueError):  # Names are optional, and some files pickle them.
        return dataset
    return dataclasses.replace(dataset, classes=classes or None)


def _with_labels(
    dataset: Dataset, path: Path, labels: np.ndarray | None, task: Task | None
) -> Dataset:
    if labels is None:
        return dataset
    if len(labels) != dataset.num_nodes:
        raise DataError(f"{path} has {len(labels):,} labels for {dataset.num_nodes:,} nodes")
    return with_array_labels(dataset, labels, task)


def _from_edges(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    shape: tuple[int, ...] | None,
    options: ReadOptions,
    first_id: int = 0,
) -> Dataset:
    """`shape` counts the sources and the targets, where the file does."""
    edges = arrays["edge_index" if "edge_index" in arrays else "edges"]
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iu":
        raise DataError(
            f"{path}: edges must be integers of shape [2, E] or [E, 2], "
            f"got {edges.dtype} of shape {list(edges.shape)}"
        )
    edges = np.asarray(edges if len(edges) == 2 else edges.T)
    groups = [*edges] if options.bipartite else [edges]
    numbers: list[Any] = []  # Those of each side's nodes.
    for side, ends in enumerate(groups):
        count = int(ends.max(initial=0)) + 1 if shape is None else shape[side]
        if shape is None and count > edges.size + _MAX_ISOLATED_NODES:
            used, ends = np.unique(ends, return_inverse=True)
        else:
            used = range(first_id, first_id + count)  # type: ignore[assignment]
        check_node_numbers(path, ends, len(used))
        groups[side] = ends.astype(np.int64) + len(numbers[0]) if side else ends
        numbers.append(used)
    check_shape(path, count := sum(map(len, numbers)))
    dataset, edges = without_edges(path.stem, count), groups[0]
    if options.bipartite:
        ids = [f"{side}:{n}" for side, used in zip(SIDES, numbers, strict=True) for n in used]
        dataset = dataclasses.replace(dataset, ids=ids, sides=SIDES)
        edges = np.array(groups, np.int64)
    elif first_id or not isinstance(numbers[0], range):
        dataset = dataclasses.replace(dataset, ids=[*map(str, numbers[0])])
    weights, attributes = (files.first_array(arrays, name) for name in ("edge_weight", "edge_attr"))
    if weights is not None and weights.shape != edges.shape[1:]:
        raise DataError(f"{path} has {weights.size:,} weights for {edges.shape[1]:,} edges")
    if attributes is not None:
        attributes = attributes[:, None] if attributes.ndim == 1 else attributes
        if attributes.shape[:-1] != edges.shape[1:] or not np.isfinite(attributes).all():
            raise DataError(f"{path}: edge_attr needs a row of finite numbers for each edge")
    weights = None if options.unweighted else weights
    return with_edges(dataset, edges, options, lambda n: f"{path}, edge {n}", weights, attributes)
