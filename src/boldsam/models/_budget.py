"""What a model's file takes with int8 reals, and the model that makes the most of a budget."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boldsam.engine.internal import CHANNEL_BITS, INNER_BITS, WEIGHT_BITS, protected_bytes
from boldsam.kernels.fused.stage import LANES
from boldsam.models._resnet_1d import TAPS, series_stem
from boldsam.models._resnet_budget import Stages, stem_window

# Bounds on the compressed text of a file's nodes: of any file, and for each thing that it adds.
_MLP_TEXT, _RESNET_TEXT, _STAGE_TEXT, _BLOCK_TEXT, _WINDOW_TEXT = 620, 800, 90, 45, 5
_PROTECTED_TEXT, _PROTECTED_HEADER = 40, 64
_WIDEST_MLP, _WIDEST_SERIES = 512, 192
_LEAST_BINARY_SHARE, _MOST_FIRST_BLOCKS, _MOST_LATER_BLOCKS = 0.9, 8, 4
_WIDEST_STAGE, _LONGEST_LAST_SIDE = 512, 6
# For an image of 32×32, from the smallest up. Past the last, every stage widens in proportion.
_LADDER: list[Stages] = [
    [(16, 1), (16, 2)],
    [(16, 1), (32, 2)],
    [(32, 1), (32, 2)],
    [(32, 1), (48, 2)],
    [(32, 1), (48, 2), (64, 2)],
    [(32, 1), (64, 2), (80, 2)],
    [(48, 1), (80, 2), (96, 2)],
    [(64, 1), (96, 2), (128, 2)],
    [(64, 1), (112, 3), (160, 2)],
]


class Cost(NamedTuple):
    bytes: int  # All but the classes' names, the preprocessing and the source of the data.
    binary: int  # Multiply-adds.
    real: int


class Storage(NamedTuple):
    """The bytes of each kind of real tensor, from its size."""

    is_protected: bool = False

    def weights(self, size: int, is_inner: bool = False) -> int:
        bits = INNER_BITS if is_inner else WEIGHT_BITS
        return protected_bytes(size, bits) if self.is_protected else size

    def channels(self, count: int, tensors: int = 1) -> int:
        """A lone value is kept more exactly."""
        count = max(2, count)
        return tensors * (protected_bytes(count, CHANNEL_BITS) if self.is_protected else 2 * count)

    def head(self, channels: int, classes: int) -> int:
        text = self.text + _PROTECTED_HEADER * self.is_protected
        return self.weights(channels * classes) + self.channels(classes, 2) + text

    @property
    def text(self) -> int:
        return _PROTECTED_TEXT * self.is_protected


INT8 = Storage()


def mlp_cost(shape: Sequence[int], classes: int, width: int, reals: Storage = INT8) -> Cost:
    layers = math.prod(shape) * width, width * width
    size = _MLP_TEXT + sum(-(-bits // 8) for bits in layers)
    size += reals.channels(width, 4) + reals.head(width, classes)
    return Cost(size, layers[1], layers[0] + width * classes)


def mlp_binary_cost(shape: Sequence[int], classes: int, width: int, reals: Storage = INT8) -> Cost:
    bits = math.prod(shape) * width
    size = _MLP_TEXT + -(-bits // 8) + reals.channels(width, 2) + reals.head(width, classes)
    return Cost(size, bits, width * classes)


def series_cost(shape: Sequence[int], classes: int, stages: Stages, reals: Storage = INT8) -> Cost:
    """`shape` is (time, channels)."""
    (taps, stride), channels = series_stem(shape[0]), stages[0][0]
    length, weights = -(-shape[0] // stride), taps * shape[1] * channels
    size = _RESNET_TEXT + reals.weights(weights) + reals.channels(channels, 2)
    binary, real = 0, weights * length
    for stage, (width, depth) in enumerate(stages):
        if stage:
            length = -(-length // 2)
            size += _STAGE_TEXT + _WINDOW_TEXT * length
            size += reals.weights(channels * width, is_inner=True) + reals.channels(width)
            real += channels * width * length
        for _ in range(depth):
            size += _BLOCK_TEXT + -(-TAPS * channels * width // 8)
            size += reals.channels(channels) + reals.channels(width, 3)
            binary += TAPS * channels * width * length
            channels = width
    size += reals.channels(channels, 2) + reals.head(channels, classes)
    return Cost(size, binary, real + channels * classes)


def series_stages() -> Iterator[Stages]:
    """From the smallest up."""
    yield from ([(16, 1), (16, 1)], [(16, 1), (16, 2), (16, 2)], [(16, 1), (16, 2), (32, 2)])
    for width in range(2 * LANES, _WIDEST_SERIES, LANES):
        first = max(LANES, width * 2 // 3 // LANES * LANES)
        yield from ([(first, 1), (width, 2), (last, 2)] for last in (width, width + LANES))


def resnet_cost(shape: Sequence[int], classes: int, stages: Stages, reals: Storage = INT8) -> Cost:
    """A norm takes two values a channel, and a threshold or a slope one."""
    (side, stride), channels = stem_window(shape), stages[0][0]
    image = [-(-length // stride) for length in shape[1:]]
    weights = side * side * shape[0] * channels
    size = _RESNET_TEXT + reals.weights(weights) + reals.channels(channels, 2)
    binary, real = 0, weights * math.prod(image)
    for stage, (width, depth) in enumerate(stages):
        if stage:
            image = [-(-length // 2) for length in image]
            size += _STAGE_TEXT + _WINDOW_TEXT * sum(image)
            size += reals.weights(channels * width, is_inner=True) + reals.channels(width)
            depthwise = _BLOCK_TEXT + reals.weights(9 * width) + reals.channels(width, 3)
            size += (depth - 1) * depthwise
            real += (channels + 9 * (depth - 1)) * width * math.prod(image)
        for _ in range(depth):
            size += _BLOCK_TEXT + -(-9 * channels * width // 8)
            size += reals.channels(channels) + reals.channels(width, 3)
            binary += 9 * channels * width * math.prod(image)
            channels = width
    size += reals.channels(channels, 2) + reals.head(channels, classes)
    return Cost(size, binary, real + channels * classes)


def best_stages(shape: Sequence[int], classes: int, room: int, reals: Storage = INT8) -> Stages:
    """The largest that takes `room` bytes at most, or else the smallest."""

    def fits(stages: Stages) -> bool:
        return resnet_cost(shape, classes, stages, reals).bytes <= room

    rungs = [_mostly_binary(shape, classes, _for_image(shape, rung)) for rung in _rungs()]
    best = next(filter(fits, reversed(rungs)), rungs[0])
    while grown := [s for s in _grown(best) if fits(s) and _is_binary(shape, classes, s)]:
        best = grown[0]
    return best


def _rungs() -> Iterator[Stages]:
    yield from _LADDER
    last = _LADDER[-1]
    for first in range(last[0][0] + LANES, _WIDEST_STAGE * last[0][0] // last[-1][0], LANES):
        yield [(width * first // last[0][0] // LANES * LANES, depth) for width, depth in last]


def _for_image(shape: Sequence[int], stages: Stages) -> Stages:
    """A large image first passes through narrow stages, until it is as small as the ladder's."""
    side = -(-min(shape[1:]) // stem_window(shape)[1])
    while side > 4 * _LONGEST_LAST_SIDE:
        stages, side = [(max(LANES, stages[0][0] // 2 // LANES * LANES), 1), *stages], side // 2
    return stages


def _mostly_binary(shape: Sequence[int], classes: int, stages: Stages) -> Stages:
    """Blocks of the first stage add the most multiply-adds for their bytes."""
    (width, depth), *later = stages
    while depth < _MOST_FIRST_BLOCKS and not _is_binary(shape, classes, [(width, depth), *later]):
        depth += 1
    return [(width, depth), *later]


def _is_binary(shape: Sequence[int], classes: int, stages: Stages) -> bool:
    cost = resnet_cost(shape, classes, stages)
    return cost.binary >= _LEAST_BINARY_SHARE * (cost.binary + cost.real)


def _grown(stages: Stages) -> Iterator[Stages]:
    """Wider, or else deeper, in the last two stages, whose bytes cost the fewest multiply-adds.

    No stage gets wider than the next, or over twice as wide as the one before.
    """
    widths = [*(width for width, _ in stages), _WIDEST_STAGE]
    last_two = range(max(1, len(stages) - 2), len(stages))
    for at in last_two:
        if widths[at] + LANES <= min(2 * widths[at - 1], widths[at + 1]):
            yield [*stages[:at], (widths[at] + LANES, stages[at][1]), *stages[at + 1 :]]
    for at in last_two:
        if stages[at][1] < _MOST_LATER_BLOCKS:
            yield [*stages[:at], (widths[at], stages[at][1] + 1), *stages[at + 1 :]]


def mlp_widths() -> range:
    return range(LANES, _WIDEST_MLP + 1, LANES)
