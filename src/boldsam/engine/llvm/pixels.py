"""Kernels that read an image's raw bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

from boldsam._core.llvm import F32, I8, I16, I32, Pointer, Value, Variable, joined
from boldsam.engine.llvm.epilogue import Row
from boldsam.engine.llvm.products import Convolution
from boldsam.engine.llvm.rows import Read, RowSource
from boldsam.engine.llvm.stage import Item, Source

# Pixels that one instruction multiplies for each filter.
QUAD = 4
# The most steps that a sum of 16 bits can take: each adds at most 2·255.
LONGEST_NARROW_RUN = 64

_PIXELS_AT_ONCE = 32


@dataclass(frozen=True)
class Standardize(RowSource):
    """The kernel that standardises raw pixels, with two terms for each channel.

    It gives (pixel − mean) / deviation, or pixel·scale − shift in whole numbers.
    """

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        pixels, *terms = operands

        def read(channel: Value, lanes: int) -> Value:
            own = (pixels.to(I8) + (row.number * self.channels + channel)).load(lanes)
            first, second = ((term.to(self.stored_type) + channel).load(lanes) for term in terms)
            if self.is_whole:
                return own.cast("zext", I16) * first - second
            return (own.cast("uitofp", F32) - first) / second

        return read


@dataclass(frozen=True)
class Planes(Source):
    """The kernel that copies an image's raw bytes into a separate padded plane for each channel.

    Here `pixels` is the number of the image's rows.
    """

    width: int
    line: int  # Bytes of a padded row,
    plane: int  # of a plane,
    example: int  # of an example,
    corner: int  # and before a plane's first pixel.

    @property
    def tile(self) -> int:
        return self.pixels

    def emit(self, item: Item) -> None:
        code, (pixels, planes) = item.code, (operand.to(I8) for operand in item.operands)
        planes += item.first // self.pixels * self.example + self.corner
        with code.loop(item.first, item.stop) as row:

            def copy(column: Value, count: int) -> None:
                start = pixels + (row * self.width + column) * self.channels
                own = start.load(count * self.channels)
                for channel in range(self.channels):
                    place = (row - item.first) * self.line + column + channel * self.plane
                    (planes + place).store(own.picked(range(channel, own.lanes, self.channels)))

            code.sweep(self.width, _PIXELS_AT_ONCE, copy)


@dataclass(frozen=True)
class PixelConvolution(Convolution):
    """The kernel that convolves planes of raw pixels with whole-number weights, in integers.

    Each plane's sums are then multiplied by that plane's scale, and a shift is subtracted, which
    gives the result for standardised pixels. A unit is four pixels of a row. `group_size` is the
    bytes of a plane, and `runs` counts the runs in one plane.
    """

    planes: int

    @property
    def rows(self) -> int:
        return max(1, min(6, self.target.registers // 2 * self.target.floats // self.lanes))

    def emit(self, item: Item) -> None:
        borders, shifts = item.operands[4].to(I32), item.operands[5].to(self.sum_type)

        def shifted(row: Row, channel: Value, values: Value) -> None:
            own = shifts + (borders[row.pixel] * self.channels + channel)
            item.finish(row, channel, values - own.load(values.lanes))

        self._convolve(item, I8, shifted)

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        code, (_, _, offsets, weights, _, _, scales) = item.code, item.operands
        weights = weights.to(I32) + item.block * (self.planes * self.runs * self.run * self.lanes)
        totals = [Variable(code.constant(0, self.sum_type, self.lanes)) for _ in origins]

        def multiply(count: int) -> None:
            with code.loop(0, self.planes) as plane:
                sums = [Variable(code.constant(0, I32, self.lanes)) for _ in origins[:count]]
                with code.loop(0, self.runs) as run:
                    at = plane * self.group_size + offsets.to(I32)[run]
                    filters = weights + (plane * self.runs + run) * (self.run * self.lanes)
                    inputs = [(origin + at).to(I32) for origin in origins[:count]]
                    (self._dot if self.target.has_vnni else self._narrow)(sums, inputs, filters)
                scale = (scales.to(self.sum_type) + plane).load()
                for total, own in zip(totals, sums, strict=False):
                    total.value = own.value.as_number(self.sum_type).times_plus(scale, total.value)

        self._by_rows(item, multiply)
        return [total.value for total in totals]

    def _parts(self, filters: Pointer, step: Value) -> list[Value]:
        """Load the weights of one step for a block of filters, as one vector for each register."""
        width, lanes = self.target.floats, self.lanes
        return [(filters + (step * lanes + at)).load(width) for at in range(0, lanes, width)]

    def _dot(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        """Emit code that adds one run of pixels times int8 weights to the sums, with VNNI."""
        width = self.target.floats
        with filters.code.loop(0, self.run) as step:
            parts = self._parts(filters, step)
            for total, row in zip(sums, inputs, strict=True):
                quad, before = (row + step).load().spread(width), total.value
                owns = (before.picked(range(at, at + width)) for at in range(0, self.lanes, width))
                dots = [own.plus_dot(quad, part) for own, part in zip(owns, parts, strict=True)]
                total.value = joined(dots)

    def _narrow(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        """Emit code that adds one run of pixels times ±1 weights to each row's sums, without VNNI.

        It uses `vpmaddubsw`, whose sums of 16 bits would saturate with larger weights.
        """
        code, width = filters.code, self.target.floats
        vectors = range(self.lanes // width)
        pairs = [[Variable(code.constant(0, I16, 2 * width)) for _ in vectors] for _ in inputs]
        with code.loop(0, self.run) as step:
            parts = self._parts(filters, step)
            for own, row in zip(pairs, inputs, strict=True):
                quad = (row + step).load().spread(width)
                for pair, part in zip(own, parts, strict=True):
                    pair.value += quad.pair_products(part)
        for total, own in zip(sums, pairs, strict=True):
            both = joined([pair.value for pair in own]).viewed_as(I32, self.lanes)
            halves = both.cast("trunc", I16), (both >> 16).cast("trunc", I16)
            total.value += halves[0].cast("sext", I32) + halves[1].cast("sext", I32)
