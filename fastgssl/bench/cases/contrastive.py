"""InfoNCE within the batch and against a memory bank."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

import fastgssl
from fastgssl.bench.registry import OURS, Case, Inputs, Shape, Work

TAU = 0.1


def views(shape: Shape) -> Inputs:
    return {"a": shape.rows(), "b": shape.rows()}


def products(count: int, shape: Shape) -> Work:
    """`count` N x N x D products, over two views and their gradients."""
    return Work(count * 2 * shape.n**2 * shape.d, 4 * shape.n * shape.d * shape.dtype.itemsize)


# The logits and two gradients. A plan that does not keep the logits forms them a second time.
cross = Case("info_nce_cross", views, 8192, 128, lambda s, _: products(3, s))
# Three products between the views, and within each view one triangle and one gradient.
both = Case("info_nce_both", views, 6144, 128, lambda s, _: products(6, s))


@cross.contender(OURS)
def _(a: Tensor, b: Tensor) -> Tensor:
    return fastgssl.info_nce(a, b, temperature=TAU)


@cross.contender("eager", compiled="compiled", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    logits, own = (normalize(a) / TAU) @ normalize(b).T, torch.arange(len(a), device=a.device)
    # Column-wise log_softmax is quicker than cross entropy on the transpose.
    return (cross_entropy(logits, own) - logits.log_softmax(0).diagonal().mean()) / 2


@cross.contender("eager, one exp", compiled="compiled, one exp", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    a, b = normalize(a) / TAU, normalize(b)
    exp = (a @ b.T).exp_()
    return ((exp.sum(1).log() + exp.sum(0).log()) / 2 - (a * b).sum(1)).mean()


@both.contender(OURS)
def _(a: Tensor, b: Tensor) -> Tensor:
    return fastgssl.info_nce(a, b, temperature=TAU, negatives="both")


@both.contender("eager", compiled="compiled", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    a, b = normalize(a) / math.sqrt(TAU), normalize(b) / math.sqrt(TAU)
    rows, between = torch.arange(len(a), device=a.device), (a @ b.T).exp()
    own = rows[:, None] == rows
    a_sums = between.sum(1) + (a @ a.T).masked_fill_(own, -math.inf).exp().sum(1)
    b_sums = between.sum(0) + (b @ b.T).masked_fill_(own, -math.inf).exp().sum(1)
    return ((a_sums.log() + b_sums.log()) / 2 - (a * b).sum(1)).mean()


@both.contender("eager, one exp", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    """No mask: each row's own term is subtracted, which costs digits but no pass."""
    a, b = normalize(a) / math.sqrt(TAU), normalize(b) / math.sqrt(TAU)
    between = (a @ b.T).exp_()
    a_sums = between.sum(1) + (a @ a.T).exp_().sum(1) - a.square().sum(1).exp()
    b_sums = between.sum(0) + (b @ b.T).exp_().sum(1) - b.square().sum(1).exp()
    return ((a_sums.log() + b_sums.log()) / 2 - (a * b).sum(1)).mean()


