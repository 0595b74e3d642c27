"""The primitives in plain PyTorch, a strip of rows at a time: any device, and float64.

Distances and neighbours wait for the device, since their work depends on values, but never inside a
loop.
"""

import torch

from fastgssl.backends.torch.bank import bank_gather, bank_sweep
from fastgssl.backends.torch.contrast import contrast, contrast_backward
from fastgssl.backends.torch.distances import (
    kernel_backward,
    kernel_blocks,
    kernel_matrix,
    kernel_sum,
)
from fastgssl.backends.torch.products import products, products_backward
from fastgssl.backends.torch.rows import (
    bias_prelu,
    bias_prelu_backward,
    row_softplus,
)
from fastgssl.backends.torch.sampling import keep_mask, sample_neighbours, walks
from fastgssl.backends.torch.scaled_rows import measure_rows, scaled_rows_backward
from fastgssl.backends.torch.softplus import softplus_rows
from fastgssl.backends.torch.spmm import build_csr, edge_dot, edit_csr, spmm, spmm_extreme
from fastgssl.backends.torch.top_k import top_k

__all__ = [
    "bank_gather",
    "bank_sweep",
    "bias_prelu",
    "bias_prelu_backward",
    "build_csr",
    "contrast",
    "contrast_backward",
    "edge_dot",
    "edit_csr",
    "keep_mask",
    "kernel_backward",
    "kernel_blocks",
    "kernel_matrix",
    "kernel_sum",
    "measure_rows",
    "products",
    "products_backward",
    "row_softplus",
    "sample_neighbours",
    "scaled_rows_backward",
    "softplus_rows",
    "spmm",
    "spmm_extreme",
    "top_k",
    "unavailable",
    "walks",
]


def unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    return None
