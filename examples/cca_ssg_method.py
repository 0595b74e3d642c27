"""CCA-SSG (Zhang et al., 2021) as a method. Run it as: python cca_ssg_method.py [DATA [OUT]]"""

import sys

import torch

from fastgssl.data import Dataset
from fastgssl.models import GCN, Batch, NodeMethod, register
from fastgssl.train import fit, process_group


@register("cca-ssg")
class CCASSG(NodeMethod):
    """Makes two views agree and their columns uncorrelated, with no negatives."""

    defaults = {"epochs": 40}

    def __init__(self, in_channels: int, hidden_channels: int = 512, *, trade_off: float = 1e-3):
        super().__init__()
        self.encoder = GCN(in_channels, hidden_channels)
        self.trade_off = trade_off

    def views(self, batch: Batch) -> list[torch.Tensor]:
        return [batch.drop_edges(0.4).mask_features(0.1).encode(self.encoder) for _ in range(2)]

    def loss(self, *views: torch.Tensor) -> torch.Tensor:
        a, b = (torch.nn.functional.normalize(z - z.mean(0), dim=0) for z in views)
        eye = torch.eye(a.shape[1], device=a.device)
        redundancy = sum((z.T @ z - eye).square().sum() for z in (a, b))
        return (a - b).square().sum() / 2 + self.trade_off * redundancy


if __name__ == "__main__":
    data, out, *_ = *sys.argv[1:], None, None
    ring = Dataset(x=torch.eye(99), edge_index=torch.eye(99).roll(1, 0).nonzero().T)
    with process_group() as group:
        result = fit(CCASSG, data or ring, out=out, resume=bool(out), group=group)
    print("accuracy", (result.metrics or {}).get("accuracy"), "loss", result.losses[-1])
