"""Kernels for convolutions and matrix products, which keep their sums in registers.

Each multiplies a few rows (output pixels) by a block of filters. A lane holds one filter and each
input is copied to all lanes, so no sum has to cross lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from boldsam._core.llvm import F32, I8, I16, I32, I64, Pointer, Value, Variable, joined
from boldsam.engine.llvm.epilogue import Row
from boldsam.engine.llvm.lookups import WideCounts, add_level_mismatches, add_mismatches
from boldsam.engine.llvm.stage import Finish, Item, Source

# The most words whose counts fit in bytes: a word adds at most 8 to each byte's count.
LONGEST_BYTE_RUN = 31
_MOST_ROWS_AN_ITEM = 32


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


@dataclass(frozen=True)
class _Product(Source):
    """The base of the kernels that multiply a tile of rows by a block of filters."""

    groups: int

    @property
    def lanes(self) -> int:
        """The number of filters in a block."""
        most = 64 if self.target.floats == 16 else 16
        return min(most, _round_up(self.channels // self.groups, self.target.floats))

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
class _Mismatches(Convolution):
    """The base of the kernels that convolve with one-bit weights, by counting where signs differ.

    A result is `perfect − 2·mismatches`, where `perfect` is the result if no sign differs,
    corrected for the padding if there is any.
    """

    is_padded: bool

    @property
    def count_bits(self) -> int:
        """The width of the sums, and of `perfect`."""
        return 16

    def _as_results(self, item: Item) -> Finish:
        """Return a function that turns mismatches into results, and runs the epilogue on those."""
        *_, borders, perfect = item.operands

        def finish(row: Row, channel: Value, mismatches: Value) -> None:
            own = perfect.to(mismatches.element) + channel
            if self.is_padded:
                own += (borders.to(I32) + row.pixel).fixed().as_number(I64) * self.channels
            item.finish(row, channel, own.fixed(mismatches.lanes) - 2 * mismatches)

        return finish


@dataclass(frozen=True)
class LevelConvolution(_Mismatches):
    """The kernel that convolves two-bit levels with one-bit weights, by table look-up.

    A unit is four levels, held as the offset of their table.
    """

    @property
    def width(self) -> int:
        """The number of filters in one look-up."""
        widest = 4 * self.target.floats
        return 32 if widest > 32 >= self.channels // self.groups else widest

    @property
    def lanes(self) -> int:
        most = self.width * (4 if self.target.counts_bytes else 2)
        return min(most, _round_up(self.channels // self.groups, self.width))

    @property
    def rows(self) -> int:
        return min(8, self.target.registers // 2 * self.width // self.lanes)

    def emit(self, item: Item) -> None:
        self._convolve(item, I32, self._as_results(item))

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        code, (_, _, offsets, weights, *_) = item.code, item.operands
        weights = weights.to(I8) + item.block * (self.runs * self.run * self.lanes)
        parts = range(self.lanes // self.width)
        sums = [[WideCounts(code, self.width) for _ in parts] for _ in origins]
        taps = 3 if self.run == 3 * self.group_size and self.pattern else 1
        with code.loop(0, self.runs) as run:
            inputs = [origin + offsets.to(I32)[run] for origin in origins]
            filters = weights + run * (self.run * self.lanes)
            add_level_mismatches(sums, inputs, filters, self.run, taps)
        return [joined([total.value for total in own]) for own in sums]


@dataclass(frozen=True)
class BinaryConvolution(_Mismatches):
    """The kernel that convolves packed signs with one-bit weights.

    With popcount, a unit is a word of 32 signs. With look-ups, it is a byte of 4 signs.
    """

    @property
    def count_bits(self) -> int:
        return 16 if self.target.shuffle and 4 * self.runs * self.run < 1 << 15 else 32

    @property
    def _register_lanes(self) -> int:
        return self.target.shuffle or self.target.floats

    @property
    def lanes(self) -> int:
        most = 2 * self.target.shuffle or self.target.floats * self.target.registers // 8
        return min(most, _round_up(self.channels // self.groups, max(8, self._register_lanes)))

    @property
    def rows(self) -> int:
        sums = self.target.registers // 2
        rows = min(8, sums * self._register_lanes // self.lanes)
        return rows - rows % 2 * bool(self.target.shuffle)  # Look-ups take rows in pairs.

    def emit(self, item: Item) -> None:
        self._convolve(item, I8 if self.target.shuffle else I32, self._as_results(item))

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        code, (_, _, offsets, weights, *_), unit = item.code, item.operands, origins[0].element
        weights = weights.to(unit) + item.block * (self.runs * self.run * self.lanes)
        narrowest = I16 if self.count_bits == 16 else I32
        sums = [Variable(code.constant(0, narrowest, self.lanes)) for _ in origins]

        def stretch(run: Value, rows: int) -> tuple[list[Pointer], Pointer]:
            inputs = [origin + offsets.to(I32)[run] for origin in origins[:rows]]
            return inputs, weights + run * (self.run * self.lanes)

        def multiply(rows: int) -> None:
            if self.target.counts_bytes:
                return self._count_bytes(sums[:rows], partial(stretch, rows=rows))
            with code.loop(0, self.runs) as run:
                if self.target.shuffle:
                    add_mismatches(sums[:rows], *stretch(run, rows), self.run, self.target.shuffle)
                else:
                    self._count(sums[:rows], *stretch(run, rows))

        self._by_rows(item, multiply)
        return [total.value for total in sums]

    def _count(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        """Emit code that adds the mismatches of one run to each row's sums, by xor and popcount."""
        with filters.code.loop(0, self.run) as step:
            words = (filters + step * self.lanes).load(self.lanes)
            for total, row in zip(sums, inputs, strict=True):
                total.value += (words ^ (row + step).load()).intrinsic("ctpop")

    def _count_bytes(
        self, sums: list[Variable], stretch: Callable[[Value], tuple[list[Pointer], Pointer]]
    ) -> None:
        """Emit code that adds the mismatches of all the runs to each row's sums, for NEON.

        NEON counts the bits of each byte, and widening those counts costs as much again. So the
        counts stay in bytes for as many runs as cannot overflow them. `stretch(run)` returns the
        addresses of a run's inputs and weights.
        """
        code, width = sums[0].value.code, self.target.floats
        most = LONGEST_BYTE_RUN // self.run
        together = max(runs for runs in range(1, most + 1) if self.runs % runs == 0)
        parts = range(0, self.lanes, width)
        with code.loop(0, self.runs, together) as first:
            counts = [[Variable(code.constant(0, I8, 4 * width)) for _ in parts] for _ in sums]
            with code.loop(first, first + together) as run:
                inputs, filters = stretch(run)
                with code.loop(0, self.run) as step:
                    words = [(filters + (step * self.lanes + part)).load(width) for part in parts]
                    for own, row in zip(counts, inputs, strict=True):
                        signs = (row + step).load()
                        for count, word in zip(own, words, strict=True):
                            differing = (word ^ signs).viewed_as(I8, 4 * width)
                            count.value += differing.intrinsic("ctpop")
            for total, own in zip(sums, counts, strict=True):
                total.value += joined([count.value.pair_sums().pair_sums() for count in own])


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
