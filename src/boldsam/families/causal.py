"""A model of sound or of a series that never pads in time, so that it can run along a stream."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from boldsam.families.resnet_budget import TUNED
from boldsam.nn.blocks import Block, Parts, Shortcut, stem
from boldsam.nn.per_channel import Repeat
from boldsam.nn.whitened import WhitenedConv2d
from boldsam.recipe.families import Family, Shape, Stages, register

_STEM_STRIDES = {200: 6, 40: 3, 16: 2, 0: 1}  # By the least number of steps in a window.
_POOLED = 3  # The rows that should be left for the last pool. One is the least.
_LADDER: list[Stages] = [
    ((16, 1), (16, 2)),
    ((16, 1), (32, 2)),
    ((32, 1), (32, 2)),
    ((32, 2), (32, 3)),
    ((32, 2), (48, 3)),
    ((32, 2), (64, 3)),
    *(((16 * (n // 2 + 1), 2), (16 * n, 3)) for n in range(5, 17)),
]


class TimeInRows(nn.Module):
    """Makes images of [n, channels, time, bands] from the last `steps` of a window."""

    def __init__(self, time_axis: int, steps: int) -> None:
        super().__init__()
        self.time_axis, self.steps = time_axis, steps

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 3:
            x = (x.transpose(1, 2) if self.time_axis == 1 else x).unsqueeze(3)
        return x[:, :, -self.steps :].contiguous(memory_format=torch.channels_last)


class Latest(nn.Module):
    """Drops the oldest rows, so that a shortcut lines up with a convolution's newest tap."""

    def __init__(self, dropped: int) -> None:
        super().__init__()
        self.dropped = dropped

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, self.dropped :]


class _Layer(NamedTuple):
    """A convolution's filters, and its shape in time."""

    stage: int
    filters: int
    taps: int
    stride: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def _layers(rows: int, stages: Stages) -> Iterator[_Layer]:
    """Yield the stem and the blocks, which together hear nearly all of a window of `rows`."""
    stride = next(stride for least, stride in _STEM_STRIDES.items() if rows >= least)
    yield (layer := _Layer(0, stages[0][0], min(rows, stride + 2), stride))
    for stage, (width, depth) in enumerate(stages, 1):
        for block in range(depth):
            rows = (rows - layer.span) // layer.stride + 1
            layer = _Layer(stage, width, 3 if rows > _POOLED else 1, 1)
            if stage > 1 and not block and rows > 2 * _POOLED:
                layer = layer._replace(stride=2)
            elif stage == len(stages):
                layer = layer._replace(dilation=max(1, (rows - _POOLED) // (2 * (depth - block))))
            yield layer


def _block(parts: Parts, inputs: int, layer: _Layer, bands: int, across: int) -> nn.Module:
    """Build a residual block. `across` is its stride over the bands."""
    stride, columns = (layer.stride, across), 3 if bands > 1 else 1
    geometry = {"padding": (0, columns // 2), "dilation": (layer.dilation, 1)}
    conv = replace(parts, window=(layer.taps, columns)).conv(
        inputs, layer.filters, stride, **geometry
    )
    shortcut: list[nn.Module] = [Latest(layer.span - 1)]
    shortcut += [nn.AvgPool2d((1, across), stride, ceil_mode=True)] * (stride != (1, 1))
    shortcut += [Repeat(layer.filters)] * (layer.filters != inputs)
    layers = OrderedDict(
        threshold=parts.threshold(inputs),
        conv=conv,
        norm=parts.norm(layer.filters, of_counts=True),
        shortcut=Shortcut(*shortcut),
        activation=parts.rectifier(layer.filters),
    )
    return Block(layers)


@register(
    Family(
        "causal",
        ((32, 2), (48, 3)),
        lambda budget: budget.largest(_LADDER),
        takes="series",
        schedule="linear",
        examples_shown=300_000,
        tuned=TUNED,
    )
)
def causal(parts: Parts, shape: Shape, outputs: int, stages: Stages, time_axis: int) -> nn.Module:
    if len(shape) == 2:
        shape = (*(shape[::-1] if time_axis == 1 else shape), 1)
    (inputs, rows, bands), parts = shape, replace(parts, gain=0.5, activation_bits=2)
    first, *blocks = layers = list(_layers(rows, stages))
    for layer in layers:
        rows = (rows - layer.span) // layer.stride + 1
    steps = rows
    for layer in reversed(layers):
        steps = (steps - 1) * layer.stride + layer.span

    across = min(bands, 2)
    geometry = (first.taps, 2 * across - 1), (first.stride, across), (0, across - 1)
    conv = WhitenedConv2d(inputs, first.filters, *geometry, bias=False)
    model = nn.Sequential(OrderedDict(layout=TimeInRows(time_axis, steps), stem=stem(parts, conv)))
    channels, bands = first.filters, -(-bands // across)
    for stage in range(1, len(stages) + 1):
        model.add_module(f"stage{stage}", own := nn.Sequential())
        for layer in (layer for layer in blocks if layer.stage == stage):
            across = 1 if len(own) else min(bands, 2)
            own.append(_block(parts, channels, layer, bands, across))
            channels, bands = layer.filters, -(-bands // across)
    # Each row gets its own logits, so that a stream keeps only those for the pool.
    model.add_module("norm", nn.BatchNorm2d(channels))
    model.add_module("head", nn.Conv2d(channels, outputs, (1, bands)))
    model.add_module("pool", nn.MaxPool2d((rows, 1)))
    model.add_module("flatten", nn.Flatten())
    return model
