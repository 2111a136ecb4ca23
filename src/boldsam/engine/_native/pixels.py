"""Sources that read raw pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from boldsam._core.llvm import F32, I8, I16, I32, Pointer, Value, Variable, joined
from boldsam.engine._native.products import Convolution
from boldsam.engine._native.rows import Read, RowSource
from boldsam.engine._native.stage import Finish, Source

# Pixels that one instruction multiplies for each filter.
QUAD = 4
# A step adds at most 2·255 to a sum of 16 bits.
LONGEST_NARROW_RUN = 64

_PIXELS_AT_ONCE = 32


@dataclass(frozen=True)
class Standardize(RowSource):
    def _row(self, row: Value, operands: Sequence[Pointer]) -> Read:
        pixels, means, deviations = operands

        def read(channel: Value, lanes: int) -> Value:
            own = (pixels.to(I8) + (row * self.channels + channel)).load(lanes).cast("uitofp", F32)
            return (own - (means + channel).load(lanes)) / (deviations + channel).load(lanes)

        return read


@dataclass(frozen=True)
class Planes(Source):
    """Gives each channel a padded plane of bytes. Its `pixels` are the image's rows."""

    width: int
    line: int  # Bytes of a padded row,
    plane: int  # of a plane,
    example: int  # of an example,
    corner: int  # and before a plane's first pixel.

    @property
    def tile(self) -> int:
        return self.pixels

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        code, (pixels, planes) = block.code, (operand.to(I8) for operand in operands)
        planes += first // self.pixels * self.example + self.corner
        with code.loop(first, stop) as row:

            def copy(column: Value, count: int) -> None:
                own = (pixels + (row * self.width + column) * self.channels).load(
                    count * self.channels
                )
                for channel in range(self.channels):
                    place = (row - first) * self.line + column + channel * self.plane
                    (planes + place).store(own.picked(range(channel, own.lanes, self.channels)))

            code.sweep(self.width, _PIXELS_AT_ONCE, copy)


@dataclass(frozen=True)
class PixelConvolution(Convolution):
    """Each plane's sums are whole numbers, which its own scale then makes floats.

    A unit is four pixels of a row. `group_size` is a plane's bytes, and `runs` lie in one plane.
    """

    planes: int

    @property
    def tile(self) -> int:
        return max(1, min(6, self.target.registers // 2 * self.target.floats // self.lanes))

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        code, (x, starts, offsets, weights, borders, shifts, scales) = block.code, operands
        origins = self._origins(x.to(I8), starts, block, first, stop)
        weights = weights.to(I32) + block * (self.planes * self.runs * self.run * self.lanes)
        totals = [Variable(code.constant(0, F32, self.lanes)) for _ in origins]

        def multiply(count: int) -> None:
            with code.loop(0, self.planes) as plane:
                sums = [Variable(code.constant(0, I32, self.lanes)) for _ in origins[:count]]
                with code.loop(0, self.runs) as run:
                    at = plane * self.group_size + offsets.to(I32)[run]
                    filters = weights + (plane * self.runs + run) * (self.run * self.lanes)
                    inputs = [(origin + at).to(I32) for origin in origins[:count]]
                    (self._dot if self.target.has_vnni else self._narrow)(sums, inputs, filters)
                for total, own in zip(totals, sums, strict=False):
                    found = own.value.cast("sitofp", F32)
                    total.value = found.times_plus((scales + plane).load(), total.value)

        def shifted(row: Value, channel: Value, values: Value) -> None:
            own = shifts + (borders.to(I32)[row % self.pixels] * self.channels + channel)
            finish(row, channel, values - own.load(values.lanes))

        self._by_rows(first, stop, multiply)
        self._hand_over(totals, block, first, stop, shifted)

    def _parts(self, filters: Pointer, step: Value) -> list[Value]:
        width = self.target.floats
        return [
            (filters + (step * self.lanes + at)).load(width) for at in range(0, self.lanes, width)
        ]

    def _dot(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        width = self.target.floats
        with filters.code.loop(0, self.run) as step:
            parts = self._parts(filters, step)
            for total, row in zip(sums, inputs, strict=True):
                quad, before = (row + step).load().spread(width), total.value
                owns = (before.picked(range(at, at + width)) for at in range(0, self.lanes, width))
                total.value = joined(
                    [a.plus_dot(quad, b) for a, b in zip(owns, parts, strict=True)]
                )

    def _narrow(self, sums: list[Variable], inputs: list[Pointer], filters: Pointer) -> None:
        """For weights of ±1, which cannot saturate `vpmaddubsw`."""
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
