"""What the contract's generic tests leave open for `sigmoid_loss` and multi-hot labels."""

import math

import pytest
import torch

import fastgssl
from fastgssl import reference
from tests.contract.tolerance import assert_matches


def rows(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def learned(value):
    return torch.tensor(value, requires_grad=True)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_learned_temperature_and_bias(reduction, dtype, backend):
    options = {"temperature": learned(0.25), "bias": learned(-3.0), "reduction": reduction}
    views = rows(20, 9, dtype=dtype), rows(33, 9, dtype=dtype)
    assert_matches(fastgssl.sigmoid_loss, reference.sigmoid_loss, *views, **options)


@pytest.mark.parametrize(("temperature", "bias"), [(0.1, -10.0), (0.02, -25.0), (0.001, 0.0)])
def test_well_aligned_views_and_saturated_logits(temperature, bias):
    a = rows(300, 64)
    b = (a.detach() + 0.05 * torch.randn(300, 64)).requires_grad_()
    options = {"temperature": learned(temperature), "bias": learned(bias)}
    assert_matches(fastgssl.sigmoid_loss, reference.sigmoid_loss, a, b, **options)


def test_the_bias_has_second_derivatives():
    inputs = [x.detach().double().requires_grad_() for x in (rows(3, 2), rows(4, 2), learned(-1.0))]
    assert torch.autograd.gradgradcheck(
        lambda a, b, bias: fastgssl.sigmoid_loss(a, b, bias=bias), inputs
    )


def test_a_zero_row_gets_no_gradient():
    a, b = rows(5, 3), rows(5, 3)
    a.data[1], b.data[2] = 0, 0
    results = assert_matches(fastgssl.sigmoid_loss, reference.sigmoid_loss, a, b)
    assert not results["gradient of 0"][1].any()
    assert not results["gradient of 1"][2].any()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ((0, 3), {}, "nothing to contrast"),
        ((4, 3), {}, "at least the 4 rows of a, got 3"),
        ((3, 3), {"bias": math.nan}, "bias must be finite"),
        ((3, 3), {"bias": torch.ones(3)}, r"bias must be one number, got shape \[3\]"),
    ],
)
def test_bad_arguments_of_the_sigmoid_loss(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        fastgssl.sigmoid_loss(*(rows(count, 2) for count in shapes), **options)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16])
@pytest.mark.parametrize("noise", [1.0, 0.01])
def test_one_hot_labels_are_classes_even_for_well_aligned_pairs(dtype, noise):
    classes = torch.arange(24) % 12
    z = (torch.randn(12, 32)[classes] + noise * torch.randn(24, 32)).requires_grad_()
    one_hot = torch.nn.functional.one_hot(classes).to(dtype)

    def ours(z):
        with fastgssl.memory_budget(0):  # a strip for each row
            return fastgssl.supervised_contrastive(z, one_hot, temperature=0.05)

    assert_matches(
        ours, lambda z: reference.supervised_contrastive(z, classes, temperature=0.05), z
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (torch.tensor([[0, 2], [1, 0], [1, 1]]), "0 or 1, got 2"),
        (torch.full((3, 2), 0.5), "0 or 1, got 0.5"),
        (torch.tensor([[0], [1], [1]]), r"labels\[:, 0\]"),
        (torch.ones(2, 4), r"labels must have shape \[3, C\]"),
    ],
)
def test_labels_that_are_not_multi_hot(labels, message):
    with pytest.raises(ValueError, match=message):
        fastgssl.supervised_contrastive(rows(3, 2), labels)
