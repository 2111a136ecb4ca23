"""Estimates the instructions of a C export from its stages, with no compiler and no emulator.

Each stage counts its work in the units of `PRICES`. The prices are for GCC 12 at -O2, and fitted to
the emulators' counts of each stage of many models. tests/export/test_c_costs.py holds them to that.
"""

import math
from collections import Counter

import numpy as np

from boldsam.engine.c.stage import Stage
from boldsam.engine.plan.stages import WORD

TARGETS = ("cortex-m0", "cortex-m4", "rv32")
# The instructions that a unit of work takes on each target.
PRICES: dict[str, tuple[float, float, float]] = {
    # One of the M4's own: in plain code, in pixels.c, and in the front ends in whole numbers.
    "plain": (1.5, 1, 1.3),
    "pixels": (2.7, 1, 2.5),
    "words": (1.35, 1, 0.95),
    "long_product": (60, 6, 10),  # Of two words, with a sum of 64 bits.
    "turn": (45, 5, 10),  # Two such products, shifted back to a word.
    # The loops of a stage, and its steps in whole numbers.
    "row": (37, 35, 45),
    "channel": (3.8, 2, 2.5),  # Each time that the steps start on one.
    "term": (3.3, 1.7, 2.3),  # A channel's constant, at such a start.
    "loop": (4.8, 3.2, 3.9),  # A turn of the loop over pixels.
    "value": (2.6, 3.7, 2.2),
    "sum": (1.8, 0.69, 0.42),
    "larger": (2.4, 2.6, 0.46),
    "scale": (3.4, 0.28, 2.8),
    "quotient": (55, 5.1, 2.2),
    "rectify": (5.3, 1.3, 3.3),
    "saturate": (2, 0.88, 1.6),
    "threshold": (7.4, 6.7, 4.8),
    "sign": (6.3, 2.7, 2.3),
    "level": (13, 5.1, 8.6),
    "move": (1.9, 1.3, 1.8),  # A byte of a stream's history.
    "copy": (2, 1, 7),  # A byte of the samples that a stream collects.
    # binary.c.
    "pixel": (720, 400, 410),
    "signs": (58, 50, 45),  # A word of inputs.
    "listed": (16, 6.7, 15),  # An input with the rarer sign.
    "counted": (12, 6.2, 8.8),  # The same, for 32 filters.
    "counts": (360, 280, 240),  # A list, for 32 filters.
    "total": (14, 9.8, 15),  # A filter's sum.
    # levels.c and byte_tables.c. A round is one filter's pass over the tables that exist.
    "columns": (130, 69, 89),
    "table": (190, 110, 110),  # For an octet of channels and 4 pixels.
    "octet4": (13, 9.1, 11),
    "octet4_round": (27, 16, 21),
    "octet8": (20, 11, 15),
    "octet8_round": (42, 22, 33),
    "byte_table": (980, 780, 780),
    "byte": (5.3, 3.1, 4.3),
    "byte_round": (20, 12, 16),
    # products.c.
    "tap": (39, 26, 49),
    "patch": (16, 11, 12),  # A channel under a tap.
    "take": (3.7, 2.6, 3.1),  # The same, for each pixel.
    "standardise": (3.3, 2.2, 3.7),
    "filter": (29, 15, 15),
    "quad1": (31, 9.3, 21),  # Four weights, for one pixel.
    "quad4": (86, 20, 60),
    "four_bits": (9.9, 5, 5.1),
    # nine_taps.c and nine_fours.c.
    "nine_weights": (53, 30, 31),
    "slide": (52, 26, 25),  # A pixel.
    "three_taps": (73, 25, 34),
    "seam": (6.7, 4.2, 5.6),  # Between two fours of pixels.
    # causal_mel.c.
    "sample": (52, 32, 38),
    "butterfly": (40, 27, 30),
    # Operations on floats, which the M0 and RV32 do in software.
    "add": (68, 1, 62),
    "multiply": (115, 1, 115),
    "multiply_add": (183, 1, 177),
    "convert": (42, 2, 42),
    "divide": (370, 1, 130),
    "compare": (45, 4, 35),
    "prelu": (62, 4, 62),
    "function": (3300, 60, 3000),
}

_RARER = 0.47  # The share of the inputs that have the rarer sign. Only those take work.
_LISTED, _OCTETS, _BYTES = 240, 10, 4  # As BS_LISTED, BS_OCTETS and BS_BYTES.
_TO_READ = {"BS_FLOATS": 1, "BS_INT8": 1, "BS_NIBBLES": 6, "BS_BITS": 6}


