"""Binary cross entropy over all pairs of rows."""

from torch import Tensor

from fastgssl.backends.primitives.bounds import check_range
from fastgssl.backends.primitives.registry import gradient_like, primitive


def _check_batch(x: Tensor, y: Tensor, batch: Tensor, *_: object) -> None:
    check_range("batch", batch, y.shape[0])


@primitive(_check_batch)
def softplus_sum(
    x: Tensor,
    y: Tensor,
    batch: Tensor,
    positive_weight: Tensor,
    negative_weight: Tensor,
    need_x: bool,
    need_y: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """A weighted binary cross entropy over all pairs, and its gradients, in one pass.

    With s = x[i] . y[j], a pair adds positive_weight[i] softplus(-s) if j == batch[i], and
    negative_weight[i] softplus(s) otherwise. The weights are [N] acc, positive, and may be as
    small as 1 / (N M). Small terms keep their relative accuracy. Returns the 0-d total and its
    gradients with respect to `x` [N, D] and `y` [M, D], all in acc.
    """
    total = positive_weight.new_empty(())
    return total, gradient_like(x, need_x, total), gradient_like(y, need_y, total)
