"""The real convolutions of a Boolean ResNet: its stem, and the 1×1 behind a shortcut's pooling.

Both are dense products of patches, which are gathered for a few rows at a time and never stored.
`reads` is [output pixel, tap]: the input pixel, or −1. A patch is its taps laid end to end, or
their mean if `pooled`.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

from boldsam._core.llvm import F32, Code, Pointer, Value
from boldsam.kernels.fused.norm import Normed
from boldsam.kernels.fused.stage import LANES, Count, Floats, Words, clear, in_order, is_given
from boldsam.kernels.fused.targets import Target
from boldsam.kernels.fused.tile import ROWS, Operands, add_products, block_of, floats

CHUNK = 32


class Patches(NamedTuple):
    channels: int
    taps: int
    pooled: bool

    @property
    def size(self) -> int:
        return self.channels * (1 if self.pooled else self.taps)

    @property
    def stride(self) -> int:
        """The floats from one patch to the next: its size, padded to whole tiles."""
        return -(-self.size // ROWS) * ROWS


class _Window:
    """Finds the input pixels that a row reads. A row is one output pixel of one example."""

    def __init__(self, reads: Pointer, pixels: Value, inputs: Value, patches: Patches) -> None:
        self._reads, self._pixels, self._inputs, self._patches = reads, pixels, inputs, patches

    def taps(self, row: Value) -> list[tuple[Value, Value]]:
        """Return, for each of a row's taps, whether it is in the image, and its pixel's offset."""
        channels, taps, _ = self._patches
        reads, image = self._reads + row % self._pixels * taps, row // self._pixels * self._inputs
        pixels = [reads[tap] for tap in range(taps)]
        return [(pixel >= 0, (image + pixel.at_least(0)) * channels) for pixel in pixels]

    def gather(self, x: Pointer, top: Value, stop: Value) -> Pointer:
        """Copy the patches of these rows into a [CHUNK, stride] array, with zeros after them."""
        code, (channels, _, pooled), stride = x.code, self._patches, self._patches.stride
        gathered = code.scratch(F32, CHUNK * stride)
        with code.when((stop - top) * self._patches.size < CHUNK * stride):
            clear(gathered, CHUNK * stride)
        with code.loop(top, stop) as row:
            patch, taps = gathered + (row - top) * stride, self.taps(row)
            share = _share(taps) if pooled else None

            def take(channel: Value, lanes: int) -> None:
                places = [x + at + channel for _, at in taps]
                for place in places if channels >= LANES else places[-1:]:
                    in_order(place)
                mean = code.constant(0, F32, lanes)
                for tap, ((is_inside, _), place) in enumerate(zip(taps, places, strict=True)):
                    value = is_inside.choose(place.load(lanes), 0)
                    if pooled:
                        mean = value.times_plus(share, mean)
                    else:
                        (patch + tap * channels + channel).store(value)
                if pooled:
                    (patch + channel).store(mean)

            code.sweep(channels, LANES, take)
        return gathered


def _share(taps: list[tuple[Value, Value]]) -> Value:
    """Return each pixel's weight in the mean of one window."""
    return 1 / reduce(add, [is_inside.cast("uitofp", F32) for is_inside, _ in taps])


def _multiply(
    target: Target, totals: Pointer, rows: int, lanes: int, depth: int, operands: Operands
) -> None:
    """Add the matrix product of the operands to `totals`, which is [rows, lanes]."""
    code, block = totals.code, block_of(lanes)
    with code.loop(0, lanes, block) as left, code.loop(0, rows, ROWS) as top:
        own = operands._replace(
            rows=operands.rows + top * operands.row_stride, lanes=operands.lanes + left
        )
        tile = totals + top * lanes + left
        add_products(code, floats, target, tile, lanes, block, depth, lambda _: own)


def convolve(
    code: Code, chunk: Value, x: Floats, weights: Floats, reads: Words, out: Floats, rows: Count,
    pixels: Count, inputs: Count, *, patches: Patches, filters: int, target: Target,
) -> None:  # fmt: skip
    """Convolve one chunk of rows. `weights` is [patch size, filters], `out` [rows, filters]."""
    top, stop = chunk * CHUNK, (chunk * CHUNK + CHUNK).at_most(rows)
    gathered = _Window(reads, pixels, inputs, patches).gather(x, top, stop)
    totals = code.scratch(F32, CHUNK * filters)
    clear(totals, CHUNK * filters)
    operands = Operands(gathered, patches.stride, 1, weights, filters)
    _multiply(target, totals, CHUNK, filters, patches.size, operands)
    with code.loop(0, (stop - top) * filters, LANES) as at:
        in_order(out + top * filters + at).store((totals + at).load(LANES))


def propagate(
    code: Code, part: Value, grad: Floats, values: Floats, terms: Floats, x: Floats,
    weights: Floats, reads: Words, to_weights: Floats, to_input: Floats, parts: Count, rows: Count,
    pixels: Count, inputs: Count, *, patches: Patches, filters: int, target: Target,
) -> None:  # fmt: skip
    """Write one part's gradient of the weights, from the gradient after the norm.

    `to_weights` is [parts, patch stride, filters]. If `pooled`, the input's gradient goes to
    `to_input`, by `weights` of [filters, channels]. Either may be absent.
    """
    window, normed = _Window(reads, pixels, inputs, patches), Normed(values, terms, filters, False)
    channels, stride, end = patches.channels, patches.stride, rows * (part + 1) // parts
    own, to_values = to_weights + part * (stride * filters), code.scratch(F32, CHUNK * filters)
    with code.when(is_given(to_weights)):
        clear(own, stride * filters)
    with code.loop(rows * part // parts, end, CHUNK) as top:
        stop = (top + CHUNK).at_most(end)
        with code.when(stop - top < CHUNK):
            clear(to_values, CHUNK * filters)
        with code.loop(top, stop) as row, code.loop(0, filters, LANES) as channel:
            found = normed.gradient(grad, row * filters + channel, channel)
            (to_values + (row - top) * filters + channel).store(found)
        with code.when(is_given(to_weights)):
            operands = Operands(window.gather(x, top, stop), 1, stride, to_values, filters)
            _multiply(target, own, stride, filters, CHUNK, operands)
        if patches.pooled:
            with code.when(is_given(to_input)):
                totals = code.scratch(F32, CHUNK * channels)
                clear(totals, CHUNK * channels)
                operands = Operands(to_values, filters, 1, weights, channels)
                _multiply(target, totals, CHUNK, channels, filters, operands)
                with code.loop(top, stop) as row:
                    share = _share(taps := window.taps(row))
                    for is_inside, at in taps:
                        with code.when(is_inside), code.loop(0, channels, LANES) as channel:
                            total = (totals + (row - top) * channels + channel).load(LANES)
                            in_order(to_input + at + channel).store(total * share)
