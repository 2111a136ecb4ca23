"""Kernels that convolve signs, or levels of two bits, with one-bit weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from boldsam._core.llvm import I8, I16, I32, I64, Pointer, Value, Variable, joined
from boldsam.engine.llvm.epilogue import Row
from boldsam.engine.llvm.lookups import WideCounts, add_level_mismatches, add_mismatches
from boldsam.engine.llvm.products import Convolution, round_up
from boldsam.engine.llvm.stage import Finish, Item

# The most words whose counts fit in bytes: a word adds at most 8 to each byte's count.
LONGEST_BYTE_RUN = 31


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
        return min(most, round_up(self.channels // self.groups, self.width))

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
        return min(most, round_up(self.channels // self.groups, max(8, self._register_lanes)))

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
