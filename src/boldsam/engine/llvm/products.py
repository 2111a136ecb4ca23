"""Kernels for convolutions and matrix products, which keep their sums in registers.

Each multiplies a few rows (output pixels) by a block of filters. A lane holds one filter and each
input is copied to all lanes, so no sum has to cross lanes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from boldsam._core.llvm import F32, I8, I16, I32, Code, Pointer, Value, Variable, joined
from boldsam.engine.llvm.lookups import WideCounts, add_level_mismatches, add_mismatches
from boldsam.engine.llvm.stage import Finish, Item, Source

# The most words whose counts fit in bytes: a word adds at most 8 to each byte's count.
LONGEST_BYTE_RUN = 31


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
    def tile(self) -> int:
        sums = 3 * self.target.registers // 4
        return min(8, sums * self.target.floats // self.lanes)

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
            return emit(self.tile)
        with item.code.when(item.stop - item.first > 1):
            emit(self.tile)
        with item.code.when(item.stop - item.first <= 1):
            emit(1)

    def _room(self, code: Code, element: Any) -> Pointer:
        return code.scratch(element, self.tile * self.lanes)

    def _hand_over(self, sums: Sequence[Variable], item: Item, finish: Finish) -> None:
        """Emit code that passes each row's finished sums to `finish`, which runs the epilogue.

        The sums go through the stack, so that a loop with one copy of the epilogue serves every
        row.
        """
        kept = self._room(item.code, sums[0].value.element)
        for index, total in enumerate(sums):
            (kept + index * self.lanes).store(total.value)
        self._finish_rows(kept, item, finish)

    def _finish_rows(self, kept: Pointer, item: Item, finish: Finish) -> None:
        code, channel = item.code, self._locate(item.block)[1]

        def emit(width: int) -> None:
            with code.loop(item.first, item.stop) as row:
                own = kept + (row - item.first) * self.lanes
                code.sweep(
                    width, self.span, lambda at, n: finish(row, channel + at, (own + at).load(n))
                )

        self._by_width(item.block, emit)


@dataclass(frozen=True)
class Convolution(_Product):
    """The base of the convolution kernels, which find their inputs through two tables.

    `starts` has the offset of each output pixel's window in the padded input. `offsets` has the
    offset of each run within a window.
    """

    example_size: int  # Units in one example's padded input.
    group_size: int  # Units from one group's channels to the next group's.
    runs: int  # Runs of neighbouring units that one filter reads,
    run: int  # and units in each run.

    def _origins(self, x: Pointer, starts: Pointer, item: Item) -> list[Pointer]:
        """Return the address of the input window of each row in a tile.

        A last, partial tile repeats its last row, so that it reads only valid memory.
        """
        x += self._locate(item.block)[0] * self.group_size
        rows = [(item.first + index).at_most(item.stop - 1) for index in range(self.tile)]
        return [self._origin(x, starts, row) for row in rows]

    def _origin(self, x: Pointer, starts: Pointer, row: Value) -> Pointer:
        return x + (row // self.pixels * self.example_size + starts.to(I32)[row % self.pixels])


@dataclass(frozen=True)
class RealConvolution(Convolution):
    """The kernel that convolves with real weights, one product in each lane at a time.

    If `depthwise`, each filter reads only its own channel, so the inputs are loaded as vectors too.
    """

    depthwise: bool

    def emit(self, item: Item) -> None:
        code, block, (x, starts, offsets, weights) = item.code, item.block, item.operands
        origins = self._origins(x.to(self.stored_type), starts, item)
        weights = weights.to(self.stored_type) + block * (self.runs * self.run * self.lanes)
        sums = [Variable(code.constant(0, self.sum_type, self.lanes)) for _ in origins]

        def multiply(width: int, rows: int = self.tile) -> None:
            with code.loop(0, self.runs) as run, code.loop(0, self.run) as step:
                filters = (weights + (run * self.run + step) * self.lanes).load(self.lanes)
                filters, at = filters.as_number(self.sum_type), offsets.to(I32)[run] + step
                for total, origin in zip(sums[:rows], origins, strict=False):
                    if self.depthwise:
                        own = origin + (at + block * self.lanes)
                        value = own.load(width).repeated(self.lanes)
                    else:
                        value = (origin + at).load()
                    total.value = filters.times_plus(value.as_number(self.sum_type), total.value)

        if self.depthwise:
            self._by_width(block, multiply)
        else:
            self._by_rows(item, partial(multiply, self.lanes))
        self._hand_over(sums, item, item.finish)


@dataclass(frozen=True)
class _Mismatches(Convolution):
    """The base of the kernels that convolve with one-bit weights, by counting where signs differ.

    A result is `perfect − 2·mismatches`, where `perfect` is the result if no sign differs,
    corrected for the padding.
    """

    @property
    def count_bits(self) -> int:
        """The width of the sums, and of `perfect`."""
        return 16

    def _as_results(self, item: Item) -> Finish:
        """Return a function that turns mismatches into results, and runs the epilogue on those."""
        *_, borders, perfect = item.operands

        def finish(row: Value, channel: Value, mismatches: Value) -> None:
            at = borders.to(I32)[row % self.pixels] * self.channels + channel
            own = (perfect.to(mismatches.element) + at).load(mismatches.lanes)
            item.finish(row, channel, own - 2 * mismatches)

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
    def tile(self) -> int:
        return min(8, self.target.registers // 2 * self.width // self.lanes)

    def emit(self, item: Item) -> None:
        code, (levels, starts, offsets, weights, *_) = item.code, item.operands
        origins = self._origins(levels.to(I32), starts, item)
        weights = weights.to(I8) + item.block * (self.runs * self.run * self.lanes)
        parts = range(self.lanes // self.width)
        sums = [[WideCounts(code, self.width) for _ in parts] for _ in origins]
        with code.loop(0, self.runs) as run:
            inputs = [origin + offsets.to(I32)[run] for origin in origins]
            filters = weights + run * (self.run * self.lanes)
            add_level_mismatches(sums, inputs, filters, self.run, self.width)
        rows = [Variable(joined([total.value for total in own])) for own in sums]
        self._hand_over(rows, item, self._as_results(item))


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
    def tile(self) -> int:
        sums = self.target.registers // 2
        rows = min(8, sums * self._register_lanes // self.lanes)
        return rows - rows % 2 * bool(self.target.shuffle)  # Look-ups take rows in pairs.

    def emit(self, item: Item) -> None:
        code, (bits, starts, offsets, weights, *_) = item.code, item.operands
        unit = I8 if self.target.shuffle else I32
        origins = self._origins(bits.to(unit), starts, item)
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
        self._hand_over(sums, item, self._as_results(item))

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
    def tile(self) -> int:
        """The number of rows in an item. It divides `height`, so no item spans two matrices."""
        return max(rows for rows in range(1, super().tile + 1) if self.height % rows == 0)

    def emit(self, item: Item) -> None:
        code, (left, right), block, first = item.code, item.operands, item.block, item.first
        left += first * self.depth
        right += first // self.height * (self.depth * self.channels) + block * self.lanes
        sums = [Variable(code.constant(0, F32, self.lanes)) for _ in range(self.tile)]

        def multiply(width: int) -> None:
            with code.loop(0, self.depth) as step:
                columns = (right + step * self.channels).load(width).repeated(self.lanes)
                for row, total in enumerate(sums):
                    value = (left + (step + row * self.depth)).load()
                    total.value = columns.times_plus(value, total.value)

        self._by_width(block, multiply)
        self._hand_over(sums, item, item.finish)
