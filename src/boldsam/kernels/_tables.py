"""The innermost loops of a product of floats with ±1, which needs no multiplication.

Four rows of floats have sixteen signed sums. Once those are tabled, four sign bits pick one, and
one addition does the work of four multiply-adds. Everything works on blocks of 32 × 32 floats.
"""

import numpy as np

from boldsam._core.llvm import I64, Code, Pointer, Value
from boldsam.kernels._compile import kernel, vector_code

SIDE = 32
_BITS = 4
_ENTRIES = 1 << _BITS
_TABLES = SIDE // _BITS
# 16 KiB, so that the tables of one block stay in L1.
TABLE_FLOATS = _TABLES * _ENTRIES * SIDE
_CACHE_LINE = 64


@kernel
def aligned_zeros(size: int) -> np.ndarray:
    """Allocate float32 zeros that start on a cache line. A vector across two costs two loads."""
    spare = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -np.int64(spare.ctypes.data) % _CACHE_LINE // 4
    return spare[start : start + size]


def _signed_sums(first: Value, second: Value) -> list[Value]:
    both, difference = first + second, first - second
    return [-both, difference, -difference, both]


@vector_code
def fill_tables(code: Code, block: Pointer, at: Value, stride: Value, tables: Pointer) -> None:
    """Table the signed sums of the 32 rows that start at block[at], four rows to a table."""
    with code.loop(0, _TABLES) as table:
        rows, entries = block + at + table * (stride * _BITS), tables + table * (_ENTRIES * SIDE)
        for lane in (0, SIDE // 2):
            values = [(rows + (stride * row + lane)).load(SIDE // 2) for row in range(_BITS)]
            low, high = _signed_sums(*values[:2]), _signed_sums(*values[2:])
            for entry in range(_ENTRIES):
                (entries + (entry * SIDE + lane)).store(low[entry % 4] + high[entry // 4])


@vector_code
def add_signed_sums(
    code: Code, tables: Pointer, words: Pointer, size: Value, out: Pointer, at: Value, stride: Value
) -> None:
    """Add the tabled rows, signed by the bits of word i, to the row at out[at + i·stride]."""
    with code.loop(0, size) as index:
        word, picked = (words + index).load().cast("zext", I64) * SIDE, []
        for table in range(_TABLES):
            entry = (word >> _BITS * table) & (_ENTRIES - 1) * SIDE
            picked.append((tables + table * _ENTRIES * SIDE + entry).load(SIDE))
        row = out + at + index * stride
        row.store(sum(picked[1:], picked[0]) + row.load(SIDE))


@vector_code
def _transpose_eight(
    code: Code, source: Pointer, at: Value, stride: Value, target: Pointer, to: Value, step: Value
) -> None:
    rows = [(source + at + stride * row).load(8) for row in range(8)]
    for distance in (1, 2, 4):  # Each round swaps blocks of this side between pairs of rows.
        lanes = [lane + 8 - distance if lane & distance else lane for lane in range(8)]
        for top in (row for row in range(8) if not row & distance):
            first, second = rows[top], rows[top + distance]
            rows[top] = first.picked(lanes, second)
            rows[top + distance] = first.picked([lane + distance for lane in lanes], second)
    for index, row in enumerate(rows):
        (target + to + step * index).store(row)


@kernel
def transpose(
    source: np.ndarray,
    at: int,
    stride: int,
    rows: int,
    columns: int,
    target: np.ndarray,
    to: int,
    to_stride: int,
) -> None:
    """Transpose flat floats: target[to + c·to_stride + r] = source[at + r·stride + c]."""
    for top in range(0, rows, 8):
        for left in range(0, columns, 8):
            first, to_first = at + top * stride + left, to + left * to_stride + top
            if top + 8 <= rows and left + 8 <= columns:
                _transpose_eight(source, first, stride, target, to_first, to_stride)
                continue
            for row in range(min(8, rows - top)):
                for column in range(min(8, columns - left)):
                    value = source[first + row * stride + column]
                    target[to_first + column * to_stride + row] = value
