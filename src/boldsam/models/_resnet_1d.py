"""The ResNet for a sensor's series. It runs as an image of one row, on the same kernels."""

from collections import OrderedDict
from dataclasses import replace

import torch
from torch import Tensor, nn

from boldsam.models._parts import Parts
from boldsam.models._resnet import Residual, Stem
from boldsam.models._resnet_budget import Stages, with_head

TAPS = 5

_STEM_HALVES_FROM = (32, 256, 1024)


class OneRow(nn.Module):
    """From [n, time, channels] or [n, channels, time] to [n, channels, 1, time]."""

    def __init__(self, time_axis: int) -> None:
        super().__init__()
        self.time_axis = time_axis

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(2, 3).flatten(1, 2) if x.dim() == 4 else x  # A row is a step of time.
        x = x.transpose(1, 2) if self.time_axis == 1 else x
        return x.unsqueeze(2).to(memory_format=torch.channels_last)


def series_stem(length: int) -> tuple[int, int]:
    """Its taps and its stride."""
    stride = 1 << sum(length >= least for least in _STEM_HALVES_FROM)
    return 2 * stride + 1, stride


def resnet_1d(
    parts: Parts, shape: tuple[int, ...], classes: int, stages: Stages, time_axis: int
) -> nn.Module:
    """A later stage halves the series in its first block."""
    shape = (shape[0] * shape[2], shape[1]) if len(shape) == 3 else shape
    length, inputs = shape if time_axis == 1 else shape[::-1]
    parts, channels = replace(parts, window=(1, TAPS)), stages[0][0]
    taps, stride = series_stem(length)
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=OneRow(time_axis))
    layers["stem"] = (Stem if parts.binary else nn.Sequential)(
        nn.Conv2d(inputs, channels, (1, taps), (1, stride), (0, taps // 2), bias=False),
        nn.BatchNorm2d(channels),
        parts.activation(),
    )
    for stage, (width, depth) in enumerate(stages):
        blocks = [Residual(parts, channels, width, 2 if stage else 1)]
        blocks += [Residual(parts, width, width, 1) for _ in range(depth - 1)]
        layers[f"stage{stage + 1}"], channels = nn.Sequential(*blocks), width
    return with_head(layers, channels, classes)
