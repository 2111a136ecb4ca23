"""Convolution kernels for x86 that multiply two 16-bit numbers in each lane of 32 bits."""

from dataclasses import dataclass

from boldsam._core.llvm import I16, I32, Pointer, Value, Variable, joined
from boldsam.engine.llvm.products import Convolution
from boldsam.engine.llvm.stage import Item


@dataclass(frozen=True)
class PairConvolution(Convolution):
    """The kernel that convolves 16-bit numbers with whole weights, two neighbours at a time.

    `run` counts pairs. If a run's last number has no partner, whatever follows it gets a weight
    of 0.
    """

    @property
    def rows(self) -> int:
        return 1 << super().rows.bit_length() - 1  # It divides the pixels of most images.

    def emit(self, item: Item) -> None:
        self._convolve(item, I16, item.finish)

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        code, (_, _, offsets, weights), width = item.code, item.operands, self.target.floats
        weights = weights.to(I32) + item.block * (self.runs * self.run * self.lanes)
        sums = [Variable(code.constant(0, I32, self.lanes)) for _ in origins]

        def multiply(rows: int) -> None:
            with code.loop(0, self.runs) as run, code.loop(0, self.run) as step:
                filters = weights + (run * self.run + step) * self.lanes
                parts = [(filters + at).load(width) for at in range(0, self.lanes, width)]
                at = offsets.to(I32)[run] + 2 * step
                for total, origin in zip(sums[:rows], origins, strict=False):
                    pair = (origin + at).to(I32).load().spread(width)
                    total.value += joined([pair.pair_dots(part) for part in parts])

        self._by_rows(item, multiply)
        return [total.value for total in sums]


@dataclass(frozen=True)
class PairDepthwise(Convolution):
    """The kernel that convolves each channel of 16-bit numbers by itself, two taps at a time.

    The inputs of two taps must be interleaved first, and the pixels of `pattern` share that work
    where their windows overlap. `pairs` has the offsets of each two taps.
    """

    pairs: tuple[tuple[int, int], ...]

    @property
    def lanes(self) -> int:
        return 2 * self.target.floats

    @property
    def rows(self) -> int:
        return len(self.pattern)

    def emit(self, item: Item) -> None:
        self._convolve(item, I16, item.finish)

    def _sums(self, item: Item, origins: list[Pointer]) -> list[Value]:
        width, channel = self.target.floats, item.block * self.lanes
        x, weights = origins[0] + channel, item.operands[2].to(I32) + channel * len(self.pairs)
        # x86 interleaves within each 16 bytes, so the halves hold alternate fours of channels.
        halves = [[lane for lane in range(2 * width) if lane // 4 % 2 == half] for half in (0, 1)]
        sums = [[x.code.constant(0, I32, width)] * 2 for _ in origins]
        uses = (
            (a + at, b + at, pixel, index)
            for index, (a, b) in enumerate(self.pairs)
            for pixel, at in enumerate(self.pattern)
        )
        for a, b, pixel, index in sorted(uses, key=lambda use: (use[1] - use[0], use[0])):
            one, other = ((x + at).load(2 * width) for at in (a, b))
            for half, lanes in enumerate(halves):
                both = one.picked([n + 2 * width * side for n in lanes for side in (0, 1)], other)
                filters = (weights + (2 * index + half) * width).load(width)
                sums[pixel][half] += both.viewed_as(I32, width).pair_dots(filters)
        order = [*halves[0], *halves[1]]
        return [low.picked([*map(order.index, range(2 * width))], high) for low, high in sums]
