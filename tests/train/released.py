"""The runs in formats/. Given a folder, this writes them with the fastgssl that is imported."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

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


if __name__ == "__main__":
    for method, settings in RUNS.items():
        folder = Path(sys.argv[1], method)
        for epochs, out in [(2, folder), (4, None)]:
            result = fit(method, rings(method), epochs=epochs, out=out, **SMALL, **settings)
            np.savetxt(folder / f"after_{epochs}_epochs.txt", result.embeddings, fmt="%.6f")
        for name in os.listdir(folder):
            if not name.startswith(("after", "model", "checkpoint")):
                (folder / name).unlink()
