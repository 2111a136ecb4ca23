"""The innermost loop of every product: eight rows against a block of 16 or 32 lanes.

A row's 32-bit word is broadcast, and meets one word in each lane. A word is 32 signs, four bytes or
one float, and that is all in which the products differ.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from boldsam._core.llvm import F32, I8, I16, I32, Code, Pointer, Value, Variable
from boldsam.kernels.fused.stage import LANES, add_to
from boldsam.kernels.fused.targets import Target

ROWS = 8


def block_of(channels: int) -> int:
    """Return the lanes of one block: 32 if that divides the channels, or else 16."""
    return LANES if channels % (2 * LANES) else 2 * LANES


class Arithmetic(NamedTuple):
    """How a product accumulates: `step(sums, row, lanes)` gives the new sums.

    Narrow sums are passed through `widen` every `capacity` steps.
    """

    step: Callable[[Value, Value, Value], Value]
    capacity: int = 0
    widen: Callable[[Value], Value] = lambda sums: sums


def _as(element: Any, words: Value) -> Value:
    return words.viewed_as(element, words.lanes * 32 // element.width)


def _x86(name: str, like: Value, *arguments: Value) -> Value:
    return like.code.call(f"llvm.x86.{name}", like.raw.type, *(a.raw for a in arguments))


def _shifted_down(signed: Value, bits: int) -> Value:
    return Value(signed.code, signed.code.builder.ashr(*signed.paired(bits)))


def halves_of(words: Value) -> tuple[Value, Value]:
    """Return each word's low and high signed 16-bit half, as words."""
    return _shifted_down(words << 16, 16), _shifted_down(words, 16)


def _sum_of_halves(sums: Value) -> Value:
    low, high = halves_of(sums)
    return low + high


def _sum_of_bytes(sums: Value) -> Value:
    return _sum_of_halves((sums & 0x00FF00FF) + ((sums >> 8) & 0x00FF00FF))


def floats(target: Target) -> Arithmetic:
    return Arithmetic(lambda sums, row, lanes: row.times_plus(lanes, sums))


def mismatches(target: Target) -> Arithmetic:
    """Return the arithmetic that counts the bits in which two words differ."""
    if "avx512vpopcntdq" in target.needs:
        return Arithmetic(lambda sums, row, lanes: sums + (row ^ lanes).intrinsic("ctpop"))

    def step(sums: Value, row: Value, lanes: Value) -> Value:
        return sums + _as(I8, row ^ lanes).intrinsic("ctpop").viewed_as(I32, sums.lanes)

    return Arithmetic(step, 255 // 8, _sum_of_bytes)


def bytes_by_signs(target: Target, top: int = 1) -> Arithmetic:
    """Return the arithmetic that multiplies a row's four unsigned bytes by four within ±top."""
    width = 32 * target.lanes
    if any("vnni" in name for name in target.needs):
        return Arithmetic(lambda sums, *two: _x86(f"avx512.vpdpbusd.{width}", sums, sums, *two))

    def step(sums: Value, row: Value, lanes: Value) -> Value:
        halves = _as(I16, sums)
        if target.needs:
            name = "avx512.pmaddubs.w.512" if width == 512 else "avx2.pmadd.ub.sw"
            pairs = _x86(name, halves, _as(I8, row), _as(I8, lanes))
        else:
            sizes, signs = _as(I16, row), _as(I16, lanes)
            pairs = (sizes & 255) * _shifted_down(signs << 8, 8)
            pairs += (sizes >> 8) * _shifted_down(signs, 8)
        return (halves + pairs).viewed_as(I32, sums.lanes)

    return Arithmetic(step, (2**15 - 1) // (2 * 255 * top), _sum_of_halves)


class Operands(NamedTuple):
    """Where the two factors of a tile's product lie.

    Word k is `rows[r·row_stride + k·row_step]` for row r, and `lanes[k·lane_step + lane]` for a
    lane.
    """

    rows: Pointer
    row_stride: int
    row_step: int
    lanes: Pointer
    lane_step: int


def add_products(
    code: Code,
    arithmetic: Callable[[Target], Arithmetic],
    target: Target,
    totals: Pointer,
    stride: int,
    block: int,
    depth: Value | int,
    operands: Callable[[Value], Operands],
    terms: tuple[Value | int, Value | int] = (0, 1),
) -> None:
    """Add `depth` words' products to totals[r·stride + lane], for each term in `range(*terms)`."""
    step, capacity, widen = arithmetic(target)
    lanes = min(block, 2 * target.lanes)
    places = list(product(range(target.rows), range(0, lanes, target.lanes)))
    zero = code.constant(0, F32 if totals.element == F32 else I32, target.lanes)
    depth = code.constant(depth) if isinstance(depth, int) else depth
    run = depth.at_most(capacity) if capacity else depth

    with code.loop(0, ROWS, target.rows) as top, code.loop(0, block, lanes) as left:
        sums, used = {place: Variable(zero) for place in places}, Variable(code.constant(0))

        def flush() -> None:
            for (row, lane), own in sums.items():
                add_to(totals + (top * stride + left) + (row * stride + lane), widen(own.value))
                own.value = zero
            used.value = code.constant(0)

        with code.loop(*terms) as term:
            rows, row_stride, row_step, columns, lane_step = operands(term)
            rows, columns = rows + top * row_stride, columns + left
            with code.loop(0, depth, run) as first:
                if capacity:
                    with code.when(used.value + run > capacity):
                        flush()
                    used.value += run
                with code.loop(first, (first + run).at_most(depth)) as k:
                    for (row, lane), own in sums.items():
                        word = (rows + k * row_step + row * row_stride).load()
                        vector = (columns + k * lane_step + lane).load(target.lanes)
                        own.value = step(own.value, word.spread(target.lanes), vector)
        flush()
