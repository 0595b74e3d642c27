"""`SigLipLoss` against OpenCLIP's. tests/compat/test_distributed.py compares them across ranks."""

import pytest
import torch
from torch.nn.functional import normalize

from fastgssl.compat.open_clip import SigLipLoss
from tests.compat.peers import peer
from tests.contract.tolerance import assert_matches


def features(count=45):
    return [normalize(torch.randn(count, 8)).requires_grad_() for _ in range(2)]


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(("scale", "bias"), [(10.0, -10.0), (100.0, None)])
@pytest.mark.parametrize("options", [{}, {"chunk_size": 16, "cache_labels": True}])
def test_values_and_gradients(shape, scale, bias, options):
    learned = [x and torch.full(shape, x, requires_grad=True) for x in (scale, bias)]
    theirs = peer("open_clip.loss").SigLipLoss(**options)
    assert_matches(SigLipLoss(**options), theirs, *features(), *learned)


def test_one_row_and_the_dictionary():
    inputs = *features(1), torch.tensor(3.0), torch.tensor(-1.0)
    losses = SigLipLoss(), peer("open_clip.loss").SigLipLoss()
    torch.testing.assert_close(*(loss(*inputs, output_dict=True) for loss in losses))


def test_a_long_sum_in_float16_is_finite():
    rows, one = torch.zeros(256, 4).half(), torch.ones(()).half()
    assert SigLipLoss()(rows, rows, one, 10 * one).item() == pytest.approx(2550, rel=1e-4)


def test_refusals():
    with pytest.raises(NotImplementedError, match="dist_impl"):
        SigLipLoss(dist_impl="ring")
    with pytest.raises(NotImplementedError, match="logit_bias"):
        SigLipLoss()(*features(), 1.0, torch.ones(45))
    with pytest.raises(NotImplementedError, match="overriding _loss"):
        type("Own", (SigLipLoss,), {"_loss": None})
