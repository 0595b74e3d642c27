"""One call from a name, a folder, a file or an object to a `Dataset`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from fastgssl.data.dataset import DataError, Dataset, FeatureSchema
from fastgssl.data.edge_list import read_edge_list
from fastgssl.data.edges import grouped
from fastgssl.data.feature_files import with_feature_file
from fastgssl.data.features import DEFAULTS, line_up, with_default_features, without_edges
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
        features: A table with ids (a file or a DataFrame), or a .npy or .npz array whose row i is
            node i.
        labels: A table with ids (a file, a DataFrame or a Series), or a .npy array.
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
    if schema is not None and schema.sides and settings.bipartite is None:
        settings = dataclasses.replace(settings, bipartite=True)
    feature_file = _table(features, "features", settings)
    label_file = feature_file if labels is features else _table(labels, "labels", settings)
    own_split = nodes = None
    if source is not None:
        dataset, nodes, own_split = _read_source(source, settings)
    elif feature_file is not None:
        dataset = without_edges(feature_file.stem if isinstance(feature_file, Path) else "graph")
    else:
        raise DataError("give the data: a folder, a file, or a name such as Cora or digits")
    if nodes is not None and feature_file is not None:
        dataset = dataset.noting("The graph's own node attributes give way to --features.")
    table = feature_file or nodes
    if label_file is None and (settings.label_column or (nodes and nodes.options.label_column)):
        label_file = nodes or feature_file
    if settings.memory_map and not isinstance(feature_file, Path):
        raise DataError("--memory-map needs --features with a .npy array")
    if table is not None:
        trained = None if schema is None or schema.kind in DEFAULTS else schema
        headings = _label_headings(dataset, table, label_file, settings)
        dataset = with_feature_file(dataset, table, settings, headings, trained)
    if source is None:
        dataset = with_nearest_neighbours(dataset, settings.neighbours)
    dataset = grouped(dataset)[0]
    if schema is not None:
        dataset = line_up(dataset, schema)
    elif dataset.schema is None or (settings.default_features and feature_file is None):
        dataset = with_default_features(dataset, settings.default_features)
    dataset = with_targets(dataset, label_file, split or own_split, settings)
    joined = source is None or (isinstance(source, str) and _is_digits(source))
    reasons = {
        "neighbours": not joined and "the edges are given",
        "directed": joined and "nearest rows are joined both ways",
        "repeated": dataset.edge_weight is None and "the edges have no weights",
        "default_features": feature_file
        and dataset.schema
        and dataset.schema.kind not in DEFAULTS
        and "--features is given",
        "text_column category_column": table is None and "there is no table of features",
        "task label_level": not dataset.labelled and "there are no labels",
    }
    without_effect = [
        f"--{name.replace('_', '-')} has no effect, as {reason}."
        for names, reason in reasons.items()
        for name in names.split()
        if reason and options.get(name)
    ]
    if settings.bipartite and dataset.sides is None:
        raise DataError(
            f"--bipartite does not apply to {dataset.name}, whose nodes are of one kind"
        )
    return dataclasses.replace(dataset, notices=(*dict.fromkeys(dataset.notices), *without_effect))


def as_dataset(data: Any, schema: FeatureSchema | None = None) -> Dataset:
    """Whatever `fit` and `embed` take, lined up with `schema` if there is one."""
    if (
        _is_frame(data)
        or _is_network(data)
        or sp.issparse(data)
        or isinstance(data, str | os.PathLike)
    ):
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


def _table(given: Any, role: str, options: ReadOptions) -> Path | Table | None:
    if given is None or isinstance(given, Table):
        return given
    if _is_frame(given) and len(given):
        with parsing(f"the {role}", "a table"):
            return Table(f"the table of {role}", options, from_frame(given))
    if not isinstance(given, str | os.PathLike):
        raise DataError(f"{role} takes a file or a DataFrame with rows, got {type(given).__name__}")
    path = Path(given).expanduser()
    if not path.exists() or path.is_dir():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise DataError(f"--{role} takes a file, and {path} {fault}")
    return path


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
        return (
            read_edge_list(path if content is None else Table(path, options, content), options),
            None,
            split,
        )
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
    dataset: Dataset, features: Path | Table, labels: Path | Table | None, options: ReadOptions
) -> list[str]:
    """Where one table holds both, the labels' columns, which must not become features."""
    if isinstance(labels, Path) and isinstance(features, Path):
        if not labels.samefile(features) or labels.suffix in (".npy", ".npz"):
            return []
    elif labels is not features:
        return []
    table, _, _, columns = open_label_table(features, options, dataset)
    return [*map(table.name, columns)]
