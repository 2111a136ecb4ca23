"""Learned real parameters, one a channel, that go round a Boolean layer."""

import torch
from torch import Tensor, nn


def _along(values: Tensor, x: Tensor, dim: int) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))


class Shift(nn.Module):
    """Adds a learned bias to each channel along `dim`. Before a sign, it is a learned threshold."""

    def __init__(self, channels: int, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + _along(self.bias, x, self.dim)

    def extra_repr(self) -> str:
        return f"{len(self.bias)}, dim={self.dim}"


class Scale(nn.Module):
    """Multiplies each channel along `dim` by `unit` times a learned factor that starts at 1.

    The fixed `unit`, such as 1/√fan_in, lets one learning rate suit layers of any size.
    """

    def __init__(self, channels: int, dim: int = 1, unit: float = 1.0) -> None:
        super().__init__()
        self.dim, self.unit = dim, unit
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * _along(self.weight * self.unit, x, self.dim)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, dim={self.dim}, unit={self.unit:.3g}"
