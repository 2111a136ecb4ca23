"""Kernels for Intel's matrix unit, AMX, whose registers are tiles of 16 rows of 64 bytes.

Each step multiplies two tiles of inputs by two tiles of filters, into four tiles of sums. A row of
a tile of filters holds four bytes for each of 16 filters.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

from boldsam._core.llvm import F32, I1, I8, I32, I64, VOID, Code, Pointer, Value
from boldsam.engine.llvm.epilogue import Row
from boldsam.engine.llvm.functions import widened
from boldsam.engine.llvm.products import Convolution
from boldsam.engine.llvm.stage import Finish, Item, scratch_of

ROWS, ROW_BYTES = 16, 64
TILE_BYTES = ROWS * ROW_BYTES
MOST_STEPS = 256
SCRATCH_BYTES = MOST_STEPS * 2 * TILE_BYTES  # Room for two tiles of inputs for each step.
# Any float32 is exactly the sum of this many bfloat16 numbers.
PIECES = 3

_SHAPES = bytes([1, *[0] * 15, *[ROW_BYTES, 0] * 8, *[0] * 16, *[ROWS] * 8, *[0] * 8])
_INPUTS, _FILTERS = 4, 6  # The first register of each kind. Registers 0 to 3 hold the sums.
_AT_ONCE = 64  # Filters whose sums go to the epilogue together.
# Weights are unpacked two steps ahead, into a ring of four, since a tile can be loaded only once
# its bytes have reached the cache.
_AHEAD, _RING = 2, 4
_HIGH_HALF = -1 << 16

# Computes sums. It takes the first filter, their height and width in tiles, and where they go.
_Multiply = Callable[[Value, int, int, Pointer], None]


def run(code: Code, name: str, *arguments: int | Value | Pointer) -> None:
    """Emit the AMX instruction `name`. An argument that is a Python int names a tile register."""
    raw = (I8(one) if isinstance(one, int) else one.raw for one in arguments)
    code.call(f"llvm.x86.{name}", VOID, *raw)


@contextmanager
def configured(code: Code) -> Iterator[None]:
    """Emit code that sets up AMX's registers before the `with` block, and releases them after."""
    run(code, "ldtilecfg", code.table("tile_shapes", _SHAPES))
    yield
    run(code, "tilerelease")


def _step(how: str, inputs: list[Pointer], stride: int, filters: Sequence[Pointer | None]) -> None:
    """Emit code that loads tiles of inputs and of filters, and adds their products to the sums.

    `how` names the instruction that multiplies. A filter of None is already in its register.
    """
    code = inputs[0].code
    for row, own in enumerate(inputs):
        run(code, "tileloadd64", _INPUTS + row, own, code.constant(stride))
        for column, weights in enumerate(filters):
            if weights and not row:
                run(code, "tileloadd64", _FILTERS + column, weights, code.constant(ROW_BYTES))
            run(code, how, 2 * row + column, _INPUTS + row, _FILTERS + column)


@contextmanager
def _sums(high: int, wide: int, place: Pointer) -> Iterator[None]:
    """Emit code that zeroes the tiles of sums before the `with` block, and stores them after.

    There are `high` by `wide` tiles, and they are stored at `place`.
    """
    code, pairs = place.code, list(product(range(high), range(wide)))
    for row, column in pairs:
        run(code, "tilezero", 2 * row + column)
    yield
    for row, column in pairs:
        own = place + ROWS * (row * _AT_ONCE + column)
        run(code, "tilestored64", 2 * row + column, own, code.constant(4 * _AT_ONCE))


