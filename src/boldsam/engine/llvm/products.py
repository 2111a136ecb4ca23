"""Kernels for convolutions and matrix products, which keep their sums in registers.

Each multiplies a few rows (output pixels) by a block of filters. A lane holds one filter and each
input is copied to all lanes, so no sum has to cross lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from boldsam._core.llvm import F32, I32, Pointer, Value, Variable
from boldsam.engine.llvm.stage import Finish, Item, Source

_MOST_ROWS_AN_ITEM = 32


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


@dataclass(frozen=True)
class _Product(Source):
    """The base of the kernels that multiply a tile of rows by a block of filters."""

    groups: int

    @property
    def lanes(self) -> int:
        """The number of filters in a block."""
        most = 64 if self.target.floats == 16 else 16
        return min(most, round_up(self.channels // self.groups, self.target.floats))

    @property
    def rows(self) -> int:
        """The number of rows whose sums the registers hold at once."""
        sums = 3 * self.target.registers // 4
        return min(8, sums * self.target.floats // self.lanes)

    @property
    def tile(self) -> int:
        return self.rows

    @property
    def blocks(self) -> int:
        return self.groups * -(-self.channels // self.groups // self.lanes)

    def _locate(self, block: Value) -> tuple[Value, Value]:
        """Return the group that a block of filters belongs to, and the block's first channel."""
        each = self.blocks // self.groups
        group = block // each if self.groups > 1 else block.code.constant(0)
        return group, group * (self.channels // self.groups) + (block - group * each) * self.lanes

    def _by_width(self, block: Value, emit: Callable[[int], None]) -> None:
        """Emit code for each width that a block can have, and branches that pick the right one.

        `emit(lanes)` writes the code for one width. The last block of a group may be narrower than
        the others.
        """
        whole, rest = divmod(self.channels // self.groups, self.lanes)
        if not (whole and rest):
            return emit(rest or self.lanes)
        with block.code.when(block % (whole + 1) < whole):
            emit(self.lanes)
        with block.code.when(block % (whole + 1) >= whole):
            emit(rest)

    def _by_rows(self, item: Item, emit: Callable[[int], None]) -> None:
        """Call `emit(rows)` for a whole tile and, in a linear layer, also for a single row.

        A branch picks between the two, so that a single example does not pay for a whole tile.
        """
        if self.pixels > 1:
            return emit(self.rows)
        with item.code.when(item.stop - item.first > 1):
            emit(self.rows)
        with item.code.when(item.stop - item.first <= 1):
            emit(1)

    def _hand_over(self, item: Item, sums: Callable[[Value], list[Value]], finish: Finish) -> None:
        """Emit code that computes an item's sums, and passes them to `finish`, the epilogue.

        `sums(first)` emits those of the `rows` from `first` on. They go through the stack, so that
        a loop with one copy of the epilogue serves every row, and loads its constants only once.
        """
        code, channel = item.code, self._locate(item.block)[1]
        with code.loop(0, self.tile, self.rows) as start:
            found = sums(item.first + start)
            kept = code.scratch(found[0].element, self.tile * self.lanes)
            for index, total in enumerate(found):
                (kept + (start + index) * self.lanes).store(total)

        def some(at: Value, lanes: int) -> None:
            with code.loop(item.first, item.stop) as row:
                own = kept + ((row - item.first) * self.lanes + at)
                finish(self.row(item, row), channel + at, own.load(lanes))

        self._by_width(item.block, lambda width: code.sweep(width, self.span, some))


@dataclass(frozen=True)
class Convolution(_Product):
    """The base of the convolution kernels, which find their inputs through two tables.

    `starts` has the offset of each output pixel's window in the padded input. `offsets` has the
    offset of each run within a window. If the windows of every `rows` pixels lie alike, `pattern`
    has their offsets from the first, and the code needs to find only that one.
    """

    example_size: int  # Units in one example's padded input.
    group_size: int  # Units from one group's channels to the next group's.
    runs: int  # Runs of neighbouring units that one filter reads,
    run: int  # and units in each run.
    pattern: tuple[int, ...] = field(default=(), kw_only=True)

    @property
    def tile(self) -> int:
        tiles = range(self.rows, _MOST_ROWS_AN_ITEM + 1, self.rows)
        return max(own for own in tiles if self.pixels % own == 0) if self.pattern else self.rows

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        """Emit code that multiplies the windows at `origins` by the item's block of filters."""
        raise NotImplementedError

    def _convolve(self, item: Item, unit: Any, finish: Finish) -> None:
        """Emit the code for an item whose input has units of this type.

        A last, partial tile repeats its last row, so that it reads only valid memory.
        """
        x, starts = item.operands[:2]
        x = x.to(unit) + self._locate(item.block)[0] * self.group_size

        def sums(first: Value) -> list[Value]:
            if not self.pattern:
                rows = [(first + index).at_most(item.stop - 1) for index in range(self.rows)]
                return self._sums(item, [self._origin(x, starts, row) for row in rows])
            row = self.row(item, first)
            origin = x + (row.example * self.example_size + starts.to(I32)[row.pixel])
            return self._sums(item, [origin + at for at in self.pattern])

        self._hand_over(item, sums, finish)

    def _origin(self, x: Pointer, starts: Pointer, row: Value) -> Pointer:
        return x + (row // self.pixels * self.example_size + starts.to(I32)[row % self.pixels])


@dataclass(frozen=True)
class RealConvolution(Convolution):
    """The kernel that convolves with real weights, one product in each lane at a time.

    If `depthwise`, each filter reads only its own channel, so the inputs are loaded as vectors too.
    """

    depthwise: bool

    def emit(self, item: Item) -> None:
        self._convolve(item, self.stored_type, item.finish)

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        code, block, (_, _, offsets, weights) = item.code, item.block, item.operands
        weights = weights.to(self.stored_type) + block * (self.runs * self.run * self.lanes)
        sums = [Variable(code.constant(0, self.sum_type, self.lanes)) for _ in origins]

        def multiply(width: int, rows: int = self.rows) -> None:
            with code.loop(0, self.runs) as run, code.loop(0, self.run) as step:
                filters = (weights + (run * self.run + step) * self.lanes).load(self.lanes)
                filters, at = filters.as_number(self.sum_type), offsets.to(I32)[run] + step
                for total, origin in zip(sums[:rows], origins, strict=False):
                    if self.depthwise:
                        own = origin + (at + block * self.lanes)
                        value = own.load(width).repeated(self.lanes)
                    else:
                        value = (origin + at).load().spread(self.lanes)
                    total.value = filters.times_plus(value.as_number(self.sum_type), total.value)

        if self.depthwise:
            self._by_width(block, multiply)
        else:
            self._by_rows(item, partial(multiply, self.lanes))
        return [total.value for total in sums]


@dataclass(frozen=True)
class MatrixProduct(_Product):
    """The kernel that multiplies two stacks of matrices that the model computes, as in attention.

    Each product is [height, depth] times [depth, channels].
    """

    height: int
    depth: int

    @property
    def rows(self) -> int:
        """The number of rows in an item. It divides `height`, so no item spans two matrices."""
        return max(rows for rows in range(1, super().rows + 1) if self.height % rows == 0)

    def emit(self, item: Item) -> None:
        self._hand_over(item, partial(self._sums, item), item.finish)

    def _sums(self, item: Item, first: Value) -> list[Value]:
        code, (left, right), block = item.code, item.operands, item.block
        left += first * self.depth
        right += first // self.height * (self.depth * self.channels) + block * self.lanes
        sums = [Variable(code.constant(0, F32, self.lanes)) for _ in range(self.rows)]

        def multiply(width: int) -> None:
            with code.loop(0, self.depth) as step:
                columns = (right + step * self.channels).load(width).repeated(self.lanes)
                for row, total in enumerate(sums):
                    value = (left + (step + row * self.depth)).load()
                    total.value = columns.times_plus(value, total.value)

        self._by_width(block, multiply)
        return [total.value for total in sums]
