"""The bilinear discriminator's two losses."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

import fastgssl
from fastgssl.bench.registry import OURS, Case, Inputs, Shape, Work


def batch_of_graphs(shape: Shape) -> Inputs:
    graphs = min(1024, max(2, shape.n // 16))
    summaries = (shape.rows(graphs, grad=False) / shape.d**0.5).requires_grad_()
    batch = torch.arange(shape.n) * graphs // shape.n
    return {"patches": shape.rows(), "summaries": summaries, "batch": batch}


def three_products(shape: Shape, inputs: Inputs) -> Work:
    return Work(3 * 2 * shape.n * inputs["summaries"].numel(), 2 * inputs["patches"].nbytes)


local_global = Case("local_global_loss", batch_of_graphs, 60_000, 96, three_products)
local_global.contender(OURS)(fastgssl.local_global_loss)


@local_global.contender("eager", compiled="compiled", widen=True)
def _(patches: Tensor, summaries: Tensor, batch: Tensor) -> Tensor:
    own = (patches * summaries.index_select(0, batch)).sum(1)
    negatives = softplus(patches @ summaries.T).sum(1) - softplus(own)
    return softplus(-own).mean() + negatives.mean() / (len(summaries) - 1)


def real_and_corrupted(shape: Shape) -> Inputs:
    weight = (shape.rows(shape.d, grad=False) / shape.d).requires_grad_()
    summary = shape.rows(1, grad=False)[0].requires_grad_()
    return {
        "positive": shape.rows(),
        "negative": shape.rows(),
        "summary": summary,
        "weight": weight,
    }


def read_and_written(shape: Shape, inputs: Inputs) -> Work:
    size = 4 * inputs["positive"].nbytes
    return Work(10 * shape.n * shape.d, size, size)


dgi = Case("dgi_loss", real_and_corrupted, 20_000, 512, read_and_written)
dgi.contender(OURS)(fastgssl.dgi_loss)


@dgi.contender("eager", compiled="compiled", widen=True)
def _(positive: Tensor, negative: Tensor, summary: Tensor, weight: Tensor) -> Tensor:
    vector = weight @ summary
    return (softplus(-(positive @ vector)).mean() + softplus(negative @ vector).mean()) / 2