@dataclass(frozen=True)
class _Tiled(Convolution):
    """The base of the AMX kernels, whose items have two tiles of rows."""

    @property
    def lanes(self) -> int:
        return min(256, self.channels + -self.channels % ROWS)

    @property
    def tile(self) -> int:
        return 2 * ROWS

    def prepared(self, code: Code) -> AbstractContextManager[None]:
        return configured(code)

    def _sweep(self, item: Item, multiply: _Multiply, finish: Finish, element: Any) -> None:
        """Emit code that calls `multiply` for all the item's filters, and `finish` on the sums."""
        code, _, block, first, stop, _ = item
        kept = code.scratch(element, self.tile * _AT_ONCE)

        def some(start: Value, count: int) -> None:
            channel = block * self.lanes + start
            for high, is_so in ((2, stop - first > ROWS), (1, stop - first <= ROWS)):

                def pair(at: Value, wide: int, high: int = high) -> None:
                    multiply(channel + at * ROWS, high, wide, kept + at * ROWS)

                with code.when(is_so):
                    code.sweep(-(-count // ROWS), 2, pair)
            with code.loop(first, stop) as row:
                finish(self.row(item, row), channel, (kept + (row - first) * _AT_ONCE).load(count))

        self._by_width(block, lambda width: code.sweep(width, _AT_ONCE, some))


@dataclass(frozen=True)
class TiledBinaryConvolution(_Tiled):
    """The AMX kernel that convolves signs or levels with one-bit weights, all as bytes.

    Padding is 0, and each run is one step: 64 channels of one tap. The weights are stored as bits,
    and unpacked just before their step. If `stride` is not 0, the pixels of a tile lie that many
    bytes apart, and are loaded straight from the image. Otherwise they are first copied to the
    scratch memory.
    """

    stride: int

    def emit(self, item: Item) -> None:
        code, (x, starts, offsets, weights), _, first, stop, finish = item
        x, offsets = x.to(I8), offsets.to(I32)
        ring = code.scratch(I8, _RING * 2 * TILE_BYTES)
        if self.stride:
            origins = [self._origin(x, starts, (first + n).at_most(stop - 1)) for n in (0, ROWS)]
        else:
            copy = scratch_of(code)
            origins = [copy, copy + TILE_BYTES]
            with code.loop(first, stop) as row:
                origin, own = self._origin(x, starts, row), copy + (row - first) * ROW_BYTES
                with code.loop(0, self.runs) as step:
                    (own + step * (2 * TILE_BYTES)).store((origin + offsets[step]).load(ROW_BYTES))

        def multiply(channel: Value, high: int, wide: int, place: Pointer) -> None:
            def filters(step: Value, column: int) -> Pointer:
                return ring + ((step & _RING - 1) * 2 + column) * TILE_BYTES

            def unpack(step: Value) -> None:
                masks = weights.to(I64) + (channel * self.runs + step * ROWS)
                for column, row in product(range(wide), range(ROWS)):
                    bits = (masks + (column * ROWS * self.runs + row)).load().viewed_as(I1, 64)
                    signs = bits.choose(code.constant(1, I8, ROW_BYTES), -1)
                    (filters(step, column) + row * ROW_BYTES).store(signs)

            with _sums(high, wide, place), code.loop(-_AHEAD, self.runs) as step:
                with code.when(step >= 0):
                    at = offsets[step] if self.stride else step * (2 * TILE_BYTES)
                    inputs = [origin + at for origin in origins[:high]]
                    own = [filters(step, column) for column in range(wide)]
                    _step("tdpbssd", inputs, self.stride or ROW_BYTES, own)
                with code.when(step < self.runs - _AHEAD):
                    unpack(step + _AHEAD)

        self._sweep(item, multiply, finish, I32)


@dataclass(frozen=True)
class TiledRealConvolution(_Tiled):
    """The AMX kernel that convolves floats with weights that are exact in bfloat16, as int8 is.

    Each input is cut into three bfloat16 pieces, so it is not rounded. A step takes 32 floats of a
    run, and pairs each of the first 16 with one of the last 16.
    """

    def emit(self, item: Item) -> None:
        code, (x, starts, offsets, weights), _, first, stop, finish = item
        each = -(-self.run // (2 * ROWS))
        steps, step_bytes = self.runs * each, PIECES * 2 * TILE_BYTES
        pieces = scratch_of(code)
        with code.loop(first, stop) as row, code.loop(0, self.runs) as part:
            floats = self._origin(x, starts, row) + offsets.to(I32)[part]

            def cut(at: Value, count: int) -> None:
                rest = widened((floats + at).load(count), 2 * ROWS)
                step = part * each + at // (2 * ROWS)
                own = pieces + (step * step_bytes + (row - first) * ROW_BYTES)
                for piece in range(PIECES):
                    top = rest.viewed_as(I32, 2 * ROWS) & _HIGH_HALF
                    pairs = top.picked(range(ROWS)) >> 16 | top.picked(range(ROWS, 2 * ROWS))
                    (own + piece * 2 * TILE_BYTES).store(pairs)
                    rest -= top.viewed_as(F32, 2 * ROWS)

            code.sweep(self.run, 2 * ROWS, cut)

        def multiply(channel: Value, high: int, wide: int, place: Pointer) -> None:
            with _sums(high, wide, place), code.loop(0, steps) as step:
                rows = ((channel + column * ROWS) * steps + step * ROWS for column in range(wide))
                filters: list[Pointer | None] = [weights.to(I8) + row * ROW_BYTES for row in rows]
                for piece in range(PIECES):
                    own = pieces + (step * step_bytes + piece * 2 * TILE_BYTES)
                    inputs = [own + row * TILE_BYTES for row in range(high)]
                    _step("tdpbf16ps", inputs, ROW_BYTES, [None] * wide if piece else filters)

        self._sweep(item, multiply, finish, F32)


@dataclass(frozen=True)
class TiledPixelLinear(_Tiled):
    """The AMX kernel for a linear layer that multiplies raw pixels by whole-number weights.

    It gives the results of `PixelConvolution` for a filter as large as the image. The rows of a
    tile are examples. There are `runs` planes, and each takes `run` steps.
    """

    def emit(self, item: Item) -> None:
        code, (x, weights, shifts, scales), _, first, stop, finish = item
        found = code.scratch(I32, self.tile * _AT_ONCE)
        x = x.to(I8) + first * self.example_size
        shifts, scales = shifts.to(self.sum_type), scales.to(self.sum_type)

        def multiply(channel: Value, high: int, wide: int, place: Pointer) -> None:
            with code.loop(0, self.runs) as plane:
                with _sums(high, wide, found), code.loop(0, self.run) as step:
                    own = x + (plane * self.group_size + step * ROW_BYTES)
                    inputs = [own + row * ROWS * self.example_size for row in range(high)]
                    at = (plane * self.run + step) * ROWS
                    rows = ((channel + n * ROWS) * (self.runs * self.run) + at for n in range(wide))
                    filters = [weights.to(I8) + row * ROW_BYTES for row in rows]
                    _step("tdpbusd", inputs, self.example_size, filters)
                with code.loop(0, (stop - first) * _AT_ONCE, _AT_ONCE) as row:
                    before = (plane > 0).choose((place + row).load(wide * ROWS), 0)
                    sums = (found + row).load(wide * ROWS).as_number(self.sum_type)
                    (place + row).store(sums.times_plus((scales + plane).load(), before))

        def shifted(row: Row, channel: Value, values: Value) -> None:
            finish(row, channel, values - (shifts + channel).load(values.lanes))

        self._sweep(item, multiply, shifted, self.sum_type)
