"""The two backward products of `signs` by look-ups, for a CPU that has no dot product of bytes.

Four gradients have sixteen signed sums. With a table of those, one addition of int16 takes the
place of four multiply-adds. Every tap and channel reads the same tables, so they pay for filters
of several taps. The sums are the same whole numbers as those of `signs`.

A table's lanes are a group of 32 examples for the input's gradient, and of 32 filters for the
weights'. `reads` is [output pixel, tap]: the input pixel, or −1.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_

from boldsam._core.llvm import I1, I8, I16, I32, Code, Pointer, Value, Variable, joined
from boldsam.kernels.fused.signs import (
    BAND,
    ZERO_BYTE,
    InputGradient,
    Sizes,
    band_of,
    quad_masks,
    write_to_weights,
)
from boldsam.kernels.fused.stage import LANES, Bytes, Count, Floats, Words, add_to, clear
from boldsam.kernels.fused.tile import ROWS, block_of, halves_of

GROUP = 32
_EIGHTS = GROUP // ROWS
_ENTRIES = 16
# So many tables fill half of the first cache, and their sums fit int16 even with two planes.
_QUADS = 16
_CHANNELS_AT_ONCE = 4
# An index is a table's entry times this, which leaves a factor that an address can hold.
_INDEX_STEP = 8


def index(
    code: Code, place: Value, bits: Words, indices: Bytes, places: Count, quads: Count,
    *, channels: int, group: int,
) -> None:  # fmt: skip
    """Turn each quad's signs into an index. `indices` is [block, place, quad, its channels]."""
    lanes = block_of(channels)
    steps = [code.constant(_INDEX_STEP << i, I8, LANES) for i in range(4)]
    with code.loop(0, channels, LANES) as channel, code.loop(0, quads) as quad:
        masks = quad_masks(bits, place, places, quad, channel, channels, group)
        found = [m.viewed_as(I1, LANES).choose(s, 0) for m, s in zip(masks, steps, strict=True)]
        row = (channel // lanes * places + place) * quads + quad
        (indices + row * lanes + channel % lanes).store(reduce(or_, found))


def _transpose(source: Pointer, stride: int, out: Pointer, out_stride: int) -> None:
    """Transpose 8 × 8 words, whose rows lie these strides apart."""
    rows = [(source + row * stride).load(ROWS) for row in range(ROWS)]
    for bit in (1, 2, 4):
        low = [lane - bit + ROWS if lane & bit else lane for lane in range(ROWS)]
        for row in (row for row in range(ROWS) if not row & bit):
            one, other = rows[row], rows[row + bit]
            rows[row] = one.picked(low, other)
            rows[row + bit] = one.picked([lane + bit for lane in low], other)
    for row, words in enumerate(rows):
        (out + row * out_stride).store(words)


def _tile(totals: Pointer, eight: Value, tile: Pointer, lanes: int) -> None:
    """Copy eight of the group's columns from `totals` [lanes, GROUP] to `tile` [8, lanes]."""
    with totals.code.loop(0, lanes, ROWS) as channel:
        _transpose(totals + channel * GROUP + eight * ROWS, GROUP, tile + channel, lanes)


def _tabulate(eights: Sequence[Pointer], quads: Value, tables: Pointer) -> None:
    """Write a table for each quad. Each of `eights` is [quad, 8 lanes], in words of four bytes.

    An entry's 16 words hold the first and third eight in their low halves, and the others above.
    """
    with tables.code.loop(0, quads) as quad:
        words = [(eight + quad * ROWS).load(ROWS) for eight in eights]
        low, high = joined(words[0::2]), joined(words[1::2])
        pairs = [((low >> 8 * i) & 255) | (((high >> 8 * i) & 255) << 16) for i in range(4)]
        terms = [pair.viewed_as(I16, GROUP) - ZERO_BYTE for pair in pairs]
        entries = [0 - reduce(add, terms)]
        for term in terms:
            entries += [entry + term * 2 for entry in entries]
        for number, entry in enumerate(entries):
            (tables + (quad * _ENTRIES + number) * GROUP).store(entry)


def _add_entries(
    tables: Pointer, quads: Value, planes: Sequence[Pointer], totals: Pointer, lanes: int
) -> None:
    """Add to `totals` [lanes, GROUP] the entries that the planes' indices [quad, lanes] pick."""
    code = tables.code
    with code.loop(0, lanes, _CHANNELS_AT_ONCE) as first:
        sums = [Variable(code.constant(0, I16, GROUP)) for _ in range(_CHANNELS_AT_ONCE)]
        for plane in planes:
            for own in sums:
                own.value *= 2
            with code.loop(0, quads, 2) as pair:
                table, indices = tables + pair * (_ENTRIES * GROUP), plane + first + pair * lanes
                for quad in (0, 1):
                    for channel, own in enumerate(sums):
                        at = indices[quad * lanes + channel] * (GROUP // _INDEX_STEP)
                        own.value += (table + at + quad * (_ENTRIES * GROUP)).load(GROUP)
        for channel, own in enumerate(sums):
            halves = halves_of(own.value.viewed_as(I32, LANES))
            for eight in range(_EIGHTS):
                part = halves[eight % 2].picked(range(eight // 2 * ROWS, (eight // 2 + 1) * ROWS))
                add_to(totals + first * GROUP + (channel * GROUP + eight * ROWS), part)


def _readers(pairs: Pointer, first: Value, stop: Value, pixels: Value) -> tuple[Value, Value]:
    """Return a range of output pixels that holds all which read the inputs of a band."""
    start, end = Variable(pixels), Variable(pairs.code.constant(0))
    with pairs.code.loop(pairs[first], pairs[stop]) as pair:
        start.value = start.value.at_most(pairs[2 * pair])
        end.value = end.value.at_least(pairs[2 * pair] + 1)
    return start.value, end.value


def to_input(
    code: Code, item: Value, by_example: Words, steps: Floats, indices: Bytes, reads: Words,
    passes: Words, pairs: Words, added: Floats, out: Floats, to_thresholds: Floats, examples: Count,
    pixels: Count, inputs: Count, *, sizes: Sizes, adds: bool, top: int,
) -> None:  # fmt: skip
    """Do as `signs.to_input` does, for one group of examples, band and block of channels."""
    (channels, filters, taps), lanes, quads = sizes, block_of(sizes.channels), sizes.filters // 4
    block, octets = item % (channels // lanes), (examples + (ROWS - 1)) // ROWS
    group, first, stop = band_of(item // (channels // lanes), inputs)
    totals, tile = code.scratch(I32, BAND * lanes * GROUP), code.scratch(I32, ROWS * lanes)
    tables = code.scratch(I16, _QUADS * _ENTRIES * GROUP)
    eights = [code.scratch(I32, _QUADS * ROWS) for _ in range(_EIGHTS)]
    with code.loop(0, stop - first) as pixel:
        clear(totals + pixel * (lanes * GROUP), lanes * GROUP)
    readers = _readers(pairs, first, stop, pixels)
    with code.loop(*readers) as pixel, code.loop(0, quads, _QUADS) as quad:
        count = (quads - quad).at_most(_QUADS)
        with code.loop(0, count, ROWS) as at:
            for number, eight in enumerate(eights):
                octet = (group * _EIGHTS + number).at_most(octets - 1)
                words = by_example + (octet * pixels + pixel) * (ROWS * quads) + quad + at
                _transpose(words, quads, eight + at * ROWS, ROWS)
        _tabulate(eights, count, tables)
        with code.loop(0, taps) as tap:
            read = reads[pixel * taps + tap]
            with code.when((read >= first) & (read < stop)):
                plane = indices + ((block * taps + tap) * quads + quad) * lanes
                own = totals + (read - first) * (lanes * GROUP)
                _add_entries(tables, count, [plane], own, lanes)
    arrays = steps + filters, passes, added if adds else None, out
    with code.loop(group * _EIGHTS, (group * _EIGHTS + _EIGHTS).at_most(octets)) as octet:
        gradient = InputGradient(*arrays, octet, block, examples, inputs, sizes, top)
        with code.loop(first, stop) as pixel:
            _tile(totals + (pixel - first) * (lanes * GROUP), octet % _EIGHTS, tile, lanes)
            gradient.write(pixel, tile, 0)
        gradient.write_sum(to_thresholds, first)


def to_weights(
    code: Code, item: Value, by_filter: Words, steps: Floats, indices: Bytes, lows: Bytes,
    reads: Words, out: Floats, quads: Count, pixels: Count, inputs: Count,
    *, sizes: Sizes, planes: int,
) -> None:  # fmt: skip
    """Do as `signs.to_weights` does, for one group of filters and one block of channels."""
    (_, filters, taps), lanes = sizes, block_of(sizes.channels)
    block, first = item // (filters // GROUP), item % (filters // GROUP) * _EIGHTS
    totals, tiles = code.scratch(I32, taps * lanes * GROUP), code.scratch(I32, taps * ROWS * lanes)
    tables = code.scratch(I16, _QUADS * _ENTRIES * GROUP)
    clear(totals, taps * lanes * GROUP)
    with code.loop(0, pixels) as pixel, code.loop(0, quads, _QUADS) as quad:
        count = (quads - quad).at_most(_QUADS)
        rows = [((first + eight) * pixels + pixel) * quads + quad for eight in range(_EIGHTS)]
        _tabulate([by_filter + row * ROWS for row in rows], count, tables)
        with code.loop(0, taps) as tap, code.when((read := reads[pixel * taps + tap]) >= 0):
            at = ((block * inputs + read) * quads + quad) * lanes
            own = [plane + at for plane in (indices, lows)[:planes]]
            _add_entries(tables, count, own, totals + tap * (lanes * GROUP), lanes)
    with code.loop(0, _EIGHTS) as eight:
        with code.loop(0, taps) as tap:
            _tile(totals + tap * (lanes * GROUP), eight, tiles + tap * (ROWS * lanes), lanes)
        write_to_weights(tiles, steps, out, first + eight, block, sizes)