@both.contender("eager, stacked", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    z = normalize(torch.cat((a, b)))
    logits = ((z / TAU) @ z.T).fill_diagonal_(-math.inf)
    return cross_entropy(logits, torch.arange(len(z), device=z.device).roll(len(a)))


def few_anchors(shape: Shape) -> Inputs:
    return {"a": shape.rows(), "b": shape.rows(max(shape.n, 15_000))}


few = Case(
    "one_way_info_nce",
    few_anchors,
    100,
    2000,
    lambda s, x: Work(3 * 2 * s.n * x["b"].numel(), 2 * x["b"].nbytes),
)
few.contender(OURS)(lambda a, b: fastgssl.info_nce(a, b, temperature=TAU, symmetric=False))


@few.contender("eager", compiled="compiled", widen=True)
def _(a: Tensor, b: Tensor) -> Tensor:
    # Scaling the few logits is cheaper than normalising the many rows.
    logits = (normalize(a) / TAU) @ b.T / torch.linalg.vector_norm(b, dim=1)
    return cross_entropy(logits, torch.arange(len(a), device=a.device))


BANK_ROWS, NEGATIVES, QUEUE_ROWS = 22_470, 1024, 65_536


def bank_inputs(shape: Shape) -> Inputs:
    bank = normalize(shape.rows(BANK_ROWS, grad=False))
    index = torch.randint(BANK_ROWS, (shape.n, NEGATIVES))
    return {"query": shape.rows(), "positive": shape.rows(), "bank": bank, "index": index}


def gathered(shape: Shape, inputs: Inputs) -> Work:
    pairs, row = shape.n * NEGATIVES, shape.d * shape.dtype.itemsize
    return Work(4 * pairs * shape.d, pairs * (row + 8), BANK_ROWS * row)


softmax = Case("bank_info_nce", bank_inputs, 4096, 128, gathered)
binary = Case("bank_nce", bank_inputs, 4096, 128, gathered)
LOG_Z = 10.0


def by_gather(query: Tensor, bank: Tensor, index: Tensor) -> Tensor:
    return torch.bmm(bank[index], query[:, :, None])[:, :, 0]


def by_product(query: Tensor, bank: Tensor, index: Tensor) -> Tensor:
    return (query @ bank.T).gather(1, index)


def by_fused_gather(query: Tensor, bank: Tensor, index: Tensor) -> Tensor:
    return (bank[index] * query[:, None]).sum(2)


def softmax_loss(positives: Tensor, logits: Tensor) -> Tensor:
    return softplus(logits.logsumexp(1) - positives).mean()


def binary_loss(positives: Tensor, logits: Tensor) -> Tensor:
    offset = LOG_Z + math.log(NEGATIVES / BANK_ROWS)
    return (softplus(offset - positives) + softplus(logits - offset).sum(1)).mean()


def bank_peer(
    logits_of: Callable[..., Tensor], loss: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    def peer(query: Tensor, positive: Tensor, bank: Tensor, index: Tensor) -> Tensor:
        query = normalize(query) / TAU
        return loss((query * normalize(positive)).sum(1), logits_of(query, bank, index))

    return peer


softmax.contender(OURS)(lambda **inputs: fastgssl.bank_info_nce(**inputs, temperature=TAU))
binary.contender(OURS)(lambda **inputs: fastgssl.bank_nce(**inputs, temperature=TAU, log_z=LOG_Z))
for case, loss in ((softmax, softmax_loss), (binary, binary_loss)):
    case.contender("eager gather", widen=True)(bank_peer(by_gather, loss))
    case.contender("eager product, then gather", widen=True)(bank_peer(by_product, loss))
    case.contender("unfused", compiled="compiled gather")(bank_peer(by_fused_gather, loss))
    del case.contenders["unfused"]  # it is written for the compiler, and eagerly is no rival


def whole_bank(shape: Shape, rows: int) -> Inputs:
    bank = normalize(shape.rows(rows, grad=False))
    return {"query": shape.rows(), "positive": shape.rows(), "bank": bank}


def two_products(shape: Shape, inputs: Inputs) -> Work:
    return Work(2 * 2 * shape.n * inputs["bank"].numel(), inputs["bank"].nbytes)


def against_every_row(query: Tensor, positive: Tensor, bank: Tensor) -> Tensor:
    query = normalize(query) / TAU
    own = (query * normalize(positive)).sum(1)
    return softplus((query @ bank.T).exp_().sum(1).log() - own).mean()


queue = Case("bank_info_nce_queue", lambda s: whole_bank(s, QUEUE_ROWS), 1024, 128, two_products)
square = Case("whole_bank_info_nce", lambda s: whole_bank(s, s.n), 8192, 128, two_products)
for case in (queue, square):
    case.contender(OURS)(lambda **inputs: fastgssl.bank_info_nce(**inputs, temperature=TAU))
    case.contender("eager", compiled="compiled", widen=True)(against_every_row)
