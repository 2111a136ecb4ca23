"""A real 3×3 filter for each channel, from an image of `inputs` pixels to one of `pixels`.

`reads` is [pixel, tap]: the input pixel, or −1. Each part of the batch has a `spare` image of
[1 + pixels, channels], whose first row is zeros and stands for pixel −1. `weights` is
[taps, channels].
"""

from collections.abc import Iterator
from contextlib import contextmanager

from boldsam._core.llvm import F32, Code, Pointer, Value, Variable
from boldsam.kernels.fused.norm import Normed, each_vector
from boldsam.kernels.fused.stage import LANES, Count, Floats, Words, add_to, clear, in_order

TAPS = 9


@contextmanager
def _each_example(
    part: Value, parts: Value, examples: Value, spare: Pointer, pixels: Value, channels: int
) -> Iterator[tuple[Value, Pointer]]:
    """Loop over a part's examples. Yield each one's number, and where the spare image starts."""
    clear(zeros := spare + part * (pixels + 1) * channels, channels)
    with part.code.loop(examples * part // parts, examples * (part + 1) // parts) as example:
        yield example, zeros + channels


def _neighbours(image: Pointer, reads: Pointer, pixel: Value, channels: int) -> list[Value]:
    return [(image + reads[pixel * TAPS + tap] * channels).load(LANES) for tap in range(TAPS)]


def _filtered(values: list[Value], weights: list[Value]) -> Value:
    """Sum the nine products of values and weights, as three sums that advance at once."""
    rows = [values[tap] * weights[tap] for tap in range(3)]
    for tap in range(3, TAPS):
        rows[tap % 3] = values[tap].times_plus(weights[tap], rows[tap % 3])
    return rows[0] + rows[1] + rows[2]


def convolve(
    code: Code, part: Value, x: Floats, weights: Floats, reads: Words, spare: Floats, out: Floats,
    parts: Count, examples: Count, pixels: Count, inputs: Count, *, channels: int,
) -> None:  # fmt: skip
    """Filter each channel of one part of the batch, from `x` to `out`."""
    with _each_example(part, parts, examples, spare, inputs, channels) as (example, image):
        start, first = example * pixels * channels, example * inputs * channels
        with each_vector(code, example, inputs, channels) as (at, _):
            in_order(out + (at - first + start), ahead=0)
            (image + (at - first)).store(in_order(x + at).load(LANES))
        with code.loop(0, channels, LANES) as channel:
            own = [(weights + tap * channels + channel).load(LANES) for tap in range(TAPS)]
            with code.loop(0, pixels) as pixel:
                found = _filtered(_neighbours(image + channel, reads, pixel, channels), own)
                (out + start + pixel * channels + channel).store(found)


def propagate(
    code: Code, part: Value, grad: Floats, values: Floats, terms: Floats, x: Floats,
    weights: Floats, readers: Words, spare: Floats, to_input: Floats, to_weights: Floats,
    parts: Count, examples: Count, pixels: Count, inputs: Count, *, channels: int, adds: bool,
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
        with code.loop(0, channels, LANES) as channel:
            places = [channel + tap * channels for tap in reversed(range(TAPS))]
            own = [(weights + place).load(LANES) for place in places]
            totals = [Variable(code.constant(0, F32, LANES)) for _ in places]
            with code.loop(0, inputs) as pixel:
                at = first + pixel * channels + channel
                near = _neighbours(image + channel, readers, pixel, channels)
                value = (x + at).load(LANES)
                (add_to if adds else Pointer.store)(to_input + at, _filtered(near, own))
                for total, one in zip(totals, near, strict=True):
                    total.value = one.times_plus(value, total.value)
            for place, total in zip(places, totals, strict=True):
                add_to(sums + place, total.value)
