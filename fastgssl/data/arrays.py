"""NumPy and SciPy files, read without pickles and checked before they are indexed."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from fastgssl.data.files import parsing
from fastgssl.data.limits import check_memory, check_shape

Matrix: TypeAlias = np.ndarray | sp.csr_array


class NamedArray(NamedTuple):
    """Features or labels whose row i belongs to the id i. `path` is what messages call them."""

    path: Path
    values: Matrix


def map_npy(path: Path) -> np.ndarray:
    """The file's array, mapped read-only."""
    with parsing(path, "a .npy array"):
        return np.lib.format.open_memmap(path, mode="r")


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The file's arrays, each loaded when it is asked for."""
    with parsing(path, "a .npz archive"):
        with zipfile.ZipFile(path) as archive:
            check_memory(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            yield arrays


def first_array(arrays: Mapping[str, np.ndarray], *names: str) -> np.ndarray | None:
    return next((arrays[name] for name in names if name in arrays), None)


def load_sparse(path: Path) -> sp.csr_array:
    """A matrix saved by `scipy.sparse.save_npz`."""
    with parsing(path, "a sparse matrix"):
        return checked_csr(path, sp.load_npz(path))


def csr_from_parts(where: object, parts: Mapping[str, np.ndarray], prefix: str) -> sp.csr_array:
    arrays = tuple(parts[prefix + name] for name in ("data", "indices", "indptr"))
    return checked_csr(where, sp.csr_array(arrays, shape=tuple(parts[prefix + "shape"])))


def checked_csr(where: object, matrix: sp.sparray) -> sp.csr_array:
    """SciPy's own routines trust their indices, so check all of them first."""
    check_shape(where, matrix.shape[0])
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return sp.csr_array(matrix, dtype=np.float32)
