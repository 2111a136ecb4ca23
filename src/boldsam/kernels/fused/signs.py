"""A convolution of signs, and its two backward products with a gradient that is rounded to bytes.

An octet is eight examples, and a band is up to `BAND` pixels. The input's bits are
[octet, pixel, word, 8 examples], and the weights' are [block, tap, word, the block's filters].
An input of two bits has a second plane, `lows`, and stands for 2·sign + low: at most `top` = 3.

Each product loops over a table of pairs, which leaves out the taps that fall on padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from boldsam._core.levels import EDGE, top_level
from boldsam._core.llvm import F32, I1, I8, I16, I32, Code, Pointer, Value, Variable
from boldsam.kernels.fused import nibbles
from boldsam.kernels.fused.stage import (
    LANES,
    Bytes,
    Count,
    Floats,
    Words,
    add_to,
    clear,
    in_order,
    is_given,
)
from boldsam.kernels.fused.targets import Target
from boldsam.kernels.fused.tile import (
    ROWS,
    Operands,
    add_products,
    block_of,
    bytes_by_signs,
    mismatches,
)

BAND = 64
WORD = 32
ZERO_BYTE = 128


class Sizes(NamedTuple):
    channels: int
    filters: int
    taps: int

    @property
    def words(self) -> int:
        return -(-self.channels // WORD)


def pair_tables(reads: np.ndarray, inputs: int) -> list[np.ndarray]:
    """Build the tables of pairs that `count`, `to_input` and `to_weights` loop over.

    `reads` is [output pixel, tap]: the input pixel, or −1. A table starts with where each key's
    pairs start, in units of pairs. They follow, key by key.
    """
    outputs, taps = np.nonzero(reads >= 0)
    pixels, bands = reads[outputs, taps], -(-len(reads) // BAND)

    def table(keys: np.ndarray, count: int, *pair: np.ndarray) -> np.ndarray:
        order, head = np.argsort(keys, kind="stable"), count // 2 + 1
        starts = head + np.searchsorted(keys[order], np.arange(2 * head))
        return np.concatenate([starts, np.stack(pair, 1)[order].ravel()]).astype(np.int32)

    return [
        table(outputs, len(reads), pixels, taps),
        table(pixels, inputs, outputs, taps),
        table(outputs // BAND * reads.shape[1] + taps, bands * reads.shape[1], outputs, pixels),
    ]


def band_of(item: Value, pixels: Value) -> tuple[Value, Value, Value]:
    """Return an item's octet of examples, and the pixels where its band starts and stops."""
    bands = (pixels + (BAND - 1)) // BAND
    first = item % bands * BAND
    return item // bands, first, (first + BAND).at_most(pixels)


