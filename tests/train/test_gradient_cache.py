import copy
import weakref

import pytest
import torch
from torch import nn

from fastgssl import info_nce
from fastgssl.train import cached_backward


class TwoViews(nn.Module):
    def __init__(self, *middle):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x):
        return self.layers(x), self.layers(x + 0.1 * torch.randn_like(x))


def with_a_graph(encoder, chunks, loss):
    """The same chunks through plain autograd, which keeps every chunk's activations."""
    views = zip(*[encoder(chunk) for chunk in chunks], strict=True)
    value = loss(*[torch.cat(parts) for parts in views])
    value.backward()
    return value.detach()


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


@pytest.mark.parametrize("middle", [nn.Identity, nn.Dropout, lambda: nn.BatchNorm1d(8)])
def test_equals_autograd_over_the_same_chunks(middle):
    ours = TwoViews(middle()).double()
    plain = copy.deepcopy(ours)
    chunks = torch.randn(23, 6, dtype=torch.float64).split(5)
    results = []
    for encoder, backward in [(ours, cached_backward), (plain, with_a_graph)]:
        torch.manual_seed(1)
        value = backward(encoder, chunks, lambda a, b: info_nce(a, b) * (1 + torch.rand(())))
        results.append((value, gradients(encoder), encoder.state_dict(), torch.rand(3)))
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-12)


def test_equals_one_pass_over_the_whole_batch():
    ours = nn.Linear(6, 4).double()
    plain = copy.deepcopy(ours)
    temperatures = [torch.tensor(0.3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    x = torch.randn(20, 6, dtype=torch.float64)

    def loss(z, temperature):
        return info_nce(z[:10], z[10:], temperature=temperature)

    cached_backward(ours, x.split([7, 0, 13]), lambda z: loss(z, temperatures[0]))
    loss(plain(x), temperatures[1]).backward()
    torch.testing.assert_close(gradients(ours), gradients(plain))
    torch.testing.assert_close(temperatures[0].grad, temperatures[1].grad)


def test_passes_integer_constant_and_unused_outputs():
    layer = nn.Linear(6, 4)
    x = torch.randn(9, 6)

    def encode(rows):
        return layer(x[rows]), rows, x[rows], layer(x[rows]).exp()

    cached_backward(encode, torch.arange(9).split(4), lambda z, i, c, _: (z.T * i * c[:, 0]).sum())
    torch.testing.assert_close(layer.bias.grad, (torch.arange(9) * x[:, 0]).sum().expand(4))


def test_autocast_reaches_the_weights():
    ours = TwoViews()
    plain = copy.deepcopy(ours)
    chunks = torch.randn(24, 6).split(8)
    for encoder, backward in [(ours, cached_backward), (plain, with_a_graph)]:
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16):
            backward(encoder, chunks, info_nce)
    for name, expected in gradients(plain).items():
        assert (gradients(ours)[name] - expected).norm() < 0.02 * expected.norm()


def test_holds_the_activations_of_one_chunk():
    first, second = nn.Linear(6, 8), nn.Linear(8, 4)
    hidden, alive = [], []

    def encode(x):
        alive.append(sum(each() is not None for each in hidden))
        activation = first(x)
        hidden.append(weakref.ref(activation))
        return second(activation)

    cached_backward(encode, torch.randn(20, 6).split(4), lambda z: z.square().sum())
    assert alive == [0] * 10


@pytest.mark.parametrize(
    ("encode", "chunks", "loss", "error", "message"),
    [
        (torch.sin, [], torch.sum, ValueError, "at least one chunk"),
        (torch.sin, [torch.ones(2)], torch.cos, ValueError, r"scalar, got shape \(2,\)"),
        (torch.sum, [torch.ones(2)], torch.sum, TypeError, "got a scalar"),
        (torch.ones, [(2, 3), (2, 1)], torch.sum, ValueError, r"one shape, got \[3\] and \[1\]"),
        (dict, [()], torch.sum, TypeError, "got dict"),
    ],
)
def test_names_a_bad_argument(encode, chunks, loss, error, message):
    with pytest.raises(error, match=message):
        cached_backward(encode, chunks, loss)


@pytest.mark.parametrize("name", ["cuda", "mps", "xpu"])
def test_an_accelerators_generators_are_rewound_too(name, monkeypatch):
    generators, draws = [torch.Generator(), torch.Generator()], []
    module = torch.get_device_module(name)
    for attribute, stand_in in {
        "is_initialized" if hasattr(module, "is_initialized") else "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_rng_state": lambda index: generators[index].get_state(),
        "set_rng_state": lambda state, index: generators[index].set_state(state),
    }.items():
        monkeypatch.setattr(module, attribute, stand_in)

    def encode(chunk):
        draws.append([torch.rand((), generator=each).item() for each in generators])
        return chunk

    cached_backward(encode, torch.ones(2, 1, 1, requires_grad=True), torch.sum)
    assert draws[0] != draws[1]
    assert draws[2:] == draws[:2]
