"""Counts differing signs by table look-up: levels of two bits, and signs where popcount is slow.

A byte holds four signs, called a nibble: weights in its low half, or inputs in its high half. The
input nibbles of two rows, or four levels of one row, choose a table of 16 bytes. One byte shuffle
then looks up every filter's nibble in that table.
"""

from functools import reduce
from itertools import chain, product
from operator import add

from boldsam._core.llvm import I8, I16, I64, Code, Pointer, Value, Variable, joined

# The most nibbles whose mismatches a byte can count: each adds at most 4.
LONGEST_LOOKUP_RUN = 63
# There is a table for each pair of input nibbles, with a byte for each nibble of weights. A byte's
# halves count that nibble's mismatches with the two inputs. Three such bytes can be summed before
# one half overflows into the other.
_TABLES = bytes(
    (low ^ weights).bit_count() + 16 * (high ^ weights).bit_count()
    for high, low, weights in product(range(16), repeat=3)
)
# There is a table for each four ranks. A level is twice its high sign plus its low one, so a
# mismatch of the high sign counts twice: a rank mismatches −1 by itself, and +1 by 3 less itself.
_LEVEL_TABLES = bytes(
    sum(ranks >> 2 * at & 3 ^ 3 * (weights >> at & 1) for at in range(4))
    for ranks, weights in product(range(256), range(16))
)
# The most fours of levels whose mismatches a byte can count: each adds at most 12.
_LONGEST_LEVEL_RUN = 21


class WideCounts:
    """Sums vectors of bytes in 16 bits, without moving any byte to another lane.

    Each pair of bytes is added as one number, and its high byte is also added by itself.
    """

    def __init__(self, code: Code, width: int) -> None:
        self.width = width
        self._both, self._odd = (Variable(code.constant(0, I16, width // 2)) for _ in "ab")

    def add(self, counts: Value) -> None:
        pairs = counts.viewed_as(I16, counts.lanes // 2)
        self._both.value += pairs
        self._odd.value += pairs >> 8

    @property
    def value(self) -> Value:
        """The sums of the even bytes, and then those of the odd ones."""
        return joined([self._both.value - (self._odd.value << 8), self._odd.value])


def add_level_mismatches(
    sums: list[list[WideCounts]], inputs: list[Pointer], filters: Pointer, run: int, taps: int
) -> None:
    """Emit code that adds to each row's sums how far its levels are from each filter's signs.

    It compares `run` fours of levels of each row in `inputs`, and a row has a sum for each register
    of filters. If the run spans several `taps`, each step takes the same channels of them all, so
    that a table is loaded only once for the neighbouring rows that need it.
    """
    code, parts, width = filters.code, range(len(sums[0])), sums[0][0].width
    tables, each = code.table("level_distances", _LEVEL_TABLES), run // taps

    def add_some(first: Value, count: int) -> None:
        found = [[Variable(code.constant(0, I8, width)) for _ in parts] for _ in inputs]
        with code.loop(first, first + count) as step:
            for (row, own), at in product(zip(inputs, found, strict=True), range(0, run, each)):
                place = (row + at + step).load().cast("zext", I64)
                table = (tables + place).load(16).repeated(width)
                for part, total in enumerate(own):
                    weights = (
                        filters + step * (len(parts) * width) + (at * len(parts) + part) * width
                    )
                    total.value += table.look_up(weights.load(width))
        for wide, narrow in zip(chain(*sums), chain(*found), strict=True):
            wide.add(narrow.value)

    stretches = -(-each // (_LONGEST_LEVEL_RUN // taps))
    code.sweep(each, -(-each // stretches), add_some)


def add_mismatches(
    sums: list[Variable], inputs: list[Pointer], filters: Pointer, run: int, width: int
) -> None:
    """Emit code that adds to each row's sums how many of its signs differ from each filter's.

    It compares `run` nibbles of each row in `inputs`, with shuffles of `width` bytes. `sums` has a
    vector for each row, with a lane for each filter.
    """
    code, lanes = filters.code, sums[0].value.lanes
    tables, parts = code.table("distances", _TABLES), range(0, lanes, width)
    pairs = zip(inputs[::2], inputs[1::2] or inputs, strict=True)
    places = [_table_places(low, high, run, width // 2) for low, high in pairs]
    found = [[[Variable(code.constant(0, I8, width)) for _ in "ab"] for _ in parts] for _ in places]
    together = 2 if run % 3 else 3
    with code.loop(0, run, together) as first:
        steps = [first + index for index in range(together)]
        for place, own in zip(places, found, strict=True):
            starts = (tables + (place + step).load().cast("zext", I64) for step in steps)
            chosen = [start.load(16).repeated(width) for start in starts]
            for part, (plain, shifted) in zip(parts, own, strict=True):
                nibbles = ((filters + (step * lanes + part)).load(width) for step in steps)
                distances = reduce(add, map(Value.look_up, chosen, nibbles))
                plain.value += distances
                shifted.value += (distances.viewed_as(I16, width // 2) >> 4).viewed_as(I8, width)
    rows = [[_apart(plain.value, shifted.value) for plain, shifted in own] for own in found]
    for index, total in enumerate(sums):
        own_row = joined([both[index % 2] for both in rows[index // 2]])
        total.value += own_row.cast("zext", total.value.element)


def _table_places(low: Pointer, high: Pointer, run: int, lanes: int) -> Pointer:
    """Emit code that computes which look-up table two rows of inputs need at each of `run` steps.

    Returns an array of the tables' offsets. They are computed in vectors before the main loop,
    which would otherwise wait for this work.
    """
    places = low.code.scratch(I16, run)
    for at in range(0, run, lanes):
        a, b = ((row + at).load(min(lanes, run - at)).cast("zext", I16) for row in (low, high))
        (places + at).store(a + (b << 4))
    return places


def _apart(plain: Value, shifted: Value) -> tuple[Value, Value]:
    """Separate the mismatch counts of two rows, which were summed in the two halves of each byte.

    `plain` is the sum of the looked-up bytes, and `shifted` is their sum after a shift down by four
    bits. x86 cannot shift single bytes, so each even byte of `shifted` also holds 16 times the
    first row's sum from the next byte. Subtracting that here saves a mask in the loop. All sums
    wrap round.
    """
    right_in_odd_bytes = (plain - (shifted << 4)).viewed_as(I16, plain.lanes // 2)
    second = shifted - ((right_in_odd_bytes >> 4) & 0xF0).viewed_as(I8, plain.lanes)
    return plain - (second << 4), second
