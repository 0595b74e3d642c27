"""Functions that take several reductions."""

from fastgssl.compat.torch_scatter.composite.logsumexp import scatter_logsumexp
from fastgssl.compat.torch_scatter.composite.softmax import scatter_log_softmax, scatter_softmax
from fastgssl.compat.torch_scatter.composite.std import scatter_std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]
