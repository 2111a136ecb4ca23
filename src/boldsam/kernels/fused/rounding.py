"""Rounding a gradient, [examples, pixels, filters], to bytes: up or down, by chance, with no bias.

A scale has to be the same throughout a sum. So the gradient is rounded twice: in steps of each
example's own for the input's gradient, and of each filter's own for the weights'. A byte holds 128
plus the number of steps, and the largest value takes 127 of them.
"""

from functools import reduce
from operator import or_

from boldsam._core.llvm import F32, I8, I32, Code, Value, Variable
from boldsam.kernels.fused.norm import Normed, each_vector
from boldsam.kernels.fused.signs import ZERO_BYTE, band_of
from boldsam.kernels.fused.stage import (
    LANES,
    Bytes,
    Count,
    Floats,
    Words,
    clear,
    in_order,
    larger_size,
)
from boldsam.kernels.fused.tile import ROWS

LEVELS = 127
# The most terms that a sum may have, and stay within int32 even if each is −128.
MAX_TERMS = 2**24 - 1

# A smaller step would have no finite inverse.
_LEAST_STEP = 2.0**-120
# The float 128, whose last 16 bits count fractions of 1.
_ZERO_PATTERN = 0x43000000


def find_peaks(
    code: Code, example: Value, grad: Floats, peaks: Floats, pixels: Count, *, filters: int
) -> None:
    """Write one example's largest gradient size for each filter to `peaks` [examples, filters]."""
    own = peaks + example * filters
    clear(own, filters)
    with each_vector(code, example, pixels, filters) as (at, channel):
        (own + channel).store(larger_size((own + channel).load(LANES), (grad + at).load(LANES)))


def find_steps(
    code: Code, _: Value, peaks: Floats, steps: Floats, examples: Count, *, filters: int
) -> None:
    """Write each filter's rounding step to `steps`, and then each example's. A NaN carries over."""
    clear(steps, filters)
    with code.loop(0, examples) as example:
        largest = Variable(code.constant(0, F32, LANES))
        with code.loop(0, filters, LANES) as channel:
            peak = (peaks + example * filters + channel).load(LANES)
            step = (peak * (1 / LEVELS)).at_least(_LEAST_STEP)
            (steps + channel).store(larger_size((steps + channel).load(LANES), step))
            largest.value = larger_size(largest.value, step)
        halves = largest.value
        for distance in (8, 4, 2, 1):
            halves = larger_size(halves, halves.picked([i ^ distance for i in range(LANES)]))
        (steps + filters + example).store(halves.picked([0]))


def _noise(at: Value, seed: Value) -> Value:
    """Hash each element's place and a seed into 32 random bits.

    The map is one to one, so a uniform seed makes them exactly uniform. Its constants are those of
    MurmurHash3's finaliser.
    """
    lanes = at.code.table("lanes", bytes(range(LANES))).load(LANES).cast("zext", I32)
    bits = lanes + (at + seed).cast("trunc", I32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def _rounded(value: Value, inverse_step: Value, fraction: Value) -> Value:
    shifted = value.times_plus(inverse_step, (fraction | _ZERO_PATTERN).viewed_as(F32, LANES))
    return (shifted < 255).choose(shifted, 255).cast("fptosi", I32)  # This also stops a NaN.


def round_gradient(
    code: Code, item: Value, grad: Floats, counts: Bytes, terms: Floats, steps: Floats,
    by_example: Bytes, by_filter: Words, examples: Count, pixels: Count, seed: Count,
    *, filters: int, normed: bool,
) -> None:  # fmt: skip
    """Round one band of a gradient to bytes, in each example's steps and in each filter's.

    If `normed`, `grad` is the gradient after a norm of these `counts`. `by_example` is [octet,
    pixel, 8 examples, filter], and `by_filter` is [filter / 8, pixel, example / 4, 8 filters, 4
    examples]. Both are padded with steps of 0.
    """
    octet, first, stop = band_of(item, pixels)
    quads, norm = (examples + (ROWS - 1)) // ROWS * 2, Normed(counts, terms, filters, True)
    inverses = code.scratch(F32, filters)
    with code.loop(0, filters, LANES) as channel:
        (inverses + channel).store(1 / (steps + channel).load(LANES))
    with code.loop(octet * 2, octet * 2 + 2) as quad:
        members = [(quad * 4 + i).at_most(examples - 1) for i in range(4)]
        own_inverses = [1 / (steps + filters + example).load() for example in members]
        with code.loop(first, stop) as pixel, code.loop(0, filters, LANES) as channel:
            row = by_example + ((octet * pixels + pixel) * ROWS + quad % 2 * 4) * filters + channel
            inverse, rounded = (inverses + channel).load(LANES), []
            for i, example in enumerate(members):
                at = (example * pixels + pixel) * filters + channel
                value = norm.gradient(grad, at, channel) if normed else (grad + at).load(LANES)
                noise = _noise(at, seed)
                own = _rounded(value, own_inverses[i], noise & 0xFFFF)
                in_order(row + i * filters).store(own.cast("trunc", I8))
                shared = _rounded(value, inverse, noise >> 16)
                rounded.append((quad * 4 + i < examples).choose(shared, ZERO_BYTE) << (8 * i))
            words = reduce(or_, rounded)
            for half in (0, 1):
                at = (((channel // ROWS + half) * pixels + pixel) * quads + quad) * ROWS
                in_order(by_filter + at, ahead=2 * quads * ROWS).store(
                    words.picked(range(half * ROWS, half * ROWS + ROWS))
                )
