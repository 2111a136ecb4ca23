"""A real 3×3 filter for each channel, from an image of `inputs` pixels to one of `pixels`.

`reads` is [pixel, tap]: the input pixel, or −1. Each part of the batch has a `spare` image of
[1 + pixels, channels], whose first row is zeros and stands for pixel −1. `weights` is
[taps + 1, channels], and its last row has the factor by which each filter was scaled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from boldsam._core.llvm import F32, Code, Pointer, Value, Variable
from boldsam.kernels.fused.norm import Normed, each_vector
from boldsam.kernels.fused.stage import (
    LANES,
    Count,
    Floats,
    Words,
    add_to,
    clear,
    in_order,
    larger_size,
)
from boldsam.kernels.fused.targets import Target

TAPS = 9
_LEAST_PEAK = 2.0**-23


def arrange(
    code: Code, channel: Value, filters: Floats, weights: Floats, channels: Count, *, largest: int
) -> None:
    """Copy a filter of [channels, taps] to `weights`, and round it to ±`largest` if that is set."""
    taps = [(filters + channel * TAPS + tap).load() for tap in range(TAPS)]
    factor = code.constant(1, F32)
    if largest:
        factor = 1 / reduce(larger_size, taps).at_least(_LEAST_PEAK) * largest
        taps = [(tap * factor).intrinsic("roundeven") for tap in taps]
    for row, value in enumerate([*taps, factor]):
        (weights + row * channels + channel).store(value)


def add_up(
    code: Code, item: Value, sums: Floats, weights: Floats, to_filters: Floats, parts: Count,
    channels: Count,
) -> None:  # fmt: skip
    """Add up `propagate`'s sums for 16 channels, into the gradient of the filters as they came."""
    first = item * LANES
    with code.loop(0, TAPS) as tap:
        total = Variable(code.constant(0, F32, LANES))
        with code.loop(0, parts) as part:
            total.value += (sums + (part * TAPS + tap) * channels + first).load(LANES)
        scaled = total.value * (weights + TAPS * channels + first).load(LANES)
        for lane in range(LANES):
            (to_filters + (first + lane) * TAPS + tap).store(scaled.picked([lane]))


@contextmanager
def _each_example(
    part: Value, parts: Value, examples: Value, spare: Pointer, pixels: Value, channels: int
) -> Iterator[tuple[Value, Pointer]]:
    """Loop over a part's examples. Yield each one's number, and where the spare image starts."""
    clear(zeros := spare + part * (pixels + 1) * channels, channels)
    with part.code.loop(examples * part // parts, examples * (part + 1) // parts) as example:
        yield example, zeros + channels


def _neighbours(image: Pointer, reads: Pointer, channels: int, lanes: int) -> list[Value]:
    return [(image + reads[tap] * channels).load(lanes) for tap in range(TAPS)]


def _filtered(values: list[Value], weights: list[Value]) -> Value:
    """Sum the nine products of values and weights, as three sums that advance at once."""
    rows = [values[tap] * weights[tap] for tap in range(3)]
    for tap in range(3, TAPS):
        rows[tap % 3] = values[tap].times_plus(weights[tap], rows[tap % 3])
    return rows[0] + rows[1] + rows[2]


def convolve(
    code: Code, part: Value, x: Floats, weights: Floats, reads: Words, spare: Floats, out: Floats,
    parts: Count, examples: Count, pixels: Count, inputs: Count, *, channels: int, target: Target,
) -> None:  # fmt: skip
    """Filter each channel of one part of the batch, from `x` to `out`."""
    with _each_example(part, parts, examples, spare, inputs, channels) as (example, image):
        start, first = example * pixels * channels, example * inputs * channels
        with each_vector(code, example, inputs, channels) as (at, _):
            in_order(out + (at - first + start), ahead=0)
            (image + (at - first)).store(in_order(x + at).load(LANES))
        with code.loop(0, channels, lanes := target.lanes) as channel:
            own = [(weights + tap * channels + channel).load(lanes) for tap in range(TAPS)]
            with code.loop(0, pixels) as pixel:
                near = _neighbours(image + channel, reads + pixel * TAPS, channels, lanes)
                (out + start + pixel * channels + channel).store(_filtered(near, own))


def propagate(
    code: Code, part: Value, grad: Floats, values: Floats, terms: Floats, x: Floats,
    weights: Floats, readers: Words, spare: Floats, to_input: Floats, to_weights: Floats,
    parts: Count, examples: Count, pixels: Count, inputs: Count,
    *, channels: int, adds: bool, target: Target,
) -> None:  # fmt: skip
    """Write or add the input's gradient to `to_input`, and write partial sums of the weights'.

    `grad` is the gradient after the norm, and may be `to_input` itself. `to_weights` is [parts,
    taps, channels]. `readers` is [input pixel, mirrored tap]: the pixel that reads it, or −1.
    """
    normed, sums = Normed(values, terms, channels, False), to_weights + part * (TAPS * channels)
    clear(sums, TAPS * channels)
    with _each_example(part, parts, examples, spare, pixels, channels) as (example, image):
        start, first = example * pixels * channels, example * inputs * channels
        with each_vector(code, example, pixels, channels) as (at, channel):
            in_order(x + (at - start + first), ahead=0)
            (image + (at - start)).store(normed.gradient(grad, at, channel))
        with code.loop(0, channels, lanes := target.lanes) as channel:
            places = [channel + tap * channels for tap in reversed(range(TAPS))]
            own = [(weights + place).load(lanes) for place in places]
            totals = [Variable(code.constant(0, F32, lanes)) for _ in places]
            with code.loop(0, inputs) as pixel:
                at = first + pixel * channels + channel
                near = _neighbours(image + channel, readers + pixel * TAPS, channels, lanes)
                value = (x + at).load(lanes)
                (add_to if adds else Pointer.store)(to_input + at, _filtered(near, own))
                for total, one in zip(totals, near, strict=True):
                    total.value = one.times_plus(value, total.value)
            for place, total in zip(places, totals, strict=True):
                add_to(sums + place, total.value)
