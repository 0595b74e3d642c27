"""Binary cross entropy on strips of X Y^T."""

import math

import torch
from torch import Tensor

from fastgssl.backends.precision import product, softplus
from fastgssl.backends.torch.pairwise import logit_strips
from fastgssl.backends.torch.strips import gradient_for


def softplus_sum(
    x: Tensor,
    y: Tensor,
    batch: Tensor,
    positive_weight: Tensor,
    negative_weight: Tensor,
    need_x: bool,
    need_y: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    x, y = x.to(positive_weight.dtype), y.to(positive_weight.dtype)
    x_grad, y_grad = gradient_for(x, need_x), gradient_for(y, need_y)
    losses = x.new_zeros(len(x))
    for rows, scores in logit_strips(x, y):
        own = batch[rows, None].long()
        positive = scores.gather(1, own)
        scores.scatter_(1, own, -math.inf)
        losses[rows] = negative_weight[rows] * softplus(scores).sum(1)
        losses[rows] += positive_weight[rows] * softplus(-positive[:, 0])
        if need_x or need_y:
            slopes = scores.sigmoid_().mul_(negative_weight[rows, None])
            slopes.scatter_(1, own, -positive_weight[rows, None] * torch.sigmoid(-positive))
        if need_x:
            x_grad[rows] = product(slopes, y)
        if need_y:
            y_grad.addmm_(slopes.T, x[rows])
    return losses.sum(), x_grad, y_grad
