"""The lists that torch-scatter's tests, and tests modelled on them, take their cases from."""

from typing import Any

import torch
from torch import Tensor

from fastgssl.compat.torch_scatter._arguments import REDUCES

__all__ = ["devices", "dtypes", "grad_dtypes", "reductions", "tensor"]

reductions = list(REDUCES)
grad_dtypes = [torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, *grad_dtypes, torch.int32, torch.int64]
devices = [torch.device(name) for name in ["cpu", "cuda:0"][: 1 + torch.cuda.is_available()]]


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    """Nested lists as a tensor, cast after it is made so that floats may become integers.

    >>> tensor([1.5], torch.int64, torch.device("cpu"))
    tensor([1])
    """
    return x if x is None else torch.tensor(x).to(device, dtype)
