"""The innermost loops of XNOR-popcount: mismatches of 4 input rows against 64 filters.

Lanes are output channels and one input word is broadcast, so there are no horizontal sums.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.core.registry import cpu_target

from boldsam._core.llvm import I8, I32, I64, Code, Pointer, Value, Variable, joined
from boldsam.kernels._compile import vector_code

ROWS = 4
LANES = 64
_NIBBLES = 8
# A nibble adds at most 4 to a byte, so 7 words (224) is the most that cannot overflow.
_WORDS_PER_WIDENING = 7
_DISTANCES = bytes((a ^ b).bit_count() for a in range(16) for b in range(16))

_ReadWords = Callable[[Value], list[Value]]


def _popcount(totals: list[Variable], read: _ReadWords, filters: Pointer, depth: Value) -> None:
    with filters.code.loop(0, depth) as step:
        lanes = (filters.to(I32) + step * LANES).load(LANES)
        for total, word in zip(totals, read(step), strict=True):
            total.value += (lanes ^ word).intrinsic("ctpop")


def _lookup(
    totals: list[Variable], read: _ReadWords, filters: Pointer, depth: Value, width: int
) -> None:
    """Count mismatches by look-up: four input bits pick a table, which a shuffle reads."""
    code = filters.code
    tables = code.table("distances", _DISTANCES)
    with code.loop(0, depth, _WORDS_PER_WIDENING) as first:
        subtotals = [Variable(code.constant(0, I8, LANES)) for _ in totals]
        with code.loop(first, (first + _WORDS_PER_WIDENING).at_most(depth)) as step:
            words = [word.cast("zext", I64) << 4 for word in read(step)]
            for nibble in range(_NIBBLES):
                lanes = filters + (step * _NIBBLES + nibble) * LANES
                parts = [(lanes + at).load(width) for at in range(0, LANES, width)]
                for subtotal, word in zip(subtotals, words, strict=True):
                    table = (tables + ((word >> 4 * nibble) & 0xF0)).load(16).repeated(width)
                    subtotal.value += joined([table.look_up(part) for part in parts])
        for total, subtotal in zip(totals, subtotals, strict=True):
            total.value += subtotal.value.cast("zext", I32)


@cache
def tiles() -> dict[str, int]:
    """Map the names of the tiles that this CPU can run, fastest first, to a look-up's bytes.

    The tile that uses popcount has 0.
    """
    # NUMBA_CPU_NAME can have Numba compile for less than the CPU has.
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    known = [("lookup-avx512", "+avx512bw", 64), ("lookup-avx2", "+avx2", 32)]
    lookups = {name: width for name, feature, width in known if feature in features}
    popcount = {"popcount": 0}
    return popcount | lookups if "+avx512vpopcntdq" in features else lookups | popcount


def arranged(blocks: np.ndarray, width: int) -> np.ndarray:
    """Lay out [..., depth, LANES] words as the bytes that the tile of this width reads."""
    words = np.ascontiguousarray(blocks)
    if not width:
        return words.view(np.uint8)
    shifts = 4 * np.arange(_NIBBLES, dtype=np.uint32)[:, None]
    return (words[..., None, :] >> shifts).astype(np.uint8) & np.uint8(15)


@vector_code
def count_tile(
    code: Code,
    width: Value,
    bits: Pointer,
    starts: Pointer,
    offsets: Pointer,
    depth: Value,
    filters: Pointer,
    counts: Pointer,
) -> None:
    """Set counts[r, lane] to the mismatches of bits[starts[r] + offsets] with the lane's filter."""
    origins = [bits + starts[row] for row in range(ROWS)]

    def read(step: Value) -> list[Value]:
        return [(origin + offsets[step]).load() for origin in origins]

    for own in tiles().values():
        with code.when(width.equals(own)):
            totals = [Variable(code.constant(0, I32, LANES)) for _ in origins]
            if own:
                _lookup(totals, read, filters, depth, own)
            else:
                _popcount(totals, read, filters, depth)
            for row, total in enumerate(totals):
                (counts + row * LANES).store(total.value)
