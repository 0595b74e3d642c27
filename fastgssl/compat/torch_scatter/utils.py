"""torch-scatter's `broadcast`, which many scripts import."""

from torch import Tensor

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expand `src` to the shape of `other`. A vector runs along `dim`; else first axes line up.

    >>> broadcast(torch.tensor([0, 1]), torch.empty(2, 3), 0).tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    before = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    after = other.dim() - before - src.dim()
    return src.reshape([1] * before + list(src.shape) + [1] * after).expand_as(other)
