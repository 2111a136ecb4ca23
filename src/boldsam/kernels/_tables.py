"""The innermost loops of a product of floats with ±1, which needs no multiplication.

Four rows of floats have sixteen signed sums. Once those are tabled, four sign bits pick one, and
one addition does the work of four multiply-adds. Everything works on blocks of 32 × 32 floats.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boldsam.kernels import _vector as v
from boldsam.kernels._compile import kernel

SIDE = 32
_BITS = 4
_ENTRIES = 1 << _BITS
_TABLES = SIDE // _BITS
# 16 KiB, so that the tables of one block stay in L1.
TABLE_FLOATS = _TABLES * _ENTRIES * SIDE
_ROW = ir.VectorType(v.F32, SIDE)
_HALF_ROW = ir.VectorType(v.F32, SIDE // 2)
_EIGHT = ir.VectorType(v.F32, 8)
_CACHE_LINE = 64

# Three rounds of these shuffles transpose 8 × 8: (distance of the two rows, lanes of the first).
_TRANSPOSE_ROUNDS = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11)),
)


def _at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(v.data_pointer(context, builder, kind, array), [index])


@kernel
def aligned_zeros(size: int) -> np.ndarray:
    """A vector that straddles two cache lines costs two loads."""
    spare = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -np.int64(spare.ctypes.data) % _CACHE_LINE // 4
    return spare[start : start + size]


@intrinsic
def fill_tables(typing: Any, block: Any, at: Any, stride: Any, tables: Any) -> Any:
    """Table the signed sums of the 32 rows that start at block[at], four rows to a table."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source = _at(context, builder, block, args[0], args[1])
        target = v.data_pointer(context, builder, tables, args[3])

        def signed_sums(first: Any, second: Any) -> list[Any]:
            both, difference = builder.fadd(first, second), builder.fsub(first, second)
            return [builder.fneg(both), difference, builder.fneg(difference), both]

        with cgutils.for_range(builder, v.I64(_TABLES)) as table:
            rows = builder.gep(source, [builder.mul(table.index, builder.mul(args[2], v.I64(4)))])
            entries = builder.gep(target, [builder.mul(table.index, v.I64(_ENTRIES * SIDE))])
            for lane in (0, SIDE // 2):
                offsets = (builder.mul(args[2], v.I64(row)) for row in range(_BITS))
                values = [
                    v.load(builder, rows, builder.add(offset, v.I64(lane)), _HALF_ROW)
                    for offset in offsets
                ]
                low, high = signed_sums(*values[:2]), signed_sums(*values[2:])
                for entry in range(_ENTRIES):
                    total = builder.fadd(low[entry % 4], high[entry // 4])
                    v.store(builder, total, entries, v.I64(entry * SIDE + lane))

    return types.void(block, types.intp, types.intp, tables), emit


@intrinsic
def add_signed_sums(typing: Any, tables: Any, words: Any, out: Any, at: Any, stride: Any) -> Any:
    """For each word i: the row at out[at + i·stride] gains the tabled rows, signed by its bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source = v.data_pointer(context, builder, tables, args[0])
        signs = context.make_array(words)(context, builder, args[1])
        target = _at(context, builder, out, args[2], args[3])
        with cgutils.for_range(builder, signs.nitems) as loop:
            word = builder.zext(v.load(builder, signs.data, loop.index, v.I32), v.I64)
            word = builder.mul(word, v.I64(SIDE))
            picked = []
            for table in range(_TABLES):
                entry = builder.lshr(word, v.I64(_BITS * table))
                entry = builder.and_(entry, v.I64((_ENTRIES - 1) * SIDE))
                start = builder.gep(source, [v.I64(table * _ENTRIES * SIDE)])
                picked.append(v.load(builder, start, entry, _ROW))
            row = builder.mul(loop.index, args[4])
            total = reduce(builder.fadd, [*picked, v.load(builder, target, row, _ROW)])
            v.store(builder, total, target, row)

    return types.void(tables, words, out, types.intp, types.intp), emit


@intrinsic
def _transpose_eight(
    typing: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, to_stride: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _at(context, builder, source, args[0], args[1])
        rows = [v.load(builder, start, builder.mul(args[2], v.I64(r)), _EIGHT) for r in range(8)]
        for distance, lanes in _TRANSPOSE_ROUNDS:
            rows = [
                builder.shuffle_vector(
                    rows[row & ~distance],
                    rows[row | distance],
                    v.constant(v.I32, [lane + (row & distance) for lane in lanes]),
                )
                for row in range(8)
            ]
        end = _at(context, builder, target, args[3], args[4])
        for index, row in enumerate(rows):
            v.store(builder, row, end, builder.mul(args[5], v.I64(index)))

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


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
    """target[to + c·to_stride + r] = source[at + r·stride + c], for flat float32 arrays."""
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
