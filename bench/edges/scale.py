"""The whole command, from a text file to its folder: seconds, memory, and what it recovers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from bench.edges import store
from bench.markdown import Verdict, replace_table
from fastgssl.bench.registry import dataset
from fastgssl.train import probes

RESULTS = "results/edges_scale.json"
COMMUNITIES, EDGES_PER_NODE, INSIDE = 50, 10, 0.8
_CLUSTERED = 20_000
# The nodes to plant, and the most seconds and GB that the command should take on two cores.
CASES: dict[str, tuple[int | None, float | None, float | None]] = {
    "Cora": (None, 10, None),
    "100,000 nodes": (100_000, None, None),
    "1,000,000 nodes": (1_000_000, 600, 6),
}


def planted(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """[2, E] edges, and each node's community. An id says nothing about its community."""
    random, count = np.random.default_rng(0), nodes * EDGES_PER_NODE
    sources, targets = random.integers(nodes, size=(2, count))
    inside = random.random(count) < INSIDE
    targets += inside * (sources % COMMUNITIES - targets % COMMUNITIES)
    ids = random.permutation(nodes)
    return ids[np.stack((sources, targets))], np.argsort(ids) % COMMUNITIES


def _run(nodes: int | None, folder: Path) -> store.Record:
    import pyarrow as pa
    from pyarrow import csv

    if nodes is None:
        cora = dataset(store.DATASETS["Cora"])
        edges, labels = cora.edge_index.numpy(), cora.labels.numpy()
    else:
        edges, labels = planted(nodes)
    csv.write_csv(pa.table({"source": edges[0], "target": edges[1]}), folder / "edges.csv")
    csv.write_csv(pa.table({"id": np.arange(len(labels)), "label": labels}), folder / "labels.csv")
    arguments = [folder / "edges.csv", "--labels", folder / "labels.csv", "--out", folder / "run"]
    record = _timed([sys.executable, "-m", "fastgssl", "train", "auto", *map(str, arguments)])
    metrics = json.loads((folder / "run/metrics.json").read_bytes())
    ids = np.array((folder / "run/ids.txt").read_text().split(), int)
    rows = np.random.default_rng(0).permutation(len(ids))[:_CLUSTERED]
    embeddings = np.load(folder / "run/embeddings.npy", mmap_mode="r")[rows]
    clusters = probes.clustering_scores(embeddings, torch.from_numpy(labels[ids[rows]]))
    return record | metrics["accuracy"] | {"k_means": clusters.accuracy}


def _timed(command: list[str]) -> store.Record:
    record: store.Record = {}
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout or ():
        record.setdefault("first_line", seconds := time.perf_counter() - start)
        if " epoch 1/" in line:
            record.setdefault("first_step", seconds)
        print(f"{seconds:7.1f} s  {line}", end="", flush=True)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return record | {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "threads": torch.get_num_threads(),
    }


def measure(root: Path, patterns: list[str]) -> None:
    for name, (nodes, _, _) in CASES.items():
        if store.is_wanted(name, patterns):
            with tempfile.TemporaryDirectory() as folder:
                store.add(root / RESULTS, name, _run(nodes, Path(folder)))


def verdicts(root: Path) -> Iterator[Verdict]:
    for name, run in store.read(root / RESULTS).items():
        nodes, seconds, memory = CASES[name]
        what = f"train auto on {name}"
        for field, most, unit in (("seconds", seconds, "s"), ("peak_gb", memory, "GB")):
            if most is not None:
                yield what, f"{most} {unit}", f"{run[field]:.1f} {unit}", run[field] <= most
        if nodes is not None:
            found = run["k_means"]
            yield f"{what}, communities by k-means", "95%", f"{found:.1f}%", found >= 95


def write_tables(root: Path, page: Path) -> None:
    runs, rows = store.read(root / RESULTS), []
    fields = ("seconds", "peak_gb", "first_line", "first_step", "trained", "spectral", "k_means")
    for name in CASES:
        if run := runs.get(name):
            rows.append([name, run["threads"], *(f"{run[field]:.1f}" for field in fields)])
    header = ["Graph", "Threads", "Seconds", "Peak GB", "First line, s", "First step, s"]
    replace_table(page, "edges-scale", [*header, "Probe", "Spectral baseline", "k-means"], rows)
