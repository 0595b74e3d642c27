"""The primitives on the CPU. Each wrapper allocates its results and calls a kernel in `csrc/`."""

import torch

from fastgssl.backends.cpp.bank import bank_gather
from fastgssl.backends.cpp.contrast import contrast, contrast_backward
from fastgssl.backends.cpp.distances import (
    kernel_backward,
    kernel_blocks,
    kernel_matrix,
    kernel_sum,
)
from fastgssl.backends.cpp.library import (
    UnavailableError,
    blas_is_slow,
    instruction_set,
    supported_instruction_sets,
)
from fastgssl.backends.cpp.pairwise import softplus_rows, top_k
from fastgssl.backends.cpp.products import products, products_backward
from fastgssl.backends.cpp.rows import (
    bias_prelu,
    bias_prelu_backward,
    row_softplus,
)
from fastgssl.backends.cpp.sampling import keep_mask, sample_neighbours, walks
from fastgssl.backends.cpp.scaled_rows import measure_rows, scaled_rows_backward
from fastgssl.backends.cpp.spmm import build_csr, edge_dot, edit_csr, spmm, spmm_extreme
from fastgssl.backends.cpp.sweep import bank_sweep

__all__ = [
    "bank_gather",
    "bank_sweep",
    "bias_prelu",
    "bias_prelu_backward",
    "blas_is_slow",
    "build_csr",
    "contrast",
    "contrast_backward",
    "edge_dot",
    "edit_csr",
    "instruction_set",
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
    "supported_instruction_sets",
    "top_k",
    "unavailable",
    "walks",
]


def unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    if device.type != "cpu":
        return "it runs on the CPU only"
    if dtype == torch.float64:
        return "it has no float64 kernels"
    try:
        instruction_set()
    except UnavailableError as error:
        return str(error)
    return None
