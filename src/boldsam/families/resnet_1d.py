"""The ResNet for a sensor's series. It runs as an image of one row, on the same kernels."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from boldsam.families.resnet_budget import TUNED, staged_resnet
from boldsam.nn.blocks import LANES, Parts
from boldsam.recipe.families import Family, Shape, Stages, register

_TAPS = 5
_STEM_HALVES_FROM = (32, 256, 1024)
_LADDER: list[Stages] = [
    ((16, 1), (16, 1)),
    ((16, 1), (16, 2), (16, 2)),
    ((16, 1), (16, 2), (32, 2)),
    *(
        ((width * 2 // 3 // LANES * LANES, 1), (width, 2), (last, 2))
        for width in range(32, 192, LANES)
        for last in (width, width + LANES)
    ),
]


class OneRow(nn.Module):
    """Reshapes [n, time, channels] or [n, channels, time] to [n, channels, 1, time]."""

    def __init__(self, time_axis: int) -> None:
        super().__init__()
        self.time_axis = time_axis

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(2, 3).flatten(1, 2) if x.dim() == 4 else x  # A row is a step of time.
        x = x.transpose(1, 2) if self.time_axis == 1 else x
        return x.unsqueeze(2).to(memory_format=torch.channels_last)


@register(
    Family(
        "resnet-1d",
        ((32, 1), (48, 2), (48, 2)),
        lambda budget: budget.largest(_LADDER),
        takes="series",
        schedule="linear",
        examples_shown=100_000,
        tuned=TUNED,
    )
)
def resnet_1d(
    parts: Parts, shape: Shape, outputs: int, stages: Stages, time_axis: int
) -> nn.Module:
    shape = (shape[0] * shape[2], shape[1]) if len(shape) == 3 else shape
    length, inputs = shape if time_axis == 1 else shape[::-1]
    stride = 1 << sum(length >= least for least in _STEM_HALVES_FROM)
    geometry = (1, 2 * stride + 1), (1, stride), (0, stride)
    first = nn.Conv2d(inputs, stages[0][0], *geometry, bias=False)
    parts = replace(parts, window=(1, _TAPS))
    return staged_resnet(parts, OneRow(time_axis), first, stages, outputs)
