"""Kernels that work on one pixel at a time: copying, pooling, layer norm and softmax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boldsam._core.llvm import F32, I32, Code, Pointer, Value, Variable, joined
from boldsam.engine.llvm.epilogue import Row
from boldsam.engine.llvm.functions import exp, widened
from boldsam.engine.llvm.stage import Item, Source

# Loads some values of one row. It takes the first channel, and how many lanes to load.
Read = Callable[[Value, int], Value]
_Combine = Callable[[Value, Value], Value]

_VALUES_AN_ITEM = 1024


@dataclass(frozen=True)
class RowSource(Source):
    """The base of the kernels that compute each row (one pixel's channels) by itself."""

    @property
    def tile(self) -> int:
        return max(1, _VALUES_AN_ITEM // self.channels)

    def emit(self, item: Item) -> None:
        with item.code.loop(item.first, item.stop) as number:
            row = self.row(item, number)
            read, finish = self._row(row, item.operands), item.finish
            item.code.sweep(self.channels, self.span, lambda at, n: finish(row, at, read(at, n)))

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        """Emit the work that a whole row needs, and return a function that gives its results."""
        raise NotImplementedError

    def _reduce(self, code: Code, read: Read, combine: _Combine, neutral: float) -> Value:
        """Emit code that combines all the channels of a row into one number, such as their sum."""
        total = Variable(code.constant(neutral, F32, self.span))

        def visit(channel: Value, lanes: int) -> None:
            values = widened(read(channel, lanes), self.span, neutral)
            total.value = combine(total.value, values)

        code.sweep(self.channels, self.span, visit)
        folded = total.value
        while (half := folded.lanes // 2) > 0:
            folded = combine(folded.picked(range(half)), folded.picked(range(half, 2 * half)))
        return folded.viewed_as(F32)


@dataclass(frozen=True)
class Gather(RowSource):
    """The kernel that copies runs of `run` numbers from the positions that a table lists.

    A position of −1 gives zeros.
    """

    example_size: int
    run: int
    has_zeros: bool

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        x, table, zeros = operands
        example = x.to(self.stored_type) + row.example * self.example_size
        places = table.to(I32) + row.pixel * (self.channels // self.run)

        def read_run(place: Value) -> Value:
            start = example + place
            if self.has_zeros:
                start.raw = row.number.code.builder.select((place < 0).raw, zeros.raw, start.raw)
            return start.load(self.run)

        return lambda channel, lanes: joined(
            [read_run(places[channel // self.run + index]) for index in range(lanes // self.run)]
        )


@dataclass(frozen=True)
class Pool(RowSource):
    """The kernel that takes the maximum, mean or sum (`kind`) of a window, for each channel.

    A table holds each output pixel's window: top, bottom, left and right.
    """

    height: int
    width: int
    kind: str
    area: int  # Pixels in a window, or 0 if windows differ. A constant makes the division cheaper.

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        x, table = operands
        code, window = row.number.code, table.to(I32) + row.pixel * 4
        top, bottom, left, right = (window[side] for side in range(4))
        size, is_max = self.height * self.width * self.channels, self.kind == "max"
        example = x.to(self.stored_type) + row.example * size
        element = self.stored_type if is_max else self.sum_type
        lowest = -(1 << 15) if self.is_whole else -math.inf

        def read(channel: Value, lanes: int) -> Value:
            wide = 1 << (lanes - 1).bit_length()  # LLVM is slow unless it is a power of two.
            total = Variable(code.constant(lowest if is_max else 0, element, wide))
            with code.loop(top, bottom) as y, code.loop(left, right) as column:
                place = (y * self.width + column) * self.channels + channel
                found = (example + place).load(lanes).repeated(wide).as_number(element)
                if is_max:  # A NaN is not equal to itself, and wins.
                    total.value = found.equals(found).choose(total.value.at_least(found), found)
                else:
                    total.value += found
            if self.kind != "mean":
                return total.value.repeated(lanes)
            area = code.constant(self.area) if self.area else (bottom - top) * (right - left)
            return self._mean(total.value, area).repeated(lanes)

        return read

    def _mean(self, total: Value, area: Value) -> Value:
        """Divide by the area. A whole quotient is rounded to the nearest, and a half upwards."""
        if not self.is_whole:
            return total / area.as_number(F32)
        area = area.as_number(I32)
        total += area >> 1
        if self.area.bit_count() == 1:
            return total.shifted_down(self.area.bit_length() - 1)
        below = total.shifted_down(31)  # Unsigned division of the complement rounds it down too.
        return (total ^ below) // area ^ below


@dataclass(frozen=True)
class LayerNorm(RowSource):
    eps: float

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        (x,) = operands

        def plain(channel: Value, lanes: int) -> Value:
            return (x + (row.number * self.channels + channel)).load(lanes)

        def squared(channel: Value, lanes: int) -> Value:
            centred = plain(channel, lanes) - mean
            return centred * centred

        mean = self._reduce(row.number.code, plain, Value.__add__, 0) / self.channels
        variance = self._reduce(row.number.code, squared, Value.__add__, 0) / self.channels
        factor = 1 / (variance + self.eps).intrinsic("sqrt")
        return lambda channel, lanes: (plain(channel, lanes) - mean) * factor


@dataclass(frozen=True)
class Softmax(RowSource):
    """The kernel that computes the softmax of each row's channels, or its logarithm with `log`.

    It keeps the exponentials in a spare buffer, which is as large as its result.
    """

    log: bool

    def _row(self, row: Row, operands: Sequence[Pointer]) -> Read:
        x, spare = (operand + row.number * self.channels for operand in operands)

        def power(channel: Value, lanes: int) -> Value:
            (spare + channel).store(result := exp((x + channel).load(lanes) - most))
            return result

        most = self._reduce(
            row.number.code, lambda at, n: (x + at).load(n), Value.at_least, -math.inf
        )
        total = self._reduce(row.number.code, power, Value.__add__, 0)
        if self.log:
            log_total = total.intrinsic("log")
            return lambda channel, lanes: (x + channel).load(lanes) - most - log_total
        share = 1 / total
        return lambda channel, lanes: (spare + channel).load(lanes) * share
