"""Nothing that a call leaves behind, or that changes after it, gives a wrong result in silence."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import fastgssl


def under_fake_tensors(step, x):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        step(mode.from_tensor(x))


def under_a_transform(step, x):
    assert torch.func.grad(step)(x).flatten().tolist() == [1, 2, 4]


@pytest.mark.parametrize("trace", [under_fake_tensors, under_a_transform])
def test_a_graph_keeps_nothing_from_a_trace(trace):
    edges, weights = torch.tensor([[0, 1, 2], [1, 2, 1]]), torch.tensor([1.0, 2.0, 4.0])
    graph = fastgssl.Graph.from_edge_index(edges, weights, num_nodes=3)
    x = torch.ones(3, 1, requires_grad=True)
    trace(lambda rows: fastgssl.spmm(graph, rows).sum(), x)
    fastgssl.spmm(graph, x).sum().backward()
    assert x.grad.flatten().tolist() == [1, 2, 4]


def test_a_bandwidth_may_change_before_backward():
    x, sigma = torch.randn(6, 3, requires_grad=True), torch.tensor([1.5])
    expected = torch.autograd.grad(fastgssl.kernel_matrix(x, x, bandwidth=1.5).sum(), x)
    total = fastgssl.kernel_matrix(x, x, bandwidth=sigma).sum()
    sigma.mul_(3)
    assert_close(torch.autograd.grad(total, x), expected)


def test_a_half_precision_bank_refuses_a_row_that_overflows_it():
    bank = fastgssl.MemoryBank(2, 3, normalize=False).half()
    before = bank.rows.clone()
    bank.enqueue(torch.tensor([[1e5, 0, 0], [6e4, 6e4, 0]]))
    assert torch.equal(bank.rows[0], before[0])
    assert bank.rows[1].tolist() == [6e4, 6e4, 0]
