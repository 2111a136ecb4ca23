"""Counting the bits in which inputs and weights differ, by AVX2's look-up of nibbles.

A byte of the input picks a register with two tables, for its low and its high nibble. One `pshufb`
then compares it with that byte of 16 filters, in half the instructions of a popcount by look-ups.
"""

from collections.abc import Callable
from itertools import product

from boldsam._core.llvm import I8, I32, Pointer, Value, Variable, joined
from boldsam.kernels.fused.stage import LANES, add_to
from boldsam.kernels.fused.tile import ROWS

_BYTES, _ROWS_AT_ONCE = 2 * LANES, 4
_MOST_WORDS = 255 // 16  # A word adds up to 16 to a sum of one byte.
_TABLES = bytes(
    (own ^ other).bit_count()
    for byte in range(256)
    for own in (byte & 15, byte >> 4)
    for other in range(16)
)


def split(weights: Pointer, words: int, lanes: int) -> Pointer:
    """Turn [word, lanes] into [word, lanes / 16, byte, 16 low nibbles and 16 high ones]."""
    code = weights.code
    nibbles = code.scratch(I8, words * lanes * 8)
    with code.loop(0, words * lanes, LANES) as at:
        found = (weights + at).load(LANES).viewed_as(I8, 4 * LANES)
        for byte in range(4):
            own = found.picked(range(byte, 4 * LANES, 4))
            (nibbles + at * 8 + byte * _BYTES).store(joined([own & 15, own >> 4]))
    return nibbles


def add_mismatches(
    totals: Pointer,
    lanes: int,
    words: int,
    operands: Callable[[Value], tuple[Pointer, Pointer]],
    terms: tuple[Value, Value],
) -> None:
    """Add to `totals` [8, lanes] the mismatches of each term's rows [word, 8] and its nibbles."""
    code, run = totals.code, min(words, _MOST_WORDS)
    tables, zero = code.table("mismatches", _TABLES), code.constant(0, I8, _BYTES)
    places = list(product(range(_ROWS_AT_ONCE), range(0, lanes, LANES)))
    with code.loop(0, ROWS, _ROWS_AT_ONCE) as top:
        sums, used = {place: Variable(zero) for place in places}, Variable(code.constant(0))

        def flush() -> None:
            for (row, lane), own in sums.items():
                low, high = (own.value.picked(range(at, at + LANES)) for at in (0, LANES))
                both = low.cast("zext", I32) + high.cast("zext", I32)
                add_to(totals + top * lanes + (row * lanes + lane), both)
                own.value = zero
            used.value = code.constant(0)

        with code.loop(*terms) as term, code.loop(0, words, run) as first:
            rows, nibbles = operands(term)
            with code.when(used.value + run > _MOST_WORDS):
                flush()
            used.value += run
            with code.loop(first, (first + run).at_most(words)) as word, code.loop(0, 4) as byte:
                inputs = (rows + word * ROWS + top).to(I8) + byte
                weights = nibbles + word * (lanes * 8) + byte * _BYTES
                for (row, lane), own in sums.items():
                    table = (tables + inputs[4 * row] * _BYTES).load(_BYTES)
                    own.value += table.look_up((weights + lane * 8).load(_BYTES))
        flush()
