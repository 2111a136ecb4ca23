"""Estimates the instructions of a C export from its stages, with no compiler and no emulator.

Each stage counts its work in the units of `PRICES`. The counts follow the loops that GCC 12 makes
of the kernels at -O2 for a Cortex-M4, and tests/export/test_c_costs.py holds them to the emulators.
"""

import math
from collections import Counter

import numpy as np

from boldsam.engine.c.stage import Stage
from boldsam.engine.plan.stages import WORD

TARGETS = ("cortex-m0", "cortex-m4", "rv32")
# The instructions that a unit of work takes on each target. The first five units are the M4's own
# instructions: in plain code, and in the kernels for signs, levels, raw pixels and integer front
# ends. From `add` on they are operations on floats, which the other two targets do in software.
PRICES = {
    "plain": (1.5, 1, 1.3),
    "signs": (1.65, 1, 1.35),
    "levels": (1.9, 1, 1.5),
    "pixels": (2.7, 1, 2.5),
    "words": (1.35, 1, 1),
    "long_product": (60, 6, 10),  # Of two words, with a sum of 64 bits.
    "turn": (45, 5, 10),  # Two such products, shifted back to a word.
    "add": (68, 1, 62),
    "multiply": (115, 1, 115),
    "multiply_add": (183, 1, 177),
    "convert": (42, 2, 42),
    "divide": (370, 1, 130),
    "compare": (45, 4, 35),
    "prelu": (62, 4, 62),
    "function": (3300, 60, 3000),
}

_POSITIVE = 0.48  # The share of signs that are +1. Only those take work.
_LISTED, _OCTETS = 240, 10  # As BS_LISTED and BS_OCTETS.
_TO_READ = {"BS_FLOATS": 1, "BS_INT8": 1, "BS_NIBBLES": 6, "BS_BITS": 6}


def instructions(work: Counter[str], target: str) -> int:
    return round(sum(PRICES[unit][TARGETS.index(target)] * n for unit, n in work.items()))


def _taps_inside(stage: Stage, axis: int) -> np.ndarray:
    """Return, for each output along an axis, how many of a filter's taps are no padding."""
    job, settings = stage.job, stage.job.node.settings
    starts = np.arange(job.shape[axis]) * settings["stride"][axis] - settings["padding"][axis]
    taps = np.arange(job.node.tensors["weight"].shape[1 + axis]) * settings["dilation"][axis]
    places = starts[:, None] + taps
    return ((places >= 0) & (places < job.inputs[0].shape[axis])).sum(axis=1)


def _read_weights(stage: Stage, form: str, count: float) -> None:
    stage.spend(count, plain=_TO_READ[form], convert=form in ("BS_INT8", "BS_NIBBLES"))


def real(stage: Stage, form: str, pixels: int, block: int) -> None:
    (height, width, filters), weight = stage.job.shape, stage.job.node.tensors["weight"]
    groups, depth = stage.job.node.settings["groups"], weight[0].size
    tiles, blocks = groups * height * -(-width // pixels), -(-filters // groups // block)
    stage.spend(tiles * pixels, plain=5 * depth + 20 * depth / weight.shape[3] + 20)
    stage.spend(tiles * blocks, plain=3.5 * depth + 2 * block * pixels + 12)
    stage.spend(tiles * blocks * block * depth, multiply_add=pixels)
    _read_weights(stage, form, tiles * blocks * block * depth)


def products(stage: Stage, form: str, pixels: int) -> None:
    (height, width, filters), depth = stage.job.shape, stage.job.node.tensors["weight"][0].size
    tiles = height * -(-width // pixels)
    stage.spend(tiles * stage.job.node.settings["groups"] * depth, plain=10 + 4 * pixels)
    stage.spend(tiles * filters, pixels=-(-depth // 4) * (4 + 3 * pixels) + 12)


def nine_taps(stage: Stage, form: str) -> None:
    height, width, channels = stage.job.shape
    stage.spend(height * channels, plain=7 * width + 10, multiply_add=8 * width - 3, multiply=width)
    stage.spend(height * channels * 9, plain=1.3, convert=form != "BS_FLOATS")


def depthwise(stage: Stage, form: str) -> None:
    (_, width, channels), rows = stage.job.shape, _taps_inside(stage, 0).sum()
    stage.spend(math.prod(stage.job.shape), plain=2)
    stage.spend(rows * _taps_inside(stage, 1).sum() * channels, plain=6, multiply_add=1)
    passes = rows * stage.job.node.tensors["weight"].shape[2] * -(-width // stage.tile) * channels
    stage.spend(passes, plain=9)
    _read_weights(stage, form, passes)


def binary(stage: Stage) -> None:
    filters, rows, columns, channels = stage.job.node.tensors["weight"].shape
    groups, words = stage.job.node.settings["groups"], -(-channels // WORD)
    taps = np.outer(_taps_inside(stage, 0), _taps_inside(stage, 1))
    blocks, listed = -(-filters // groups // WORD), _POSITIVE * channels * taps
    rounds = np.maximum(listed / _LISTED + 0.4, 1)
    each = listed * (7 + 6.4 * blocks) + 24 * taps * words + rounds * (290 * blocks + 40) + 260
    stage.spend(groups * each.sum() + 10 * filters * taps.size, signs=1)
    totals = channels * (6 + 6.4 * blocks) + -(-channels // _LISTED) * (200 * blocks + 40)
    stage.spend(rows * columns * (groups * totals + 10 * filters), signs=1)
    stage.spend(filters * taps.size, convert=1)


def levels(stage: Stage) -> None:
    filters, _, columns, channels = stage.job.node.tensors["weight"].shape
    taps, words = _taps_inside(stage, 0) * columns, stage.tile // 4
    octets = taps * -(-channels // 8)
    rounds = np.ceil(octets / _OCTETS)
    look_ups = filters * (octets * (7 + 2 * words) + rounds * (12 + 6 * words) + 5)
    tables = octets * words * 100 + (taps + rounds) * (30 + 55 * words) + 200
    each = look_ups + stage.job.node.settings["groups"] * tables
    stage.spend(each.sum() * -(-stage.job.shape[1] // stage.tile), levels=1)
    stage.spend(math.prod(stage.job.shape), plain=1, convert=1)


def pixels(stage: Stage, form: str, pixels: int) -> None:
    (height, width, filters), weight = stage.job.shape, stage.job.node.tensors["weight"]
    taps, channels = math.prod(weight.shape[1:3]), weight.shape[3]
    quad = 3 + 3 * pixels + 8 * (form == "BS_BITS") + 2 * (taps > 15)
    sums = taps // 4 * quad + taps % 4 * (1 + 2 * pixels) + 9
    tiles = height * -(-width // pixels)
    stage.spend(tiles, plain=taps * (18 + channels * (4 + 5 * pixels)) + 60 + 20 * filters)
    stage.spend(tiles * filters * channels, pixels=sums, convert=pixels, multiply_add=pixels)
