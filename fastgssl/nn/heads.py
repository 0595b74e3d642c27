"""The small networks between an encoder and a loss."""

import itertools

from torch import Tensor, nn

from fastgssl.nn.layers import Linear


def mlp(*widths: int, activation: nn.Module | None = None) -> nn.Sequential:
    """Linear layers from [N, widths[0]] to [N, widths[-1]], with `activation` (ReLU) between.

    >>> fastgssl.models.mlp(8, 32, 4, activation=torch.nn.ELU())(torch.randn(3, 8)).shape
    torch.Size([3, 4])
    """
    if len(widths) < 2:
        raise ValueError(f"widths must hold the input's and at least one layer's, got {widths}")
    modules: list[nn.Module] = []
    for shape in itertools.pairwise(widths):
        modules += [Linear(*shape), activation or nn.ReLU(inplace=True)]
    return nn.Sequential(*modules[:-1])


def identity_head(width: int, *, gain: float = 1.0) -> nn.Sequential:
    """Linear-ELU-Linear on [N, width], starting as `gain` times the identity in each layer.

    A cosine ignores the gain, but Adam's steps are that much smaller beside the weights. The
    encoder then has to lower the loss, where a quick head would do it in the encoder's place.

    >>> fastgssl.models.identity_head(2, gain=10)(torch.ones(1, 2)).tolist()
    [[100.0, 100.0]]
    """
    head = mlp(width, width, width, activation=nn.ELU())
    for layer in head.modules():
        if isinstance(layer, nn.Linear):
            nn.init.eye_(layer.weight).detach().mul_(gain)
            nn.init.zeros_(layer.bias)
    return head


class ShortcutHead(nn.Module):
    """InfoGraph's head: three Linear-ReLU layers, plus a linear shortcut.

    It maps [N, in_channels] to [N, out_channels], which is `in_channels` unless given.

    >>> fastgssl.models.ShortcutHead(8, 4)(torch.randn(3, 8)).shape
    torch.Size([3, 4])
    """

    def __init__(self, in_channels: int, out_channels: int | None = None) -> None:
        super().__init__()
        width = out_channels or in_channels
        self.block = mlp(in_channels, width, width, width).append(nn.ReLU(inplace=True))
        self.shortcut = Linear(in_channels, width)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x).add_(self.block(x))
