"""Planetoid's `ind.NAME.*` files (Cora, CiteSeer, PubMed), with the public split.

They are Python 2 pickles. Every name in them is bound to an inert stand-in that only keeps its
state, so that not even NumPy's constructors run on a file's say-so.
"""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from fastgssl.data.arrays import checked_csr
from fastgssl.data.dataset import DataError, Dataset, Split
from fastgssl.data.edges import check_node_numbers, distinct_edges
from fastgssl.data.features import no_features, take_rows, with_features
from fastgssl.data.files import parsing
from fastgssl.data.targets import with_array_labels

_PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")
_VALIDATION_NODES = 500


class _Inert:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict(dict[Any, Any]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__()


_ALLOWED: dict[str, type] = {
    "__builtin__.list": _Inert,
    "builtins.list": _Inert,
    "collections.defaultdict": _InertDict,
    "numpy.core.multiarray._reconstruct": _Inert,
    "numpy._core.multiarray._reconstruct": _Inert,
    "numpy.dtype": _Inert,
    "numpy.ndarray": _Inert,
    "scipy.sparse.csr.csr_matrix": _Inert,
    "scipy.sparse._csr.csr_matrix": _Inert,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (allowed := _ALLOWED.get(f"{module}.{name}")) is None:
            raise ValueError(f"it asks for {module}.{name}, which no Planetoid file needs")
        return type(name, (allowed,), {})  # A class of its own, as a pickle can set attributes.


def _array(stored: _Inert) -> np.ndarray:
    _, shape, dtype, fortran, raw = stored.state
    raw = raw.encode("latin1") if isinstance(raw, str) else raw
    values = np.frombuffer(raw, np.dtype(dtype.state[1] + dtype.arguments[0]))
    return values.reshape(shape, order="F" if fortran else "C").copy()


def _load(path: Path) -> Any:
    with parsing(path, "a Planetoid file"), open(path, "rb") as file:
        if path.suffix == ".index":
            return np.array(file.read().split(), np.int64)
        stored = _Unpickler(file, encoding="latin1").load()
        if isinstance(stored, dict):
            return np.array([(node, other) for node in stored for other in stored[node]]).T
        if not isinstance(stored.state, dict):
            return _array(stored)
        parts = tuple(_array(stored.state[name]) for name in ("data", "indices", "indptr"))
        return checked_csr(path, sp.csr_array(parts, shape=stored.state["_shape"]))


def read_planetoid(graph_file: Path, name: str) -> Dataset:
    folder = graph_file.parent
    paths = [graph_file.with_suffix(f".{part}") for part in _PARTS]
    if absent := [path.name for path in paths if not path.is_file()]:
        raise DataError(f"{folder} lacks {', '.join(absent)}, which a Planetoid dataset needs")
    allx, ally, tx, ty, y, edges, test = (_load(path) for path in paths)
    with parsing(folder, "a Planetoid dataset"):
        # The test rows are stored in the order of `test`. CiteSeer skips 15 nodes there, which
        # have neither features nor labels.
        known, num_nodes = allx.shape[0], len(np.unique(edges[0]))
        num_nodes = max(num_nodes, known + len(test))
        check_node_numbers(paths[-1], test, num_nodes - known, known)
        if not len(test) == len(np.unique(test)) == tx.shape[0]:
            raise DataError(
                f"{paths[-1]} must list {tx.shape[0]:,} different nodes, one for each test row, "
                f"but lists {len(np.unique(test)):,} on {len(test):,} lines"
            )
        check_node_numbers(graph_file, edges, num_nodes)
        rows = np.full(num_nodes, -1)
        rows[np.concatenate([np.arange(known), test])] = np.arange(known + tx.shape[0])
        x = take_rows(sp.csr_array(sp.vstack([allx, tx])), rows)
        labels = take_rows(np.concatenate([ally, ty]), rows)
    edge_index = distinct_edges(edges, num_nodes)
    dataset = Dataset(name=name, x=no_features(num_nodes), edge_index=edge_index)
    dataset = with_array_labels(with_features(dataset, folder, x), np.asarray(labels))
    validation = torch.arange(len(y), min(len(y) + _VALIDATION_NODES, known))
    split = Split(torch.arange(len(y)), validation, torch.from_numpy(np.sort(test)))
    return dataclasses.replace(dataset, split=split)
