"""The layers that go round a Boolean one, and treat each channel by itself."""

import torch
from torch import Tensor, nn

ABOVE_ZERO = 1e-4


def along(values: Tensor, x: Tensor, dim: int) -> Tensor:
    """Reshape one value for each channel, so that it broadcasts along dimension `dim` of x."""
    return values.view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))


class Shift(nn.Module):
    """Adds a learned bias to each channel along `dim`. Before a sign, it is a learned threshold."""

    def __init__(self, channels: int, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + along(self.bias, x, self.dim)

    def extra_repr(self) -> str:
        return f"{len(self.bias)}, dim={self.dim}"


class Repeat(nn.Module):
    """Widens images to `channels` by repeating their channels, so that it stores nothing."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        copies, rest = divmod(self.channels, x.shape[1])
        return torch.cat([x] * copies + [x[:, :rest]] * bool(rest), 1)


class Scale(nn.Module):
    """Multiplies each channel along `dim` by `unit` times a learned factor that starts at 1.

    The fixed `unit`, such as 1/√fan_in, lets one learning rate suit layers of any size.
    """

    def __init__(self, channels: int, dim: int = 1, unit: float = 1.0) -> None:
        super().__init__()
        self.dim, self.unit = dim, unit
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * along(self.weight * self.unit, x, self.dim)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, dim={self.dim}, unit={self.unit:.3g}"


class Threshold(nn.Module):
    """Subtracts, from each channel of a converted layer's input, the level where its sign turns.

    After a ReLU a level of 0 or less would make every sign +1, so `floor` keeps it above that.
    """

    floor: Tensor

    def __init__(self, channels: int, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.level = nn.Parameter(torch.full((channels,), ABOVE_ZERO))
        self.register_buffer("floor", torch.full((channels,), ABOVE_ZERO))

    def forward(self, x: Tensor) -> Tensor:
        fixed = self.level.detach()
        # The gradient passes below the floor too, so that a level can come back.
        return x - along(fixed.clamp(min=self.floor) + (self.level - fixed), x, self.dim)


class Gain(nn.Module):
    """Scales and shifts a converted layer's counts to the size of the float layer's outputs.

    The learned `factor` starts at 1, and multiplies a fixed `unit`, as in `Scale`.
    """

    unit: Tensor
    offset: Tensor

    def __init__(self, unit: Tensor, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.factor = nn.Parameter(torch.ones_like(unit))
        self.register_buffer("unit", unit)
        self.register_buffer("offset", torch.zeros_like(unit))

    def scale(self) -> Tensor:
        return self.factor * self.unit

    def forward(self, x: Tensor) -> Tensor:
        return x * along(self.scale(), x, self.dim) + along(self.offset, x, self.dim)
