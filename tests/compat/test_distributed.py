"""The drop-ins' distributed options, rank by rank, against their peers on the same ranks."""

import functools
import itertools

import pytest
import torch

from bench.peers import load
from fastgssl.compat import lightly, open_clip
from tests.compat.peers import peer
from tests.contract.tolerance import assert_close
from tests.distributed.ranks import run_on_ranks

CLIP_MODES = list(itertools.product([False, True], repeat=2))  # local_loss, gather_with_grad
SIGLIP_EXCHANGES = ["gather", "shift", "bidir", "reduce"]
UNEQUAL = [5, 0, 3]


def evaluate(loss, *inputs, dtype=torch.float32):
    leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
    value = loss(*leaves)
    return [value.detach(), *torch.autograd.grad(0.7 * value, leaves)]


def views(seed, count=6):
    return torch.randn(2, count, 5, generator=torch.Generator().manual_seed(seed))


def clip_results(group, mode):
    losses = [
        module.ClipLoss(*mode, rank=group.rank(), world_size=group.size())
        for module in (open_clip, load("open_clip.loss"))
    ]
    inputs = *views(group.rank()), torch.tensor(1.5)
    return evaluate(losses[0], *inputs), evaluate(losses[1], *inputs, dtype=torch.float64)


def siglip_results(group, exchange):
    place = {"rank": group.rank(), "world_size": group.size(), "dist_impl": exchange}
    ours, theirs = (module.SigLipLoss(**place) for module in (open_clip, load("open_clip.loss")))
    inputs = *views(group.rank()), torch.tensor(1.5), torch.tensor(-2.0)
    return evaluate(ours, *inputs), evaluate(theirs, *inputs, dtype=torch.float64)


def lightly_results(group, size):
    results = []
    theirs = load("lightly.loss.ntx_ent_loss")
    for module, dtype in ((lightly, torch.float32), (theirs, torch.float64)):
        torch.manual_seed(0)
        loss = module.NTXentLoss(0.3, size, gather_distributed=True).to(dtype)
        steps = [evaluate(loss, *views(10 * s + group.rank()), dtype=dtype) for s in range(4)]
        results.append([*itertools.chain(*steps), loss.memory_bank.bank])
    return results


def uneven_losses(**place):
    """Losses whose mean over the ranks, at `place`, is the loss of one process with all rows."""
    torch.manual_seed(0)
    clip = open_clip.ClipLoss(False, True, **place)
    anchors_only = open_clip.ClipLoss(True, False, **place)
    return [
        functools.partial(clip, logit_scale=2.0),
        functools.partial(open_clip.SigLipLoss(**place), logit_scale=2.0, logit_bias=-1.0),
        lightly.NTXentLoss(gather_distributed=True),
        lightly.NTXentLoss(0.3, (20, 5), gather_distributed=True),
        lambda a, b: anchors_only(a, b, 2.0) if place else one_sided(a, b),
    ]


def one_sided(a, b):
    own = torch.arange(len(a))
    directions = (2 * x @ y.detach().T for x, y in ((a, b), (b, a)))
    return sum(torch.nn.functional.cross_entropy(logits, own) for logits in directions) / 2


def unequal_results(group):
    shards = views(0, sum(UNEQUAL)).split(UNEQUAL, 1)[group.rank()]
    losses = uneven_losses(rank=group.rank(), world_size=group.size())
    return [evaluate(loss, *shards) for loss in losses]


def error_with_one_wrong_rank(group):
    try:
        open_clip.ClipLoss(rank=min(group.rank(), 1), world_size=group.size())(*views(0), 1.0)
    except ValueError as error:
        return str(error)


def everything(group):
    results = {mode: clip_results(group, mode) for mode in CLIP_MODES}
    results |= {exchange: siglip_results(group, exchange) for exchange in SIGLIP_EXCHANGES}
    results |= {size: lightly_results(group, size) for size in (0, (40, 5))}
    return results | {"unequal": unequal_results(group), "error": error_with_one_wrong_rank(group)}


@pytest.mark.slow
def test_three_ranks():
    """One test, so that parallel workers start the ranks only once."""
    peer("open_clip.loss")
    peer("lightly.loss.ntx_ent_loss")
    ranks = run_on_ranks(3, everything)
    for setting in [*CLIP_MODES, *SIGLIP_EXCHANGES, 0, (40, 5)]:
        ours, theirs = zip(*(results[setting] for results in ranks), strict=True)
        if setting == (True, True):
            # Each logit is computed on one rank, so only the mean, which DDP takes, is the peer's.
            ours, theirs = (with_mean_of_last(results) for results in (ours, theirs))
        for actual, exact in zip(itertools.chain(*ours), itertools.chain(*theirs), strict=True):
            if exact.numel():
                assert_close(actual, exact, name=f"setting {setting}")
    check_unequal_rows([results["unequal"] for results in ranks])
    assert all("rank and world_size must be" in results["error"] for results in ranks)


def with_mean_of_last(ranks):
    mean = torch.stack([results[-1] for results in ranks]).mean()
    return [[*results[:-1], mean] for results in ranks]


def check_unequal_rows(ranks):
    """The peers need equal rows. Ours keep the mean over the ranks at the one-process loss."""
    for loss, results in zip(uneven_losses(), zip(*ranks, strict=True), strict=True):
        value, *gradients = evaluate(loss, *views(0, sum(UNEQUAL)), dtype=torch.float64)
        values, *shards = zip(*results, strict=True)
        assert_close(torch.stack(values).mean(), value)
        for parts, gradient in zip(shards, gradients, strict=True):
            assert_close(torch.cat(parts) / len(ranks), gradient)
