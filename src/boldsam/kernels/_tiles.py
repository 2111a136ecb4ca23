"""The innermost loops of XNOR-popcount: mismatches of 4 input rows against 64 filters.

Lanes are output channels and one input word is broadcast, so there are no horizontal sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boldsam.kernels import _vector as v
from boldsam.kernels._compile import cpu_features

ROWS = 4
LANES = 64
_COUNTS = ir.VectorType(v.I32, LANES)
_BYTES = ir.VectorType(v.I8, LANES)
_NIBBLES = 8
# A nibble adds at most 4 to a byte, so 7 words (224) is the most that cannot overflow.
_WORDS_PER_WIDENING = 7

_ReadWords = Callable[[Any], list[Any]]


def _popcount(builder: Any, read_words: _ReadWords, filters: Any, depth: Any) -> list[Any]:
    totals = [v.zeroed_variable(builder, _COUNTS) for _ in range(ROWS)]
    with cgutils.for_range(builder, depth) as loop:
        lanes = v.load(builder, filters, builder.mul(loop.index, v.I64(4 * LANES)), _COUNTS)
        for total, word in zip(totals, read_words(loop.index), strict=True):
            different = builder.xor(lanes, v.splat(builder, word, LANES))
            count = v.call(builder, f"llvm.ctpop.v{LANES}i32", _COUNTS, different)
            v.accumulate(builder, total, count)
    return [builder.load(total) for total in totals]


def _look_up(builder: Any, table: Any, indices: Any, width: int) -> Any:
    name = {64: "llvm.x86.avx512.pshuf.b.512", 32: "llvm.x86.avx2.pshuf.b"}[width]
    table = v.permute(builder, table, [lane % 16 for lane in range(width)])
    parts = [
        v.call(builder, name, table.type, table, v.permute(builder, indices, range(at, at + width)))
        for at in range(0, LANES, width)
    ]
    return parts[0] if len(parts) == 1 else v.join(builder, *parts)


def _lookup(
    builder: Any, read_words: _ReadWords, filters: Any, depth: Any, *, width: int
) -> list[Any]:
    """Four input bits pick a table of popcount(a xor b), and a byte shuffle looks up every lane."""
    distances = bytearray((a ^ b).bit_count() for a in range(16) for b in range(16))
    tables = cgutils.global_constant(
        builder.module, f"distances{width}", cgutils.make_bytearray(distances)
    )
    tables.align = 64
    tables = builder.bitcast(tables, v.I8.as_pointer())
    totals = [v.zeroed_variable(builder, _COUNTS) for _ in range(ROWS)]
    stride = v.I64(_WORDS_PER_WIDENING)
    with cgutils.for_range_slice(builder, v.I64(0), depth, stride) as (first, _):
        stop = v.call(builder, "llvm.smin.i64", v.I64, builder.add(first, stride), depth)
        subtotals = [v.zeroed_variable(builder, _BYTES) for _ in range(ROWS)]
        with cgutils.for_range(builder, stop, start=first) as loop:
            words = [builder.shl(builder.zext(w, v.I64), v.I64(4)) for w in read_words(loop.index)]
            start = builder.mul(loop.index, v.I64(_NIBBLES * LANES))
            for nibble in range(_NIBBLES):
                lanes = v.load(builder, filters, builder.add(start, v.I64(nibble * LANES)), _BYTES)
                for subtotal, word in zip(subtotals, words, strict=True):
                    at = builder.and_(builder.lshr(word, v.I64(4 * nibble)), v.I64(0xF0))
                    table = v.load(builder, tables, at, ir.VectorType(v.I8, 16))
                    v.accumulate(builder, subtotal, _look_up(builder, table, lanes, width))
        for total, subtotal in zip(totals, subtotals, strict=True):
            v.accumulate(builder, total, builder.zext(builder.load(subtotal), _COUNTS))
    return [builder.load(total) for total in totals]


def _as_words(blocks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(blocks).view(np.uint8)


def _as_nibbles(blocks: np.ndarray) -> np.ndarray:
    shifts = 4 * np.arange(_NIBBLES, dtype=np.uint32)[:, None]
    words = np.ascontiguousarray(blocks)[..., None, :]
    return (words >> shifts).astype(np.uint8) & np.uint8(15)


@dataclass(frozen=True)
class Tile:
    """One way to count mismatches, and the layout it wants [..., depth, LANES] words in."""

    emit: Callable[..., list[Any]]
    arrange: Callable[[np.ndarray], np.ndarray]


@cache
def tiles() -> dict[str, Tile]:
    """The tiles that this CPU can run, the fastest first. `popcount` runs anywhere."""
    features = cpu_features()
    popcount = {"popcount": Tile(_popcount, _as_words)}
    lookups = {
        name: Tile(partial(_lookup, width=width), _as_nibbles)
        for name, feature, width in [("lookup-avx512", "avx512bw", 64), ("lookup-avx2", "avx2", 32)]
        if feature in features
    }
    return popcount | lookups if "avx512vpopcntdq" in features else lookups | popcount


@intrinsic
def count_tile(
    typing: Any,
    which: Any,
    bits: Any,
    starts: Any,
    offsets: Any,
    filters: Any,
    counts: Any,
) -> Any:
    """counts[r, lane] = mismatches of bits[starts[r] + offsets] against the lane's filter."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words, rows, steps, lanes, out = (
            v.data_pointer(context, builder, kind, value)
            for kind, value in zip(signature.args[1:], args[1:], strict=True)
        )
        depth = context.make_array(offsets)(context, builder, args[3]).nitems
        origins = [
            builder.gep(words, [v.load(builder, rows, v.I64(r), v.I64)]) for r in range(ROWS)
        ]

        def read_words(index: Any) -> list[Any]:
            offset = v.load(builder, steps, index, v.I64)
            return [v.load(builder, origin, offset, v.I32) for origin in origins]

        for number, tile in enumerate(tiles().values()):
            with builder.if_then(builder.icmp_signed("==", args[0], v.I64(number))):
                for row, total in enumerate(tile.emit(builder, read_words, lanes, depth)):
                    v.store(builder, total, out, v.I64(row * LANES))

    return types.void(types.int64, bits, starts, offsets, filters, counts), emit