def instructions(work: Counter[str], target: str) -> int:
    return round(sum(PRICES[unit][TARGETS.index(target)] * n for unit, n in work.items()))


def _taps_inside(stage: Stage, axis: int) -> np.ndarray:
    """Return, for each output along an axis, how many of a filter's taps are no padding."""
    job, settings = stage.job, stage.job.node.settings
    starts = np.arange(job.shape[axis]) * settings["stride"][axis] - settings["padding"][axis]
    if stage.is_streamed and not axis:
        starts[:] = starts[-1]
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
    (height, width, filters), weight = stage.job.shape, stage.job.node.tensors["weight"]
    tiles, quads = height * -(-width // pixels), -(-weight[0].size // 4)
    taps = tiles * stage.job.node.settings["groups"] * math.prod(weight.shape[1:3])
    is_image = stage.job.op == "pixels"
    stage.spend(taps, tap=1, patch=weight.shape[3], standardise=weight.shape[3] * pixels * is_image)
    stage.spend(taps * weight.shape[3] * pixels, take=1)
    stage.spend(tiles * filters, filter=1)
    stage.spend(tiles * filters * quads, **{f"quad{pixels}": 1, "four_bits": form == "BS_BITS"})


def nine_taps(stage: Stage, form: str) -> None:
    height, width, channels = stage.job.shape
    if stage.is_integer:
        stage.spend(height * channels, slide=width, nine_weights=1)
        return
    stage.spend(height * channels, plain=7 * width + 10, multiply_add=8 * width - 3, multiply=width)
    stage.spend(height * channels * 9, plain=1.3, convert=form != "BS_FLOATS")


def nine_fours(stage: Stage, form: str) -> None:
    _, width, channels = stage.job.shape
    stage.spend(_taps_inside(stage, 0).sum() * channels, three_taps=width / 4, seam=width / 4 - 1)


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
    blocks, listed = -(-filters // groups // WORD), _RARER * channels * taps
    rounds = np.maximum(listed / _LISTED + 0.4, 1).sum()
    stage.spend(groups * listed.sum(), listed=1, counted=blocks)
    stage.spend(groups, signs=taps.sum() * words, counts=rounds * blocks, pixel=taps.size)
    stage.spend(filters * taps.size, total=1, convert=1)
    taps_in_all = rows * columns  # Each is counted once more, for the sums of the weights.
    stage.setup.update(plain=6 * taps_in_all * groups * channels, total=taps_in_all * filters)
    stage.setup.update(counted=taps_in_all * groups * channels * blocks)
    stage.setup.update(counts=taps_in_all * groups * blocks * -(-channels // _LISTED))


def levels(stage: Stage, in_bytes: bool) -> None:
    filters, _, columns, channels = stage.job.node.tensors["weight"].shape
    taps, words = _taps_inside(stage, 0) * columns, stage.tile // 4
    octets, tiles = taps * -(-channels // 8), -(-stage.job.shape[1] // stage.tile)
    rounds = np.ceil(octets / (_BYTES if in_bytes else _OCTETS))
    way, groups = "byte" if in_bytes else f"octet{stage.tile}", stage.job.node.settings["groups"]
    stage.spend(tiles * filters, **{way: octets.sum(), f"{way}_round": rounds.sum()})
    table = "byte_table" if in_bytes else "table"
    stage.spend(tiles * groups * words, **{table: octets.sum()}, columns=(taps + rounds + 2).sum())
    stage.spend(math.prod(stage.job.shape), plain=1, convert=1)


def pixels(stage: Stage, form: str, pixels: int) -> None:
    (height, width, filters), weight = stage.job.shape, stage.job.node.tensors["weight"]
    taps, channels = math.prod(weight.shape[1:3]), weight.shape[3]
    quad = 3 + 3 * pixels + 5 * (form == "BS_BITS") + 2 * (taps > 15)
    sums = taps // 4 * quad + taps % 4 * (1 + 2 * pixels) + 9
    tiles = height * -(-width // pixels)
    stage.spend(tiles, plain=taps * (18 + channels * (4 + 5 * pixels)) + 60 + 20 * filters)
    stage.spend(tiles * filters * channels, pixels=sums, convert=pixels, multiply_add=pixels)
