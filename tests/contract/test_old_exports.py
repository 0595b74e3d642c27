"""A program that version 0.1 exported finds the ops that it calls, and gets their results."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from fastgssl import reference

SCHEMAS = Path(__file__).with_name("exported_ops.txt").read_text().splitlines()


@pytest.mark.parametrize("text", SCHEMAS, ids=lambda text: text.partition("(")[0])
def test_a_released_op_takes_its_old_arguments(text):
    released = torch._C.parse_schema(text)
    op = getattr(torch.ops.fastgssl, released.name.partition("::")[2]).default
    assert op._schema.is_backward_compatible_with(released), op._schema


@pytest.mark.parametrize("bounded", [False, True])
def test_logsumexp(bounded):
    (x, y), scale, ids = torch.randn(2, 6, 3), torch.full((6,), 0.5), torch.arange(6) // 2
    found = torch.ops.fastgssl.logsumexp("auto", x, y, scale, scale, ids, ids, bounded, True)
    for shift, total, sides in ((*found[:2], (x, y)), (*found[2:], (y, x))):
        expected = reference.pairwise_logsumexp(*sides, temperature=4.0, x_ids=ids, y_ids=ids)
        torch.testing.assert_close(shift + total.log(), expected)
        assert not (bounded and shift.any())


def test_softplus_sum():
    x, y, batch = torch.randn(6, 3), torch.randn(2, 3), torch.arange(6) // 3
    weights = torch.full((6,), 2.0), torch.ones(6)
    total = torch.ops.fastgssl.softplus_sum("auto", x, y, batch, *weights, False, False)[0]
    own = one_hot(batch).float()
    expected = binary_cross_entropy_with_logits(x @ y.T, own, 1 + own, reduction="sum")
    torch.testing.assert_close(total, expected)
