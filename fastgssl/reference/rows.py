"""Formulas that treat each row or element alone."""

import torch
from torch import Tensor


def bias_prelu(x: Tensor, bias: Tensor, slope: Tensor) -> Tensor:
    """prelu(x + bias, slope), for `x` [N, D], `bias` [D] and `slope` [D] or [1].

    >>> x = torch.tensor([[-3.0, 1.0]])
    >>> fastgssl.reference.bias_prelu(x, torch.ones(2), torch.tensor([0.5])).tolist()
    [[-1.0, 2.0]]
    """
    shifted = x + bias
    return torch.where(shifted > 0, shifted, slope * shifted)


def softplus(x: Tensor) -> Tensor:
    """log(1 + e^x), without the cut-off at 20 of torch's own."""
    return -torch.nn.functional.logsigmoid(-x)


def square_root(squares: Tensor) -> Tensor:
    """The square root, with zero gradient at zero."""
    return squares.masked_fill(squares == 0, 1).sqrt().masked_fill(squares == 0, 0)


def unit_rows(x: Tensor) -> Tensor:
    """Rows of length 1. A zero row stays zero and gets zero gradient."""
    lengths = square_root(x.square().sum(-1, keepdim=True))
    return (x / lengths.masked_fill(lengths == 0, 1)).masked_fill(lengths == 0, 0)


def reduce_rows(losses: Tensor, reduction: str) -> Tensor:
    return {"mean": losses.mean(), "sum": losses.sum(), "none": losses}[reduction]