def _pack_row(
    values: Callable[[Value, int], Value],
    channels: int,
    outputs: dict[Callable[..., Value], Pointer],
    stride: int,
) -> None:
    """Apply each test to a row's channels, and store its bits in words that lie `stride` apart."""

    def pack(channel: Value, lanes: int) -> None:
        found = values(channel, lanes)
        for test, words in outputs.items():
            bits = test(found).viewed_as(I32 if lanes == WORD else I16)
            (words + channel // WORD * stride).store(bits.cast("zext", I32))

    next(iter(outputs.values())).code.sweep(channels, WORD, pack)


def _is_plus(values: Value) -> Value:
    return values >= 0


def _is_low_plus(values: Value) -> Value:
    return values >= _is_plus(values).choose(values.code.constant(EDGE, F32, values.lanes), -EDGE)


def pack_input(
    code: Code, item: Value, x: Floats, thresholds: Floats, signs: Words, lows: Words,
    passes: Words, examples: Count, pixels: Count, *, channels: int, shifted: bool, planes: int,
) -> None:  # fmt: skip
    """Pack x's planes and the bits of |x| ≤ 1, after adding the `thresholds` if `shifted`."""
    octet, first, stop = band_of(item, pixels)
    with code.loop(0, ROWS) as member, code.loop(first, stop) as pixel:
        row = x + ((octet * ROWS + member).at_most(examples - 1) * pixels + pixel) * channels
        at = (octet * pixels + pixel) * (-(-channels // WORD) * ROWS) + member

        def values(channel: Value, lanes: int) -> Value:
            found = in_order(row + channel, lanes).load(lanes)
            return found + (thresholds + channel).load(lanes) if shifted else found

        outputs = {_is_plus: signs + at, lambda v: v.intrinsic("fabs") <= 1: passes + at}
        if planes == 2:
            outputs[_is_low_plus] = lows + at
        _pack_row(values, channels, outputs, ROWS)


def pack_weights(code: Code, block: Value, weights: Floats, bits: Words, *, sizes: Sizes) -> None:
    """Pack the signs of one block of filters. `weights` is [filters, channels, taps]."""
    (channels, filters, taps), words = sizes, sizes.words
    lanes = block_of(filters)
    with code.loop(0, lanes) as lane:
        row = weights + (block * lanes + lane) * (channels * taps)
        own = bits + block * (taps * words * lanes) + lane
        if taps == 1:
            _pack_row(lambda at, count: (row + at).load(count), channels, {_is_plus: own}, lanes)
            return

        def pack(first: Value, count: int) -> None:
            packed = code.constant(0, I32, taps)
            for bit in range(count):
                is_plus = _is_plus((row + (first + bit) * taps).load(taps))
                packed = is_plus.choose(packed | (1 << bit), packed)
            for tap in range(taps):
                (own + (first // WORD + tap * words) * lanes).store(packed.picked([tap]))

        code.sweep(channels, WORD, pack)


def _weighted(planes: list[Value]) -> Value:
    return reduce(lambda high, low: high * 2 + low, planes)


def count(
    code: Code, item: Value, signs: Words, lows: Words, weights: Words, pairs: Words, out: Bytes,
    examples: Count, pixels: Count, inputs: Count,
    *, sizes: Sizes, narrow: bool, planes: int, target: Target,
) -> None:  # fmt: skip
    """Convolve the packed signs of one octet and band with one block of filters.

    `out` gets the counts as floats, or as int16 if `narrow`.
    """
    (channels, filters, taps), words, lanes = sizes, sizes.words, block_of(sizes.filters)
    block = item % (filters // lanes)
    octet, first, stop = band_of(item // (filters // lanes), pixels)
    totals = [code.scratch(I32, ROWS * lanes) for _ in range(planes)]
    out = out.to(I16 if narrow else F32) + block * lanes

    def operands(plane: Pointer, pair: Value) -> Operands:
        rows = plane + (octet * inputs + pairs[2 * pair]) * (words * ROWS)
        columns = weights + (block * taps + pairs[2 * pair + 1]) * (words * lanes)
        return Operands(rows, 1, ROWS, columns, lanes)

    def halved(plane: Pointer, pair: Value) -> tuple[Pointer, Pointer]:
        return operands(plane, pair).rows, split + pairs[2 * pair + 1] * (words * lanes * 8)

    if looks_up := target.has_tables and "avx2" in target.needs and taps > 1:
        split = nibbles.split(weights + block * (taps * words * lanes), taps * words, lanes)
    with code.loop(first, stop) as pixel:
        terms = pairs[pixel], pairs[pixel + 1]
        for total, plane in zip(totals, (signs, lows), strict=False):
            clear(total, ROWS * lanes)
            if looks_up:
                nibbles.add_mismatches(total, lanes, words, partial(halved, plane), terms)
            else:
                own = partial(operands, plane)
                add_products(code, mismatches, target, total, lanes, lanes, words, own, terms)
        perfect = ((terms[1] - terms[0]) * (channels * top_level(planes))).cast("trunc", I32)
        with code.loop(0, (examples - octet * ROWS).at_most(ROWS)) as member:
            counts = perfect - _weighted([(t + member * lanes).load(lanes) for t in totals]) * 2
            counts = counts.cast("trunc", I16) if narrow else counts.cast("sitofp", F32)
            place = out + ((octet * ROWS + member) * pixels + pixel) * filters
            in_order(place, lanes, ahead=4 * filters).store(counts)


def quad_masks(
    bits: Pointer, place: Value, places: Value, quad: Value, channel: Value, channels: int,
    group: int,
) -> list[Value]:  # fmt: skip
    """Return the bits of 16 channels, for each of a quad's four examples or filters."""
    at = ((quad * 4 // group * places + place) * -(-channels // WORD) + channel // WORD) * group
    four, shift = bits + at + quad * 4 % group, (channel % WORD).cast("trunc", I32)
    return [((four + i).load() >> shift).cast("trunc", I16) for i in range(4)]


def expand(
    code: Code, place: Value, bits: Words, lows: Words, signs: Words, sums: Words, places: Count,
    quads: Count, *, channels: int, group: int, planes: int,
) -> None:  # fmt: skip
    """Unpack the bits of the input (in groups of 8) or of the weights to signed bytes, with sums.

    A place is a pixel or a tap, and a quad is four examples or filters. `signs` is
    [block, place, quad, the block's channels, 4], and `sums` is [block, place, its channels].
    """
    lanes, top = block_of(channels), top_level(planes)

    def as_bytes(plane: Pointer, quad: Value, channel: Value) -> Value:
        masks = quad_masks(plane, place, places, quad, channel, channels, group)
        ones = [code.constant(1 << 8 * i, I32, LANES) for i in range(4)]
        return reduce(or_, [masks[i].viewed_as(I1, LANES).choose(ones[i], 0) for i in range(4)])

    with code.loop(0, channels, LANES) as channel:
        row, lane = channel // lanes * places + place, channel % lanes
        total = Variable(code.constant(0, I32, LANES))
        with code.loop(0, quads) as quad:
            plus = _weighted([as_bytes(plane, quad, channel) for plane in (bits, lows)[:planes]])
            doubled = (plus * 2).viewed_as(I8, 4 * LANES)
            (signs + (row * quads + quad) * lanes + lane).store(doubled - top)
            total.value += ((plus * 0x01010101) >> 24) * 2 - 4 * top
        (sums + row * lanes + lane).store(total.value)


def _offset(sums: Pointer, pairs: Pointer, terms: tuple[Value, Value], lanes: int) -> Value:
    """Return what bytes that all stood for 0 would add up to. Subtracting it undoes any wrap."""
    total = Variable(sums.code.constant(0, I32, lanes))
    with sums.code.loop(*terms) as pair:
        total.value += (sums + pairs[2 * pair + 1] * lanes).load(lanes)
    return total.value * ZERO_BYTE


@dataclass
class InputGradient:
    """Scales, masks and writes the whole sums of one octet and block. `steps` are the examples'."""

    steps: Pointer
    passes: Pointer
    added: Pointer | None
    out: Pointer
    octet: Value
    block: Value
    examples: Value
    inputs: Value
    sizes: Sizes
    top: int

    def __post_init__(self) -> None:
        self._lanes = block_of(self.sizes.channels)
        self._total = Variable(self.out.code.constant(0, F32, self._lanes))

    def write(self, pixel: Value, totals: Pointer, offset: Value | int) -> None:
        """Write one pixel's gradient, from `totals` [8 examples, lanes] less the `offset`."""
        octet, lanes, channels = self.octet, self._lanes, self.sizes.channels
        left, place = self.block * lanes, octet * self.inputs + pixel
        words = self.passes + (place * self.sizes.words + left // WORD) * ROWS
        with self.out.code.loop(0, (self.examples - octet * ROWS).at_most(ROWS)) as member:
            example = octet * ROWS + member
            mask = (words + member).load() >> (left % WORD).cast("trunc", I32)
            mask = mask.cast("trunc", I32 if lanes == WORD else I16).viewed_as(I1, lanes)
            whole = ((totals + member * lanes).load(lanes) - offset).cast("sitofp", F32)
            value = mask.choose(whole * ((self.steps + example).load() * self.top), 0)
            self._total.value += value
            at = (example * self.inputs + pixel) * channels + left
            if self.added:
                value += in_order(self.added + at, lanes, ahead=2 * channels).load(lanes)
            in_order(self.out + at, lanes, ahead=2 * channels).store(value)

    def write_sum(self, sums: Pointer, first: Value) -> None:
        """Write the sum over the band that starts at the pixel `first`, if `sums` are given."""
        part = self.octet * ((self.inputs + (BAND - 1)) // BAND) + first // BAND
        with sums.code.when(is_given(sums)):
            (sums + part * self.sizes.channels + self.block * self._lanes).store(self._total.value)


def to_input(
    code: Code, item: Value, by_example: Words, steps: Floats, signs: Words, sums: Words,
    passes: Words, pairs: Words, added: Floats, out: Floats, to_thresholds: Floats, examples: Count,
    pixels: Count, inputs: Count, *, sizes: Sizes, adds: bool, top: int, target: Target,
) -> None:  # fmt: skip
    """Compute the input's gradient for one octet, band and block of channels.

    `out` gets it, plus `added` if it `adds`, and those two may be one array. `to_thresholds`, if
    given, gets its sum over the octet and band.
    """
    (channels, filters, taps), lanes, quads = sizes, block_of(sizes.channels), sizes.filters // 4
    octet, first, stop = band_of(item // (channels // lanes), inputs)
    block, totals = item % (channels // lanes), code.scratch(I32, ROWS * lanes)
    arrays = steps + filters, passes, added if adds else None, out
    gradient = InputGradient(*arrays, octet, block, examples, inputs, sizes, top)

    def operands(pair: Value) -> Operands:
        rows = by_example + (octet * pixels + pairs[2 * pair]) * (ROWS * quads)
        columns = signs + (block * taps + pairs[2 * pair + 1]) * (quads * lanes)
        return Operands(rows, quads, 1, columns, lanes)

    with code.loop(first, stop) as pixel:
        terms = pairs[pixel], pairs[pixel + 1]
        clear(totals, ROWS * lanes)
        add_products(code, bytes_by_signs, target, totals, lanes, lanes, quads, operands, terms)
        gradient.write(pixel, totals, _offset(sums + block * (taps * lanes), pairs, terms, lanes))
    gradient.write_sum(to_thresholds, first)


def to_weights(
    code: Code, item: Value, by_filter: Words, steps: Floats, signs: Words, sums: Words,
    pairs: Words, out: Floats, quads: Count, pixels: Count, inputs: Count,
    *, sizes: Sizes, top: int, target: Target,
) -> None:  # fmt: skip
    """Write the weights' gradient, [filters, channels, taps], for eight filters and one block."""
    (_, filters, taps), lanes = sizes, block_of(sizes.channels)
    block, eight = item // (filters // ROWS), item % (filters // ROWS)
    totals, arithmetic = code.scratch(I32, taps * ROWS * lanes), partial(bytes_by_signs, top=top)
    clear(totals, taps * ROWS * lanes)

    def operands(pair: Value) -> Operands:
        rows = by_filter + (eight * pixels + pairs[2 * pair]) * quads * ROWS
        columns = signs + (block * inputs + pairs[2 * pair + 1]) * quads * lanes
        return Operands(rows, 1, ROWS, columns, lanes)

    # Band by band, so that all the taps find a pixel in the cache.
    with code.loop(0, (pixels + (BAND - 1)) // BAND * taps) as key:
        tile, terms = totals + key % taps * (ROWS * lanes), (pairs[key], pairs[key + 1])
        add_products(code, arithmetic, target, tile, lanes, lanes, quads, operands, terms)
        offset = _offset(sums + block * inputs * lanes, pairs, terms, lanes)
        with code.loop(0, ROWS * lanes, lanes) as row:
            add_to(tile + row, 0 - offset)
    write_to_weights(totals, steps, out, eight, block, sizes)


def write_to_weights(
    totals: Pointer, steps: Pointer, out: Pointer, eight: Value, block: Value, sizes: Sizes
) -> None:
    """Scale the whole sums [taps, 8 filters, lanes] of one block, and write them to `out`."""
    code, (channels, _, taps), lanes = out.code, sizes, block_of(sizes.channels)
    with code.loop(0, ROWS) as row:
        step, own = (steps + eight * ROWS + row).load(), totals + row * lanes
        place = out + ((eight * ROWS + row) * channels + block * lanes) * taps
        with code.loop(0, taps) as tap:
            values = (own + tap * (ROWS * lanes)).load(lanes).cast("sitofp", F32) * step
            (place if taps == 1 else own + tap * (ROWS * lanes)).store(values)
        with code.loop(0, lanes * (taps > 1)) as lane:
            for index in range(taps):
                (place + lane * taps + index).store((own + lane + index * ROWS * lanes).load())
