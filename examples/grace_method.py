"""GRACE (Zhu et al., 2020) as a method. Run it as: python grace_method.py [DATA [OUT]]"""

import sys

import torch

from fastgssl import info_nce
from fastgssl.data import Dataset
from fastgssl.models import GCN, Batch, NodeMethod, mlp, register
from fastgssl.train import fit, process_group


@register("grace")
class GRACE(NodeMethod):
    """Matches each node across two augmented views, against all other nodes of both."""

    defaults = {"epochs": 150, "learning_rate": 5e-4, "weight_decay": 1e-5}

    def __init__(self, in_channels: int, hidden_channels: int = 128, *, temperature: float = 0.4):
        super().__init__()
        self.encoder = GCN(in_channels, (2 * hidden_channels, hidden_channels))
        self.head = mlp(*[hidden_channels] * 3, activation=torch.nn.ELU())
        self.temperature = temperature

    def views(self, batch: Batch) -> list[torch.Tensor]:
        views = batch.drop_edges(0.2).mask_features(0.3), batch.drop_edges(0.4).mask_features(0.4)
        return [self.head(view.encode(self.encoder)) for view in views]

    def loss(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return info_nce(a, b, temperature=self.temperature, negatives="both")


if __name__ == "__main__":
    data, out, *_ = *sys.argv[1:], None, None
    ring = Dataset(x=torch.eye(99), edge_index=torch.eye(99).roll(1, 0).nonzero().T)
    with process_group() as group:
        result = fit(GRACE, data or ring, out=out, resume=bool(out), group=group)
    print("accuracy", (result.metrics or {}).get("accuracy"), "loss", result.losses[-1])
