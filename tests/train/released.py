"""The runs in formats/. Given a folder, this writes them with the fastgssl that is imported."""

import copy
import gzip
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch

from fastgssl import models
from fastgssl.data import Dataset
from fastgssl.train import fit

SMALL = {"hidden_channels": 4, "learning_rate": 0.01}
RUNS = {
    "dgi": {"scaling": "standard"},
    "cgnn": {"num_negatives": 3, "fanout": (2,), "batch_nodes": 6},
    "mlgcl": {"k": 2, "metric": "gaussian"},
    "infograph": {"num_layers": 1, "batch_size": 2},
    "seed": {"num_walks": 3, "walk_length": 1, "embedding": "fourier", "batch_size": 2},
}


def rings(method):
    """One ring of 12 nodes or, for a graph method, four rings of 3. Edges have attributes."""
    nodes, size = torch.arange(12), 3 if method in ("infograph", "seed") else 12
    return Dataset(
        x=(nodes[:, None] * torch.tensor([3, 5, 7]) % 13).float(),
        edge_index=torch.stack([nodes, nodes // size * size + (nodes + 1) % size]),
        edge_attr=(nodes[:, None] % torch.tensor([2, 5])).float(),
        **({"batch": nodes // size, "num_graphs": 4} if size == 3 else {}),
    )


def write_pickles(path):
    """Whole models after a step, each with its arguments, its next loss and its embeddings."""
    star = {"num_layers": 1, "num_targets": 2}
    built = [
        fit("dgi", rings("dgi"), epochs=1, hidden_channels=2, architecture="sage").model,
        models.CGNN(3, 2, num_negatives=3),
        models.MLGCL(3, 2, k=2, metric="gaussian", num_layers=1),
        models.InfoGraph(3, 2, num_layers=1),
        models.InfoGraphStar(3, 2, **star),
        models.SEED(3, 2, num_walks=3, walk_length=1, embedding="fourier"),
    ]
    records = []
    for number, model in enumerate(built):
        data = rings("dgi" if number < 3 else "seed")
        arguments = [part for part in (data.x, data.edge_index, data.batch) if part is not None]
        y = {"y": torch.tensor([0, 1, -1, 1])} if number == 4 else {}
        model.train()(*arguments, **y)
        later = copy.deepcopy(model)
        torch.manual_seed(1)
        with torch.no_grad():
            results = later(*arguments, **y), later.eval().embed(*arguments)
        records.append((model, arguments, y, results))
    path.write_bytes(gzip.compress(pickle.dumps(records)))


if __name__ == "__main__":
    write_pickles(Path(sys.argv[1], "models.pickle.gz"))
    for method, settings in RUNS.items():
        folder = Path(sys.argv[1], method)
        for epochs, out in [(2, folder), (4, None)]:
            result = fit(method, rings(method), epochs=epochs, out=out, **SMALL, **settings)
            np.savetxt(folder / f"after_{epochs}_epochs.txt", result.embeddings, fmt="%.6f")
        for name in os.listdir(folder):
            if not name.startswith(("after", "model", "checkpoint")):
                (folder / name).unlink()
