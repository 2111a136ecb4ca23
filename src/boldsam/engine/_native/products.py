"""Sources that multiply: a tile of rows against a block of filters, held in registers.

Lanes are filters and an input is broadcast, so there are no horizontal sums. A row's inputs are
`runs` stretches of `run` units in a padded image: one table holds where each row starts, and
another the way from there to each stretch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from boldsam._core.llvm import F32, I8, I16, I32, Pointer, Value, Variable, joined
from boldsam.engine._native.lookups import add_mismatches
from boldsam.engine._native.stage import Finish, Source

# A word adds at most 8 to each of its bytes.
LONGEST_BYTE_RUN = 31


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


@dataclass(frozen=True)
class _Product(Source):
    groups: int

    @property
    def lanes(self) -> int:
        """Filters in a block."""
        most = 64 if self.target.floats == 16 else 16
        return min(most, _round_up(self.channels // self.groups, self.target.floats))

    @property
    def tile(self) -> int:
        sums = 3 * self.target.registers // 4
        return min(8, sums * self.target.floats // self.lanes)

    @property
    def blocks(self) -> int:
        return self.groups * -(-self.channels // self.groups // self.lanes)

    def _rows(self, first: Value, stop: Value) -> list[Value]:
        """A last, partial tile repeats its last row, so as to read real memory."""
        return [(first + index).at_most(stop - 1) for index in range(self.tile)]

    def _locate(self, block: Value) -> tuple[Value, Value]:
        """The block's group, and its first channel."""
        each = self.blocks // self.groups
        group = block // each if self.groups > 1 else block.code.constant(0)
        return group, group * (self.channels // self.groups) + (block - group * each) * self.lanes

    def _by_width(self, block: Value, emit: Callable[[int], None]) -> None:
        """`emit(lanes)` for whole blocks, and for the shorter one that ends a group."""
        whole, rest = divmod(self.channels // self.groups, self.lanes)
        if not (whole and rest):
            return emit(rest or self.lanes)
        with block.code.when(block % (whole + 1) < whole):
            emit(self.lanes)
        with block.code.when(block % (whole + 1) >= whole):
            emit(rest)

    def _by_rows(self, first: Value, stop: Value, emit: Callable[[int], None]) -> None:
        """`emit(rows)`. A linear layer's lone example does not pay for a whole tile."""
        if self.pixels > 1:
            return emit(self.tile)
        with first.code.when(stop - first > 1):
            emit(self.tile)
        with first.code.when(stop - first <= 1):
            emit(1)

    def _hand_over(
        self, sums: Sequence[Variable], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        """Through the stack, so that one copy of the epilogue serves every row."""
        code, channel = block.code, self._locate(block)[1]
        kept = code.scratch(sums[0].value.element, self.tile * self.lanes)
        for index, total in enumerate(sums):
            (kept + index * self.lanes).store(total.value)

        def emit(width: int) -> None:
            with code.loop(first, stop) as row:
                own = kept + (row - first) * self.lanes
                code.sweep(
                    width, self.span, lambda at, n: finish(row, channel + at, (own + at).load(n))
                )

        self._by_width(block, emit)


@dataclass(frozen=True)
class Convolution(_Product):
    example_size: int
    group_size: int
    runs: int
    run: int

    def _origins(
        self, x: Pointer, starts: Pointer, block: Value, first: Value, stop: Value
    ) -> list[Pointer]:
        x += self._locate(block)[0] * self.group_size
        return [self._origin(x, starts, row) for row in self._rows(first, stop)]

    def _origin(self, x: Pointer, starts: Pointer, row: Value) -> Pointer:
        return x + (row // self.pixels * self.example_size + starts.to(I32)[row % self.pixels])


@dataclass(frozen=True)
class RealConvolution(Convolution):
    """If `depthwise`, each filter reads its own channel, so inputs are vectors too."""

    depthwise: bool

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        code, (x, starts, offsets, weights) = block.code, operands
        origins = self._origins(x, starts, block, first, stop)
        weights += block * (self.runs * self.run * self.lanes)
        sums = [Variable(code.constant(0, F32, self.lanes)) for _ in origins]

        def multiply(width: int, rows: int = self.tile) -> None:
            with code.loop(0, self.runs) as run, code.loop(0, self.run) as step:
                filters = (weights + (run * self.run + step) * self.lanes).load(self.lanes)
                at = offsets.to(I32)[run] + step
                for total, origin in zip(sums[:rows], origins, strict=False):
                    if self.depthwise:
                        own = origin + (at + block * self.lanes)
                        value = own.load(width).repeated(self.lanes)
                    else:
                        value = (origin + at).load()
                    total.value = filters.times_plus(value, total.value)

        if self.depthwise:
            self._by_width(block, multiply)
        else:
            self._by_rows(first, stop, partial(multiply, self.lanes))
        self._hand_over(sums, block, first, stop, finish)


@dataclass(frozen=True)
class BinaryConvolution(Convolution):
    """A count is `perfect − 2·mismatches`, where `perfect` also undoes what the padding adds.

    With popcount, a unit is a word of 32 signs. With look-ups it is a byte for 4 signs.
    """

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

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        code, (bits, starts, offsets, weights, borders, perfect) = block.code, operands
        unit = I8 if self.target.shuffle else I32
        origins = self._origins(bits.to(unit), starts, block, first, stop)
        weights = weights.to(unit) + block * (self.runs * self.run * self.lanes)
        fits_16_bits = self.target.shuffle and 4 * self.runs * self.run < 1 << 16
        sums = [
            Variable(code.constant(0, I16 if fits_16_bits else I32, self.lanes)) for _ in origins
        ]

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

        self._by_rows(first, stop, multiply)

        def as_counts(row: Value, channel: Value, mismatches: Value) -> None:
            own = perfect + (borders.to(I32)[row % self.pixels] * self.channels + channel)
            found = mismatches.cast("zext", I32).cast("sitofp", F32)
            finish(row, channel, found.times_plus(-2, own.load(found.lanes)))

        self._hand_over(sums, block, first, stop, as_counts)

    def _count(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        with filters.code.loop(0, self.run) as step:
            words = (filters + step * self.lanes).load(self.lanes)
            for total, row in zip(sums, inputs, strict=True):
                total.value += (words ^ (row + step).load()).intrinsic("ctpop")

    def _count_bytes(
        self, sums: list[Variable], stretch: Callable[[Value], tuple[list[Pointer], Pointer]]
    ) -> None:
        """NEON counts the bits of bytes, and widening those costs as much again. So it waits."""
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
                            count.value += (
                                (word ^ signs).viewed_as(I8, 4 * width).intrinsic("ctpop")
                            )
            for total, own in zip(sums, counts, strict=True):
                total.value += joined([count.value.pair_sums().pair_sums() for count in own])


@dataclass(frozen=True)
class MatrixProduct(_Product):
    """Stacks of [height, depth] times [depth, channels], both computed by the model."""

    height: int
    depth: int

    @property
    def tile(self) -> int:
        """No tile may span two matrices."""
        return max(rows for rows in range(1, super().tile + 1) if self.height % rows == 0)

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        code, (left, right) = block.code, operands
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
        self._hand_over(sums, block, first, stop, finish)
