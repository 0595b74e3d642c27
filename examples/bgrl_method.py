"""BGRL (Thakoor et al., 2022) as a method. Run it as: python bgrl_method.py [DATA [OUT]]"""

import copy
import sys

import torch

from fastgssl.data import Dataset
from fastgssl.models import GCN, Batch, NodeMethod, mlp, register
from fastgssl.train import fit, process_group


@register("bgrl")
class BGRL(NodeMethod):
    defaults = {"epochs": 100, "optimizer": "adamw", "schedule": "cosine", "warmup": 0.1}

    def __init__(self, in_channels: int, hidden_channels: int = 256, *, momentum: float = 0.99):
        super().__init__()
        self.encoder, self.head = GCN(in_channels, hidden_channels), mlp(*[hidden_channels] * 3)
        self.teacher, self.momentum = copy.deepcopy(self.encoder).requires_grad_(False), momentum

    def views(self, batch: Batch) -> list[torch.Tensor]:
        a, b = (batch.drop_edges(0.5).mask_features(0.3) for _ in range(2))
        return [view.encode(net) for net in (self.encoder, self.teacher) for view in (a, b)]

    def loss(self, *views: torch.Tensor) -> torch.Tensor:
        a, b, *slow = ((z - z.mean(0)) / (z.var(0) + 1e-5).sqrt() for z in views)  # BatchNorm
        return 1 - torch.cosine_similarity(self.head(torch.cat([b, a])), torch.cat(slow)).mean()

    def advance(self, *views: torch.Tensor) -> None:
        for slow, fast in zip(self.teacher.parameters(), self.encoder.parameters(), strict=True):
            slow.lerp_(fast, 1 - self.momentum)


if __name__ == "__main__":
    data, out, *_ = *sys.argv[1:], None, None
    ring = Dataset(x=torch.eye(99), edge_index=torch.eye(99).roll(1, 0).nonzero().T)
    with process_group() as group:
        result = fit(BGRL, data or ring, out=out, resume=bool(out), group=group)
    print("accuracy", (result.metrics or {}).get("accuracy"), "loss", result.losses[-1])
