"""The pieces in which a Boolean, a latent and a float network differ."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from boldsam.nn import BoolConv2d, BoolLinear, LatentConv2d, LatentLinear, Shift

KINDS = ("boolean", "latent", "float")

_HALVED_ABOVE = (48, 112, 256)


@dataclass(frozen=True)
class Parts:
    """Builds hidden layers of one kind. Every kind draws the same random numbers."""

    kind: str
    window: tuple[int, int] = (3, 3)

    @property
    def binary(self) -> bool:
        return self.kind != "float"

    def conv(self, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        layer = {"boolean": BoolConv2d, "latent": LatentConv2d, "float": nn.Conv2d}[self.kind]
        padding = self.window[0] // 2, self.window[1] // 2
        return layer(inputs, outputs, self.window, stride, padding=padding, bias=False)

    def linear(self, inputs: int, outputs: int, binarize_input: bool = True) -> nn.Module:
        if not self.binary:
            return nn.Linear(inputs, outputs, bias=False)
        layer = BoolLinear if self.kind == "boolean" else LatentLinear
        return layer(inputs, outputs, binarize_input=binarize_input)

    def threshold(self, channels: int, dim: int = 1) -> nn.Module:
        """A learned threshold for the sign that the next layer takes."""
        return Shift(channels, dim) if self.binary else nn.Identity()

    def activation(self) -> nn.Module:
        """Before a hidden layer. A binary layer's sign is its activation, and a ReLU would make
        that sign constant."""
        return nn.Identity() if self.binary else nn.ReLU()


def stem_conv(shape: tuple[int, ...], outputs: int, stride: int = 1) -> nn.Conv2d:
    """The real first layer. On large images it strides further, with a window to match."""
    stride <<= sum(min(shape[1:]) > side for side in _HALVED_ABOVE)
    size = max(3, 2 * stride - 1)
    return nn.Conv2d(shape[0], outputs, size, stride, padding=size // 2, bias=False)


class ChannelsLast(nn.Module):
    """Puts images in the memory layout that convolutions are fastest in."""

    def forward(self, x: Tensor) -> Tensor:
        # `to` also restrides a one-channel image, which `contiguous` takes to be in both layouts.
        return x.to(memory_format=torch.channels_last)
