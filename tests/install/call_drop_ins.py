"""Imports every drop-in of an installed fastgssl that has only torch beside it, and calls some."""

import importlib
import pkgutil

import torch
from torch.nn.functional import cross_entropy, logsigmoid, normalize
from torch.testing import assert_close

from fastgssl import compat
from fastgssl.compat.open_clip import ClipLoss, SigLipLoss
from fastgssl.compat.pyg import GCNConv
from fastgssl.compat.torch_scatter import scatter_max

for module in pkgutil.iter_modules(compat.__path__):
    importlib.import_module(f"fastgssl.compat.{module.name}")

torch.manual_seed(0)
a, b = normalize(torch.randn(2, 64, 16), dim=2)
logits, own = 10 * a @ b.T, torch.arange(64)
scale, bias = torch.tensor(10.0), torch.tensor(-5.0)
assert_close(
    ClipLoss()(a, b, scale), (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2
)
signs = 2 * torch.eye(64) - 1
assert_close(SigLipLoss()(a, b, scale, bias), -logsigmoid(signs * (logits + bias)).sum() / 64)
assert_close(scatter_max(a, own // 8, dim=0)[0], a.view(8, 8, 16).amax(1))
layer, swaps = GCNConv(16, 4, bias=False), torch.stack([own, own ^ 1])
assert_close(layer(a, swaps), layer.lin((a + a[own ^ 1]) / 2))
