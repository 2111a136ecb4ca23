"""The ResNet for a budget of bytes: few real weights, put where they help most."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boldsam.models._parts import ChannelsLast, Parts
from boldsam.models._resnet import Residual, Stem
from boldsam.nn.internal import PReLU, WhitenedConv2d, fused_depthwise, is_rounding

Stages = Sequence[tuple[int, int]]  # Each one's channels and blocks.

# The norms' first gain. It keeps most values within the window that passes a sign's gradient.
_FIRST_GAIN = 0.5
_STEM_HALVES_FROM = (16, 49)


class Depthwise(nn.Module):
    """A real 3×3 filter on each channel, with a shortcut. It sees the sizes that signs discard."""

    def __init__(self, parts: Parts, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.activation = PReLU(channels) if parts.binary else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        parts = self.conv, self.norm, self.activation
        if is_rounding() and (y := fused_depthwise(x, *parts)) is not None:
            return y
        return self.activation(self.norm(self.conv(x)) + x)


def stem_window(shape: Sequence[int]) -> tuple[int, int]:
    """Its side, which is odd, and its stride."""
    stride = 1 << sum(min(shape[1:]) >= side for side in _STEM_HALVES_FROM)
    return max(3, stride + 1), stride


def resnet_budget(parts: Parts, shape: tuple[int, ...], classes: int, stages: Stages) -> nn.Module:
    """A later stage halves the image in its first block, and filters after each of the others."""
    channels, (side, stride) = stages[0][0], stem_window(shape)
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    layers["stem"] = (Stem if parts.binary else nn.Sequential)(
        WhitenedConv2d(shape[0], channels, side, stride, side // 2, bias=False),
        nn.BatchNorm2d(channels),
        parts.activation(),
    )
    for stage, (width, depth) in enumerate(stages):
        blocks: list[nn.Module] = [Residual(parts, channels, width, 2 if stage else 1)]
        for _ in range(depth - 1):
            blocks.append(Residual(parts, width, width, 1))
            blocks += [Depthwise(parts, width)] if stage else []
        layers[f"stage{stage + 1}"], channels = nn.Sequential(*blocks), width
    return with_head(layers, channels, classes)


def with_head(layers: OrderedDict[str, nn.Module], channels: int, classes: int) -> nn.Module:
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers.update(norm=nn.BatchNorm1d(channels), head=nn.Linear(channels, classes))
    model = nn.Sequential(layers)
    for part in (m for m in model.modules() if isinstance(m, Residual) or m is layers["stem"]):
        for norm in (m for m in part.modules() if isinstance(m, nn.BatchNorm2d)):
            nn.init.constant_(norm.weight, _FIRST_GAIN)
    return model


@torch.no_grad()
def whiten_stem(model: nn.Module, images: Tensor) -> None:
    for conv in (module for module in model.modules() if isinstance(module, WhitenedConv2d)):
        conv.fit_basis(images)
