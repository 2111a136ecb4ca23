"""Boolean 1×1 layers with two-bit activations, between real depthwise filters of four bits."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import nn

from boldsam.families.resnet_budget import TUNED, best_stages, whitened_stem, with_narrow_start
from boldsam.nn.blocks import LANES, Block, ChannelsLast, Parts, Shortcut, depthwise, stem
from boldsam.nn.coarse import CoarseConv2d
from boldsam.nn.per_channel import Repeat
from boldsam.recipe.families import Family, Shape, Stages, Strength, register

_LEAST_BINARY_SHARE, _MOST_BLOCKS, _MOST_WIDENING = 0.8, 10, 2.25
_BITS_TO_MEMORISE = 50  # For each example. More make it no quicker.
_STRENGTHS = (1500, Strength(1 / 8, 0.4)), (400, Strength(3 / 32)), (0, Strength(1 / 16))
_DEFAULT = (32, 1), (128, 3), (192, 2)
# For an image of 32×32, from the smallest up. At the top, every stage widens in proportion.
_LADDER: list[Stages] = [
    ((16, 1), (32, 1)),
    ((32, 1), (48, 1)),
    ((32, 1), (48, 2), (64, 1)),
    ((32, 1), (64, 3), (80, 1)),
    ((32, 1), (96, 3), (128, 1)),
    ((32, 1), (112, 3), (144, 2)),
    _DEFAULT,
    ((32, 1), (144, 4), (224, 2)),
    ((48, 1), (160, 4), (240, 3)),
    ((48, 1), (176, 4), (320, 3)),
    *(((16 * n, 1), (64 * n - 32, 4), (112 * n - 48, 3)) for n in range(4, 13)),
]


def _grown(stages: Stages) -> Iterator[Stages]:
    """Yield these stages with the last one wider, and then with one of the last two deeper.

    Bytes in the last stage cost the least work, and width trains faster than depth.
    """
    *earlier, (width, depth) = stages
    if width + LANES <= _MOST_WIDENING * earlier[-1][0]:
        yield (*earlier, (width + LANES, depth))
    for at in sorted(range(len(stages))[1:][-2:], key=lambda at: stages[at][1]):
        if stages[at][1] < _MOST_BLOCKS:
            yield (*stages[:at], (stages[at][0], stages[at][1] + 1), *stages[at + 1 :])


def _strength(stages: Stages, examples: int, epochs: int) -> Strength:
    """Augment more, the more bits the model has for each example and the more often it sees one."""
    bits = sum(depth * width**2 for width, depth in stages)
    pressure = epochs * min(bits / examples, _BITS_TO_MEMORISE)
    return next(strength for least, strength in _STRENGTHS if pressure >= least)


def _mixing(parts: Parts, channels: int) -> nn.Module:
    """Build a threshold, a binary convolution and a norm, whose result is added to the input."""
    layers = OrderedDict(
        threshold=parts.threshold(channels),
        conv=parts.conv(channels, channels),
        norm=parts.norm(channels, of_counts=True),
        shortcut=Shortcut(),
    )
    return Block(layers)


@register(
    Family(
        "separable",
        _DEFAULT,
        partial(best_stages, _LADDER, _grown, _LEAST_BINARY_SHARE),
        for_shape=partial(with_narrow_start, _DEFAULT),
        for_faults="resnet-budget",
        epochs=30,
        crop=1 / 16,
        for_length=_strength,
        schedule="linear",
        examples_shown=600_000,
        tuned=TUNED,
    )
)
def separable(parts: Parts, shape: Shape, outputs: int, stages: Stages) -> nn.Module:
    parts, channels = replace(parts, gain=0.5, activation_bits=2), stages[0][0]
    layers = OrderedDict(layout=ChannelsLast(), stem=stem(parts, whitened_stem(shape, channels)))
    for stage, (width, depth) in enumerate(stages):
        # Early stages have few channels, so their 3×3 layers do much work in few bytes.
        own = parts if stage < max(1, len(stages) - 2) else replace(parts, window=(1, 1))
        blocks: list[nn.Module] = [nn.AvgPool2d(2, ceil_mode=True)] * bool(stage)
        blocks += [Repeat(width)] * (width != channels)
        for _ in range(depth):
            blocks += [_mixing(own, width), depthwise(parts, width, CoarseConv2d)]
        layers[f"stage{stage + 1}"], channels = Block(*blocks), width
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers.update(norm=nn.BatchNorm1d(channels), head=nn.Linear(channels, outputs))
    return nn.Sequential(layers)
