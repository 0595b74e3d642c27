"""The files that a run puts beside the model and the embeddings."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fastgssl
from fastgssl.data import DataError, Dataset, Split
from fastgssl.data.arrays import open_npz, parsing
from fastgssl.data.features import no_features
from fastgssl.data.ids import count_items, node_ids
from fastgssl.nn.positions import is_symmetric
from fastgssl.train.storage.outputs import (
    CHECKPOINT,
    COMMAND,
    EMBEDDINGS,
    IDS,
    LINKS,
    MODEL,
    RESULTS,
    TARGETS,
    atomic_write,
)

FORMAT_VERSION = 1
_ALL = (*RESULTS, COMMAND, EMBEDDINGS, MODEL, CHECKPOINT)
_SPLIT_PARTS = ("train", "validation", "test")


def check_free(
    folder: Path, inputs: Iterable[str | None], *, overwrite: bool, resume: bool | None = None
) -> None:
    """Refuse, before any work, to replace a run or an input. `resume` is None where not offered."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--out takes a folder, and {folder} is a file")
    present = [name for name in _ALL if (folder / name).exists()]
    taken = {path.resolve() for path in (folder, *(folder / name for name in present))}
    for path in inputs:
        if path and Path(path).resolve() in taken:
            raise FileExistsError(f"--out would write over the input {path}; choose another folder")
    if present == [COMMAND] and not overwrite:
        read_json(folder / COMMAND)  # If it is ours, its run ended before it had anything to lose.
        return
    resumable = COMMAND in present or CHECKPOINT in present
    if present and not overwrite and not (resume and resumable):
        option = " continue it with --resume," if resumable and resume is not None else ""
        raise FileExistsError(
            f"{folder} already holds a run ({present[0]}); choose another folder,{option} "
            "or replace it with --overwrite"
        )


def write_json(path: Path, content: dict[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "fastgssl_version": fastgssl.__version__}
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(header | content, indent=2) + "\n", "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    with parsing(path, "JSON"):
        content = json.loads(path.read_bytes())
        _check_version(path, content["format_version"])
    return content


def _check_version(path: Path, version: int) -> None:
    if version != FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this fastgssl reads {FORMAT_VERSION}"
        )


def row_ids(dataset: Dataset, level: str) -> Iterable[str]:
    """The id of each row of the embeddings."""
    if level == "graph":
        return dataset.ids or map(str, range(dataset.num_graphs or 0))
    return node_ids(dataset) or map(str, range(dataset.num_nodes))


def write_ids(folder: Path, ids: Iterable[str]) -> None:
    with (
        atomic_write(folder / IDS) as partial,
        partial.open("w", encoding="utf-8", newline="") as f,
    ):
        f.writelines(f"{name}\n" for name in ids)


def write_links(folder: Path, dataset: Dataset, hidden: np.ndarray | None) -> None:
    """[2, L], the pairs that `links` must not suggest. Either order of a pair stands for both."""
    edges = dataset.edge_index.cpu()
    kept = (edges[0] < edges[1]).numpy() if is_symmetric(edges) else slice(None)
    # Row by row, the mask needs no array of indices and no copy of the edges that it leaves out.
    seen = np.stack([ends[kept].astype(np.int32) for ends in edges.numpy()])
    parts = [seen, *([] if hidden is None else [hidden])]
    with atomic_write(folder / LINKS) as partial, partial.open("wb") as file:
        np.save(file, np.concatenate(parts, axis=1, dtype=np.int32))


def write_targets(folder: Path, dataset: Dataset, level: str, seed: int) -> None:
    """The labels and the split, so that `evaluate` needs only the folder."""
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "level": level, "seed": seed}
    if dataset.labels_on_nodes and level == "graph":  # These rows cannot be scored on them.
        dataset = dataclasses.replace(dataset, labels=None, targets=None, split=None)
    if dataset.labels is not None:
        arrays |= {"labels": dataset.labels, "classes": _packed(dataset.classes or ())}
    if dataset.targets is not None:
        names = _packed(dataset.target_names or ())
        arrays |= {"targets": dataset.targets, "target_names": names, "task": dataset.task}
    if dataset.sides is not None and level == "node":
        arrays |= {"sides": _packed(dataset.sides)}
    if dataset.split is not None:
        arrays |= {part: getattr(dataset.split, part) for part in _SPLIT_PARTS}
    if dataset.batch is not None and level == "node":
        arrays |= {"batch": dataset.batch, "graph_ids": _packed(row_ids(dataset, "graph"))}
        arrays |= {"labels_on_nodes": dataset.labels_on_nodes}
    with atomic_write(folder / TARGETS) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_targets(folder: Path, rows: int, level: str) -> tuple[Dataset, int]:
    """What the probes need of a run's data, and the run's seed.

    `level` serves for a folder that has neither ids nor targets.
    """
    stored: dict[str, np.ndarray] = {}
    if (folder / TARGETS).exists():
        with open_npz(folder / TARGETS) as arrays:
            _check_version(folder / TARGETS, int(arrays["format_version"]))
            stored, level = dict(arrays), str(arrays["level"])
    ids, batch = read_ids(folder / IDS, rows), torch.arange(rows) if level == "graph" else None
    fields: dict[str, Any] = {"ids": ids}
    if "batch" in stored:
        fields = {"ids": _unpacked(stored["graph_ids"]), "node_ids": ids}
        batch = torch.from_numpy(stored["batch"])
    for name in stored.keys() & {"labels", "targets"}:
        fields[name] = torch.from_numpy(stored[name])
    for name in stored.keys() & {"classes", "target_names", "sides"}:
        fields[name] = tuple(_unpacked(stored[name]))
    for name in stored.keys() & {"task", "labels_on_nodes"}:
        fields[name] = stored[name].item()
    parts = [torch.from_numpy(stored[part]) for part in _SPLIT_PARTS if part in stored]
    dataset = Dataset(
        name=str(folder),
        x=no_features(rows if batch is None else len(batch)),
        edge_index=torch.empty(2, 0),
        batch=batch,
        num_graphs=None if batch is None else len(fields["ids"] or batch),
        split=Split(*parts) if parts else None,
        **fields,
    )
    lengths = {len(fields[name]) for name in fields.keys() & {"labels", "targets"}}
    if dataset.num_nodes != rows or lengths - {count_items(dataset)}:
        raise DataError(f"{folder / TARGETS} does not belong to {folder / EMBEDDINGS}")
    return dataset, int(stored.get("seed", 0))


def read_ids(path: Path, rows: int) -> Sequence[str] | None:
    if not path.exists():
        return None
    with parsing(path, "UTF-8 text"):
        ids = path.read_text("utf-8").removesuffix("\n").split("\n")
    if len(ids) != rows:
        raise DataError(f"{path} has {len(ids):,} ids for {rows:,} embeddings")
    return ids


def _packed(texts: Iterable[str]) -> str:
    return json.dumps(list(texts))


def _unpacked(packed: np.ndarray) -> list[str]:
    return json.loads(str(packed))
