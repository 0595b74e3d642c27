"""One call from a name, a folder, a file or an object to a `Dataset`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from torch import Tensor

from fastgssl.data.arrays import NamedArray, map_npy
from fastgssl.data.dataset import DataError, Dataset, FeatureSchema
from fastgssl.data.edge_list import read_edge_list
from fastgssl.data.edges import grouped
from fastgssl.data.encoding import column_with_labels
from fastgssl.data.feature_files import with_feature_file
from fastgssl.data.features import (
    BY_ID,
    DEFAULTS,
    line_up,
    matrix_of,
    with_default_features,
    without_edges,
)
from fastgssl.data.files import parsing, unpacked_name
from fastgssl.data.formats import read_format
from fastgssl.data.graph_arrays import from_array
from fastgssl.data.label_files import open_label_table, with_label_file, with_split_folder
from fastgssl.data.networks import from_network
from fastgssl.data.options import ReadOptions
from fastgssl.data.points import read_digits, with_nearest_neighbours
from fastgssl.data.public.download import named_folder
from fastgssl.data.public.folders import dataset_home, read_folder
from fastgssl.data.pyg import from_pyg
from fastgssl.data.tables.table import Table, from_frame
from fastgssl.data.targets import as_task

PathLike = str | os.PathLike[str]


def read_dataset(
    source: Any,
    *,
    features: Any = None,
    labels: Any = None,
    split: PathLike | None = None,
    schema: FeatureSchema | None = None,
    **options: Any,
) -> Dataset:
    """Read a graph or a set of graphs, with its features, labels and split.

    Args:
        source: A file, a public dataset's name or folder, a DataFrame of edges, a SciPy adjacency
            matrix or a NetworkX graph. None joins each row of `features` to its nearest rows.
        features: A table with ids (a file or a DataFrame), or an array or sparse matrix whose row
            i is node i (a .npy, a .npz, or in memory).
        labels: A table with ids (a file, a DataFrame or a Series), or an array likewise.
        split: A folder of train, val and test files. A dataset's own `split/` is found.
        schema: The `schema` of a model's training data, to encode the features as those were.
        options: The command line's flags for reading, such as `bipartite` or `text_column`.

    Raises:
        DataError: with the file, the line and the option that settles the matter.

    >>> import pandas as pd
    >>> ratings = pd.DataFrame({"user": [1, 1, 2], "film": [1, 2, 2]})
    >>> read_dataset(ratings, bipartite=True).ids
    ['user:1', 'film:1', 'film:2', 'user:2']
    """
    settings = ReadOptions(**options)
    if schema is not None and settings.bipartite is None and (schema.sides or schema.kind in BY_ID):
        settings = dataclasses.replace(settings, bipartite=schema.sides is not None)
    given = _table(features, "features", settings)
    label_file = given if labels is features else _table(labels, "labels", settings)
    own_split = nodes = None
    if source is not None:
        dataset, nodes, own_split = _read_source(source, settings)
    elif given is not None:
        dataset = without_edges(given.stem if isinstance(given, Path) else given.path.stem)
    else:
        raise DataError("give the data: a folder, a file, or a name such as Cora or digits")
    if settings.bipartite and dataset.sides is None and options.get("bipartite"):
        raise DataError(f"--bipartite does not apply: the nodes of {dataset.name} are of one kind")
    if settings.memory_map and not (isinstance(given, NamedArray) and given.path.suffix):
        raise DataError("--memory-map needs --features with a .npy array")
    if nodes is not None and given is not None:
        dataset = dataset.noting("The graph's own node attributes give way to --features.")
    if label_file is None and (settings.label_column or (nodes and nodes.options.label_column)):
        has_them = nodes is not None and (given is None or not settings.label_column)
        label_file = nodes if has_them else given
    if (table := given or nodes) is not None:
        trained = None if schema is None or schema.kind in DEFAULTS else schema
        headings = _label_headings(dataset, table, label_file, settings)
        dataset = with_feature_file(dataset, table, settings, headings, trained)
    if source is None:
        dataset = with_nearest_neighbours(dataset, settings.neighbours)
    dataset = grouped(dataset)[0]
    if schema is not None:
        dataset = line_up(dataset, schema)
    elif dataset.schema is None or (settings.default_features and given is None):
        dataset = with_default_features(dataset, settings.default_features)
    dataset = with_targets(dataset, label_file, split or own_split, settings)
    skipped = np.ravel(settings.skip_column or []).tolist()
    if schema is None and (leak := column_with_labels(dataset)) not in (None, *skipped):
        options["skip_column"] = [*skipped, leak]
        dataset = read_dataset(source, features=features, labels=labels, split=split, **options)
        return dataset.noting(f"Left column {leak!r} out of the features, as it holds the labels.")
    joined = source is None or (isinstance(source, str) and _is_digits(source))
    has_own = given is not None and dataset.schema and dataset.schema.kind not in DEFAULTS
    reasons = {
        "neighbours": not joined and "the edges are given",
        "directed": joined and "nearest rows are joined both ways",
        "repeated": dataset.edge_weight is None and "the edges have no weights",
        "default_features": has_own and "--features is given",
        "text_column category_column skip_column": isinstance(table, NamedArray | None)
        and "there is no table of features",
        "task label_level": not dataset.labelled and "there are no labels",
    }
    without_effect = [
        f"--{name.replace('_', '-')} has no effect, as {reason}."
        for names, reason in reasons.items()
        for name in names.split()
        if reason and options.get(name)
    ]
    return dataclasses.replace(dataset, notices=(*dict.fromkeys(dataset.notices), *without_effect))


def as_dataset(data: Any, schema: FeatureSchema | None = None) -> Dataset:
    """Whatever `fit` and `embed` take, lined up with `schema` if there is one."""
    is_plain = isinstance(data, str | os.PathLike | np.ndarray) or sp.issparse(data)
    if is_plain or _is_frame(data) or _is_network(data):
        return read_dataset(data, schema=schema)
    dataset = data if isinstance(data, Dataset) else from_pyg(data)
    if schema is None or dataset.schema in (None, schema):
        return dataset
    return line_up(dataset, schema)


def with_targets(
    dataset: Dataset, labels: Any, split: PathLike | None, options: ReadOptions
) -> Dataset:
    """`dataset` with these labels and this split in place of its own."""
    if (label_file := _table(labels, "labels", options)) is not None:
        dataset = with_label_file(dataset, label_file, options)
    elif options.label_column is not None:
        raise DataError("--label-column needs --labels, or a table of --features that holds them")
    elif options.task not in (None, dataset.task) and dataset.labelled:
        dataset = as_task(dataset, options.task)
    if split is not None:
        dataset = with_split_folder(dataset, Path(split).expanduser(), options)
    return dataset


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "iloc")


def _is_network(data: Any) -> bool:
    return hasattr(type(data), "is_multigraph")


def _is_digits(source: str) -> bool:
    return source.casefold() == "digits" and not Path(source).exists()


def _table(given: Any, role: str, options: ReadOptions) -> Path | Table | NamedArray | None:
    if given is None or isinstance(given, Table | NamedArray):
        return given
    if _is_frame(given) and len(given):
        with parsing(f"the {role}", "a table"):
            return Table(f"the table of {role}", options, from_frame(given))
    if isinstance(given, Tensor | np.ndarray | list) or sp.issparse(given):
        with parsing(f"the {role}", "an array"):
            values = matrix_of(given) if isinstance(given, Tensor) else given
            values = sp.csr_array(values) if sp.issparse(values) else np.asarray(values)
        return NamedArray(Path(f"the array of {role}"), values)
    if not isinstance(given, str | os.PathLike):
        kind = type(given).__name__
        raise DataError(f"{role} takes a file, an array or a DataFrame with rows, got {kind}")
    path = Path(given).expanduser()
    if not path.exists() or path.is_dir():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise DataError(f"--{role} takes a file, and {path} {fault}")
    return NamedArray(path, map_npy(path)) if path.suffix == ".npy" else path


def _read_source(source: Any, options: ReadOptions) -> tuple[Dataset, Table | None, Path | None]:
    """The data, its nodes' attributes, and the folder of the split that lies beside it."""
    path, content, nodes, split = Path("graph"), source, None, None
    if isinstance(source, str | os.PathLike):
        if _is_digits(os.fspath(source)):
            return read_digits(options.neighbours), None, None
        if not (path := Path(source).expanduser()).exists():
            path = named_folder(os.fspath(source))
        content = read_folder(path, options) if path.is_dir() else read_format(path, options)
        split = folder if (folder := dataset_home(path) / "split").is_dir() else None
    elif _is_frame(source):
        path, content = Path("edges"), from_frame(source)
    if content is None or isinstance(content, pa.Table):
        table = path if content is None else Table(path, options, content)
        return read_edge_list(table, options), None, split
    misplaced = ["source_column", "target_column", "graph_column"]
    if _is_network(content):
        dataset, nodes = from_network(path, unpacked_name(path).stem, content, options)
    elif isinstance(content, Dataset | np.ndarray) or sp.issparse(content):
        dataset = content if isinstance(content, Dataset) else from_array(path, content, options)
        misplaced += ["edge_column"] + ["weight_column"] * (not options.unweighted)
    else:
        raise DataError(
            "the data must be a file, a name, a DataFrame, a SciPy matrix or a NetworkX graph, "
            f"got {type(source).__name__}; from_pyg takes PyG's objects"
        )
    for name in misplaced:
        if getattr(options, name) is not None:
            raise DataError(f"--{name.replace('_', '-')} is for an edge list, which {path} is not")
    if not dataset.edge_index.numel():
        dataset = dataset.noting(f"{dataset.name} has no edges.")
    return dataset, nodes, split


def _label_headings(
    dataset: Dataset, features: Any, labels: Any, options: ReadOptions
) -> list[str]:
    """Where one table holds both, the labels' columns, which must not become features."""
    if isinstance(labels, Path) and isinstance(features, Path):
        if not labels.samefile(features) or labels.suffix == ".npz":
            return []
    elif labels is not features or isinstance(labels, NamedArray):
        return []
    table, _, _, columns = open_label_table(features, options, dataset)
    return [*map(table.name, columns)]
