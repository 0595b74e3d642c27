"""One call from a name, a folder or a file to a `Dataset`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import torch

from fastgssl.data import ids as identify
from fastgssl.data.dataset import DataError, Dataset, FeatureSchema
from fastgssl.data.edge_list import read_edge_list
from fastgssl.data.feature_files import with_feature_file
from fastgssl.data.features import line_up, with_default_features
from fastgssl.data.graph_arrays import read_npy_edges, read_npz
from fastgssl.data.label_files import open_label_table, with_label_file, with_split_folder
from fastgssl.data.options import ReadOptions
from fastgssl.data.points import read_digits, with_nearest_neighbours, without_edges
from fastgssl.data.public.download import named_folder
from fastgssl.data.public.folders import dataset_home, read_folder
from fastgssl.data.public.tu import read_tu_zip
from fastgssl.data.pyg import from_pyg

PathLike = str | os.PathLike[str]

_EDGE_LIST_OPTIONS = ("source_column", "target_column", "weight_column", "graph_column")


def read_dataset(
    source: PathLike | None,
    *,
    features: PathLike | None = None,
    labels: PathLike | None = None,
    split: PathLike | None = None,
    schema: FeatureSchema | None = None,
    **options: Any,
) -> Dataset:
    """Read a public dataset by name or from its folder, an npz file, or an edge list.

    Args:
        source: None joins each row of `features` to its nearest rows.
        features: A table of ids and numbers, or a .npy or .npz array whose row i is node i.
        labels: A table of ids and classes, or a .npy array. For a set, the ids are graphs'.
        split: A folder of train, val and test files. A dataset's own `split/` is found.
        schema: The `schema` of a model's training data, to line the features up with.
        options: The command line's flags for reading, such as `directed` or `weight_column`.

    Raises:
        DataError: with the file, the line and the option that settles the matter.
    """
    settings = ReadOptions(**options)
    feature_file, label_file = _file(features, "features"), _file(labels, "labels")
    if source is not None:
        dataset, own_split = _read_source(os.fspath(source), settings)
    elif feature_file is not None:
        dataset, own_split = without_edges(feature_file.stem), None
    else:
        raise DataError("give the data: a folder, a file, or a name such as Cora or digits")
    if feature_file is not None:
        heading = _label_heading(dataset, feature_file, label_file, settings)
        dataset = with_feature_file(dataset, feature_file, settings, heading)
    elif settings.memory_map:
        raise DataError("--memory-map needs --features with a .npy array")
    if source is None:
        dataset = with_nearest_neighbours(dataset, settings.neighbours)
    dataset = _grouped(dataset)
    if schema is not None:
        dataset = line_up(dataset, schema)
    elif dataset.schema is None or (settings.default_features and feature_file is None):
        dataset = with_default_features(dataset, settings.default_features)
    dataset = dataset.noting(*_without_effect(options, dataset, source, feature_file))
    return with_targets(dataset, label_file, split or own_split, settings)


def with_targets(
    dataset: Dataset, labels: PathLike | None, split: PathLike | None, options: ReadOptions
) -> Dataset:
    """`dataset` with these labels and this split in place of its own."""
    if (label_file := _file(labels, "labels")) is not None:
        dataset = with_label_file(dataset, label_file, options)
    elif options.label_column is not None:
        raise DataError("--label-column needs --labels, which may name the same file as --features")
    if split is not None:
        dataset = with_split_folder(dataset, Path(split).expanduser(), options)
    return dataset


def _without_effect(
    options: dict[str, Any], dataset: Dataset, source: PathLike | None, features: Path | None
) -> list[str]:
    """A notice for each option that was given, and that this data leaves nothing to do."""
    joined = source is None or _is_digits(os.fspath(source))
    reasons = {
        "neighbours": not joined and "the edges are given",
        "directed": joined and "nearest rows are joined both ways",
        "repeated": dataset.edge_weight is None and "the edges have no weights",
        "default_features": features is not None and "--features is given",
    }
    return [
        f"--{name.replace('_', '-')} has no effect, as {reason}."
        for name, reason in reasons.items()
        if reason and options.get(name)
    ]


def _is_digits(source: str) -> bool:
    return source.casefold() == "digits" and not Path(source).exists()


def _file(name: PathLike | None, role: str) -> Path | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    if not path.exists() or path.is_dir():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise DataError(f"--{role} takes a file, and {path} {fault}")
    return path


def _read_source(source: str, options: ReadOptions) -> tuple[Dataset, Path | None]:
    """The data, and the folder of the split that lies beside it."""
    if _is_digits(source):
        return read_digits(options.neighbours), None
    path = Path(source).expanduser()
    if not path.exists():
        path = named_folder(source)
    dataset = _read_graph(path, options)
    if not dataset.edge_index.numel():
        dataset = dataset.noting(f"{dataset.name} has no edges.")
    split = dataset_home(path) / "split"
    return dataset, split if split.is_dir() else None


def _read_graph(path: Path, options: ReadOptions) -> Dataset:
    if not path.is_dir() and path.suffix not in (".npy", ".npz", ".zip"):
        return read_edge_list(path, options)
    for name in _EDGE_LIST_OPTIONS:
        if getattr(options, name) is not None:
            raise DataError(f"--{name.replace('_', '-')} is for an edge list, which {path} is not")
    if path.is_dir():
        return read_folder(path, directed=options.directed)
    if path.suffix == ".npy":
        return read_npy_edges(path, path.stem, directed=options.directed)
    if path.suffix == ".npz":
        return read_npz(path, path.stem, directed=options.directed, repeated=options.repeated)
    return read_tu_zip(path, path.stem)


def _label_heading(
    dataset: Dataset, features: Path, labels: Path | None, options: ReadOptions
) -> str | None:
    """Where one table holds both, the labels' column, which must not become a feature."""
    if labels is None or not labels.samefile(features) or labels.suffix in (".npy", ".npz"):
        return None
    known = set(identify.spelled(dataset.ids, identify.count_items(dataset)))
    table, _, column = open_label_table(labels, options, known)
    return table.name(column)


def _grouped(dataset: Dataset) -> Dataset:
    """Sort a set's nodes and edges by graph."""
    if dataset.batch is None or bool((dataset.batch.diff() >= 0).all()):
        return dataset
    batch, nodes = dataset.batch.sort(stable=True)
    edge_index = nodes.argsort()[dataset.edge_index]
    edges = torch.argsort(edge_index[0], stable=True)
    node_ids = identify.spelled(dataset.node_ids, dataset.num_nodes)
    return dataclasses.replace(
        dataset,
        x=dataset.x[nodes],
        memory_mapped=False,
        edge_index=edge_index[:, edges],
        edge_weight=None if dataset.edge_weight is None else dataset.edge_weight[edges],
        batch=batch,
        node_ids=[node_ids[node] for node in nodes.tolist()],
    )


def as_dataset(data: Any, schema: FeatureSchema | None = None) -> Dataset:
    """Whatever `fit` and `embed` take, lined up with `schema` if there is one."""
    dataset = data if isinstance(data, Dataset) else from_pyg(data)
    if schema is None or dataset.schema in (None, schema):
        return dataset
    return line_up(dataset, schema)
