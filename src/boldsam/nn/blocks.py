"""The blocks that families are made of. Each is only a list of layers.

A block's bytes, multiply-adds and RAM are read from its lowered graph. Its fused training step,
and the rounding of its real values for a budget, are found from its layers.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.backends.count_norm import CountNorm
from boldsam.backends.modes import is_rounding
from boldsam.backends.prelu import PReLU
from boldsam.kernels.fused.stage import LANES
from boldsam.nn._fusion import Shortcut, fused_start
from boldsam.nn.layers import BoolConv2d, BoolLinear, LatentConv2d, LatentLinear
from boldsam.nn.per_channel import Shift

KINDS = ("boolean", "latent", "float")

_HALVED_ABOVE = (48, 112, 256)


class Block(nn.Sequential):
    """Runs its layers in order, and adds the result of a `Shortcut` where that stands.

    Under `rounded_gradients`, first layers that have a known arrangement run as one fused step.
    """

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        x, rest = fused_start(input, layers) if is_rounding() else (input, layers)
        for layer in rest:
            x = x + layer(input) if isinstance(layer, Shortcut) else layer(x)
        return x


def is_all_fused(model: nn.Module) -> bool:
    """Tell whether all of a model's convolutions are in blocks that the CPU's fused steps suit."""
    convolutions = {layer for layer in model.modules() if isinstance(layer, nn.Conv2d)}
    inside = {layer for m in model.modules() if isinstance(m, Block) for layer in m.modules()}
    suits = all(conv.weight.is_cpu and conv.out_channels % LANES == 0 for conv in convolutions)
    return bool(convolutions) and convolutions <= inside and suits


@dataclass(frozen=True)
class Parts:
    """Makes layers with Boolean, latent or float weights. All kinds draw the same random numbers.

    Attributes:
        kind: One of `KINDS`.
        window: The size of a convolution's filters.
        gain: What a norm's weight starts at.
        activation_bits: The bits, 1 or 2, that a binary convolution keeps of each input.
    """

    kind: str
    window: tuple[int, int] = (3, 3)
    gain: float = 1.0
    activation_bits: int = 1

    @property
    def binary(self) -> bool:
        return self.kind != "float"

    def conv(self, inputs: int, outputs: int, stride: Any = 1, **geometry: Any) -> nn.Module:
        """Make a convolution. Unless `geometry` says otherwise, it is padded to keep the size."""
        layer = {"boolean": BoolConv2d, "latent": LatentConv2d, "float": nn.Conv2d}[self.kind]
        geometry.setdefault("padding", (self.window[0] // 2, self.window[1] // 2))
        bits: Any = {"activation_bits": self.activation_bits} if self.binary else {}
        return layer(inputs, outputs, self.window, stride, bias=False, **geometry, **bits)

    def linear(self, inputs: int, outputs: int, binarize_input: bool = True) -> nn.Module:
        if not self.binary:
            return nn.Linear(inputs, outputs, bias=False)
        layer = BoolLinear if self.kind == "boolean" else LatentLinear
        return layer(inputs, outputs, binarize_input=binarize_input)

    def norm(self, channels: int, of_counts: bool = False) -> nn.Module:
        """Make a batch norm for images. With `of_counts`, it follows one of our `conv` layers."""
        norm = (CountNorm if of_counts and self.binary else nn.BatchNorm2d)(channels)
        nn.init.constant_(norm.weight, self.gain)
        return norm

    def threshold(self, channels: int, dim: int = 1) -> nn.Module:
        """Make a learned threshold for the sign that the next layer takes."""
        return Shift(channels, dim) if self.binary else nn.Identity()

    def activation(self) -> nn.Module:
        """Make the activation before a hidden layer: a ReLU for floats, and otherwise nothing.

        A binary layer's sign is its activation, and a ReLU would make that sign constant.
        """
        return nn.Identity() if self.binary else nn.ReLU()

    def rectifier(self, channels: int) -> nn.Module:
        """Make the activation after a shortcut's sum: a ReLU for floats, and otherwise a PReLU."""
        return PReLU(channels) if self.binary else nn.ReLU()


def stem(parts: Parts, conv: nn.Conv2d) -> nn.Module:
    """Build a network's first block: a real convolution and its norm."""
    layers = conv, parts.norm(conv.out_channels), parts.activation()
    return Block(*layers) if parts.binary else nn.Sequential(*layers)


def stem_conv(shape: tuple[int, ...], outputs: int, stride: int = 1) -> nn.Conv2d:
    """Make a real first convolution. On large images it strides further, with a window to match."""
    stride <<= sum(min(shape[1:]) > side for side in _HALVED_ABOVE)
    size = max(3, 2 * stride - 1)
    return nn.Conv2d(shape[0], outputs, size, stride, padding=size // 2, bias=False)


def residual(parts: Parts, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """Build a threshold, a sign, a convolution and a norm, plus a shortcut, into a PReLU.

    With a stride, the shortcut is a pool and a real 1×1 layer. ReActNet shifts the PReLU on both
    sides. Here the norm's bias is the shift before it, and the next block holds the one after it.
    """
    conv, shortcut = parts.conv(inputs, outputs, stride), Shortcut()
    if stride > 1:
        pool = nn.AvgPool2d(stride, ceil_mode=True)
        shortcut = Shortcut(pool, nn.Conv2d(inputs, outputs, 1, bias=False), parts.norm(outputs))
    layers = OrderedDict(
        threshold=parts.threshold(inputs),
        conv=conv,
        norm=parts.norm(outputs, of_counts=True),
        shortcut=shortcut,
        activation=parts.rectifier(outputs),
    )
    return Block(layers)


def depthwise(parts: Parts, channels: int, kind: type[nn.Conv2d] = nn.Conv2d) -> nn.Module:
    """Build a real 3×3 filter on each channel and a norm, plus a shortcut, into a PReLU.

    It sees the sizes of the values, which signs discard.
    """
    layers = OrderedDict(
        conv=kind(channels, channels, 3, padding=1, groups=channels, bias=False),
        norm=nn.BatchNorm2d(channels),
        shortcut=Shortcut(),
        activation=parts.rectifier(channels),
    )
    return Block(layers)


class ChannelsLast(nn.Module):
    """Puts images in the memory layout that convolutions are fastest in."""

    def forward(self, x: Tensor) -> Tensor:
        # `to` also restrides a one-channel image, which `contiguous` takes to be in both layouts.
        return x.to(memory_format=torch.channels_last)
