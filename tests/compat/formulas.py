"""The published formulas of the peers that are scripts, or that `make test` cannot install."""

import math

import torch
from torch.nn import functional as F


def grace_direction(anchors, others, tau):
    """Equation 1 of Zhu et al. (2020), negated, for each anchor."""
    anchors, others = F.normalize(anchors), F.normalize(others)
    between = (anchors @ others.T / tau).exp()
    within = (anchors @ anchors.T / tau).exp()
    return -(between.diag() / (between.sum(1) + within.sum(1) - within.diag())).log()


def grace(h1, h2, tau=0.5, mean=True):
    losses = (grace_direction(h1, h2, tau) + grace_direction(h2, h1, tau)) / 2
    return losses.mean() if mean else losses.sum()


def jensen_shannon(scores, positive, negative):
    """The negated Jensen-Shannon bound of Deep InfoMax, over two masks of pairs."""
    joint = ((math.log(2) - F.softplus(-scores)) * positive).sum() / positive.sum()
    marginals = ((F.softplus(scores) - math.log(2)) * negative).sum() / negative.sum()
    return marginals - joint


def infograph(patches, summaries, batch):
    own = batch[:, None] == torch.arange(len(summaries))
    return jensen_shannon(patches @ summaries.T, own, ~own)


def _reduce_vector(values, members, reduce):
    """Each output element from the values that `members` [S, E] gives it."""
    reductions = {
        "sum": torch.sum,
        "add": torch.sum,
        "mul": torch.prod,
        "mean": lambda v: v.mean() if v.is_floating_point() else v.sum() // len(v),
        "min": lambda v: v[v.argmin()],
        "max": lambda v: v[v.argmax()],
        "logsumexp": lambda v: v.logsumexp(0),
        "std": lambda v: (v - v.mean()).norm() / math.sqrt(max(len(v) - 1, 1) + 1e-6),
    }
    empty = values.new_tensor(1 if reduce == "mul" else 0)
    return torch.stack([reductions[reduce](values[m]) if m.any() else empty for m in members])


def scatter(src, index, dim=-1, dim_size=None, reduce="sum"):
    dim %= src.dim()
    shape = (1,) * dim + (-1,) if index.dim() == 1 else index.shape
    index = index.reshape(*shape, *[1] * (src.dim() - len(shape))).expand_as(src)
    size = int(index.max()) + 1 if dim_size is None else dim_size
    src, index = src.movedim(dim, -1), index.movedim(dim, -1)
    lines = zip(src.reshape(-1, src.shape[-1]), index.reshape(-1, src.shape[-1]), strict=True)
    out = [_reduce_vector(v, i == torch.arange(size)[:, None], reduce) for v, i in lines]
    return torch.stack(out).reshape(*src.shape[:-1], size).movedim(-1, dim)


def segment_csr(src, indptr, reduce="sum"):
    dim, size = indptr.dim() - 1, indptr.shape[-1] - 1
    position = torch.arange(src.shape[dim])[:, None]
    index = (position >= indptr[..., None, :]).sum(-1)  # 0 and size + 1 are outside all segments
    return scatter(src, index, dim, size + 2, reduce).narrow(dim, 1, size)


def scatter_softmax(src, index, dim=-1, dim_size=None):
    return scatter_log_softmax(src, index, dim).exp()


def scatter_log_softmax(src, index, dim=-1, dim_size=None):
    shape = (1,) * (dim % src.dim()) + (-1,) if index.dim() == 1 else index.shape
    index = index.reshape(*shape, *[1] * (src.dim() - len(shape))).expand_as(src)
    return src - scatter(src, index, dim, reduce="logsumexp").gather(dim, index)


def scatter_logsumexp(src, index, dim=-1, dim_size=None):
    return scatter(src, index, dim, dim_size, "logsumexp")


def scatter_std(src, index, dim=-1, dim_size=None):
    return scatter(src, index, dim, dim_size, "std")


def spmm(index, value, m, n, matrix, reduce="sum"):
    return scatter(matrix[..., index[1], :] * value[:, None], index[0], -2, m, reduce)
