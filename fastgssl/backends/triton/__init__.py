"""The primitives on a GPU. Each launcher allocates its results and runs kernels from `kernels/`."""

import torch

from fastgssl.backends.torch.products import products, products_backward
from fastgssl.backends.torch.spmm import build_csr, edit_csr
from fastgssl.backends.triton.bank import bank_gather, bank_sweep
from fastgssl.backends.triton.contrast import contrast, contrast_backward
from fastgssl.backends.triton.distances import (
    kernel_backward,
    kernel_blocks,
    kernel_matrix,
    kernel_sum,
)
from fastgssl.backends.triton.launch import INTERPRETED
from fastgssl.backends.triton.rows import (
    bias_prelu,
    bias_prelu_backward,
    row_softplus,
)
from fastgssl.backends.triton.sampling import keep_mask, sample_neighbours, walks
from fastgssl.backends.triton.scaled_rows import measure_rows, scaled_rows_backward
from fastgssl.backends.triton.softplus import softplus_rows
from fastgssl.backends.triton.spmm import edge_dot, spmm, spmm_extreme
from fastgssl.backends.triton.top_k import top_k

# `build_csr` is a stable radix sort and `edit_csr` a few scans. PyTorch runs those on CUB, whose
# single-pass forms need the messages between programs that these kernels do without.
# The plain products go to cuBLAS.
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
    if dtype == torch.float64:
        return "it has no float64 kernels"
    if device.type == "cpu" and INTERPRETED:
        return None
    if device.type != "cuda":
        return "it needs a GPU, or TRITON_INTERPRET=1 for CPU tensors"
    capability = torch.cuda.get_device_capability(device)
    if torch.version.hip is None and capability < (8, 0):
        return "it needs compute capability 8.0, and this card has {}.{}".format(*capability)
    return None
