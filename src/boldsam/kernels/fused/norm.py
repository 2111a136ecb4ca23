"""Batch norm with a shortcut and a PReLU, if any, behind it: prelu(norm(values) + shortcut).

Arrays are [examples, pixels, channels]. The values are floats, or int16 if `narrow`. `terms` has a
row of channels for each of the names below. Sums are kept for each example, and then added up.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from boldsam._core.llvm import F32, I16, I64, Code, Pointer, Value, Variable
from boldsam.kernels.fused.stage import (
    LANES,
    Bytes,
    Count,
    Floats,
    Real,
    add_to,
    clear,
    in_order,
    is_given,
    larger_size,
)

# norm(v) = GAIN·(v − MEAN) + BIAS, and v's gradient is GAIN·g + ALONG·(v − MEAN) + LEVEL.
_MEAN, _INVERSE_STD, _GAIN, _BIAS, _ALONG, _LEVEL = range(TERMS := 6)
# An example's Σg, Σg·(v − MEAN), gradient of the PReLU's slope, max|g| and max|v − MEAN|.
_G, _G_V, _TO_SLOPE, _PEAK_G, _PEAK_V = range(SUMS := 5)
# So many pixels are summed in registers at a time. They are few enough to be read nearly in order.
_STRIP = 8
_LEAST_AHEAD = 1024


def _ahead(array: Pointer, channels: int) -> Pointer:
    """Return the pointer, and prefetch its channels in a later strip."""
    return in_order(array, ahead=_STRIP * channels * -(-_LEAST_AHEAD // (_STRIP * channels)))


class Normed:
    """Reads a norm's input, 16 channels at a time: those at `at`, the first being `channel`."""

    def __init__(self, values: Pointer, terms: Pointer, channels: int, narrow: bool) -> None:
        self._values, self._terms = values.to(I16 if narrow else F32), terms
        self._channels, self._narrow = channels, narrow

    def value(self, at: Value) -> Value:
        found = _ahead(self._values + at, self._channels).load(LANES)
        return found.cast("sitofp", F32) if self._narrow else found

    def term(self, row: int, channel: Value) -> Value:
        return (self._terms + row * self._channels + channel).load(LANES)

    def centred(self, at: Value, channel: Value) -> Value:
        return self.value(at) - self.term(_MEAN, channel)

    def normalised(self, centred: Value, channel: Value) -> Value:
        return centred.times_plus(self.term(_GAIN, channel), self.term(_BIAS, channel))

    def gradient(self, grad: Pointer, at: Value, channel: Value) -> Value:
        """Return the gradient of the norm's input, from that of its output."""
        along, level = self.term(_ALONG, channel), self.term(_LEVEL, channel)
        rest = self.centred(at, channel).times_plus(along, level)
        return in_order(grad + at).load(LANES).times_plus(self.term(_GAIN, channel), rest)


@contextmanager
def each_vector(code: Code, example: Value, pixels: Value, channels: int) -> Iterator[list[Value]]:
    """Loop over one example's vectors. Yield where each starts, and its first channel."""
    size = pixels * channels
    with (
        code.loop(example * size, (example + 1) * size, channels) as row,
        code.loop(0, channels, LANES) as channel,
    ):
        yield [row + channel, channel]


@contextmanager
def _summing(
    example: Value, pixels: Value, channels: int, sums: Pointer, rows: Sequence[int]
) -> Iterator[tuple[Value, Value, dict[int, Variable]]]:
    """Loop over one example's vectors, and keep running totals in these `rows` of its sums.

    Yield where each vector starts, its first channel, and the totals of its channels by row.
    """
    code, own, end = sums.code, sums + example * (SUMS * channels), (example + 1) * pixels
    clear(own, SUMS * channels)
    with code.loop(example * pixels, end, _STRIP) as top, code.loop(0, channels, LANES) as channel:
        totals = {row: Variable((own + row * channels + channel).load(LANES)) for row in rows}
        with code.loop(top, (top + _STRIP).at_most(end)) as pixel:
            yield pixel * channels + channel, channel, totals
        for row, total in totals.items():
            (own + row * channels + channel).store(total.value)


def sum_moments(
    code: Code, example: Value, values: Bytes, sums: Floats, pixels: Count,
    *, channels: int, narrow: bool,
) -> None:  # fmt: skip
    """Write one example's Σd and Σd² for each channel to `sums`.

    d is a value's distance from the batch's first, so that little cancels.
    """
    normed = Normed(values, sums, channels, narrow)
    with _summing(example, pixels, channels, sums, (0, 1)) as (at, channel, totals):
        distance = normed.value(at) - normed.value(channel)
        totals[0].value += distance
        totals[1].value += distance * distance


def _total(sums: Pointer, row: int, channel: Value, examples: Value, channels: int) -> Value:
    total = Variable(sums.code.constant(0, F32, LANES))
    with sums.code.loop(0, examples) as example:
        total.value += (sums + (example * SUMS + row) * channels + channel).load(LANES)
    return total.value


def find_terms(
    code: Code, _: Value, values: Bytes, sums: Floats, weight: Floats, bias: Floats, means: Floats,
    variances: Floats, batches: Bytes, terms: Floats, examples: Count, pixels: Count,
    momentum: Real, eps: Real, unit: Real, *, channels: int, narrow: bool,
) -> None:  # fmt: skip
    """Write the norm's forward terms, from the batch's `sums`, and advance the running statistics.

    Without `sums`, the terms come from the running statistics, which stay as they are. Those are
    statistics of the values times `unit`.
    """
    count = (examples * pixels).cast("sitofp", F32)
    with code.when(is_given(sums)):
        add_to(batches.to(I64), code.constant(1))
    with code.loop(0, channels, LANES) as channel:
        mean, variance = (Variable((kept + channel).load(LANES)) for kept in (means, variances))
        with code.when(is_given(sums)):
            shift, square = (_total(sums, i, channel, examples, channels) / count for i in (0, 1))
            mean.value = (Normed(values, terms, channels, narrow).value(channel) + shift) * unit
            variance.value = (square - shift * shift).at_least(0) * (unit * unit)
            unbiased = variance.value * (count / (count - 1))
            for kept, new in [(means + channel, mean.value), (variances + channel, unbiased)]:
                kept.store(kept.load(LANES) * (1 - momentum) + new * momentum)
        inverse_std = unit / (variance.value + eps).intrinsic("sqrt")
        gain, offset = (weight + channel).load(LANES) * inverse_std, (bias + channel).load(LANES)
        found = {_MEAN: mean.value / unit, _INVERSE_STD: inverse_std, _GAIN: gain, _BIAS: offset}
        for row, value in found.items():
            (terms + row * channels + channel).store(value)


def normalise(
    code: Code, example: Value, values: Bytes, terms: Floats, shortcut: Floats, slopes: Floats,
    out: Floats, pixels: Count, *, channels: int, narrow: bool, adds: bool, rectifies: bool,
) -> None:  # fmt: skip
    """Normalise one example into `out`. Then it `adds` the shortcut, and `rectifies` the sum."""
    normed = Normed(values, terms, channels, narrow)
    with each_vector(code, example, pixels, channels) as (at, channel):
        y = normed.normalised(normed.centred(at, channel), channel)
        if adds:
            y += in_order(shortcut + at).load(LANES)
        if rectifies:
            y = (y > 0).choose(y, y * (slopes + channel).load(LANES))
        in_order(out + at).store(y)


def sum_gradient(
    code: Code, example: Value, grad: Floats, values: Bytes, terms: Floats, shortcut: Floats,
    slopes: Floats, inner: Floats, sums: Floats, pixels: Count,
    *, channels: int, narrow: bool, rectifies: bool,
) -> None:  # fmt: skip
    """Write the sums over one example that the norm's backward pass needs.

    If it `rectifies`, `inner` gets the gradient before the PReLU, which is the norm's too. Peaks
    are found only for `narrow` values, whose gradient will be rounded.
    """
    normed = Normed(values, terms, channels, narrow)
    rows = [_G, _G_V, *[_TO_SLOPE] * rectifies, *[_PEAK_G, _PEAK_V] * narrow]
    with _summing(example, pixels, channels, sums, rows) as (at, channel, totals):
        g, centred = _ahead(grad + at, channels).load(LANES), normed.centred(at, channel)
        if rectifies:
            y = normed.normalised(centred, channel) + _ahead(shortcut + at, channels).load(LANES)
            totals[_TO_SLOPE].value += g * y.at_most(0)
            g = (y > 0).choose(g, g * (slopes + channel).load(LANES))
            _ahead(inner + at, channels).store(g)
        for row, value in [(_PEAK_G, g), (_PEAK_V, centred)] * narrow:
            totals[row].value = larger_size(totals[row].value, value)
        totals[_G].value += g
        totals[_G_V].value += g * centred


def find_gradient_terms(
    code: Code, _: Value, sums: Floats, terms: Floats, to_weight: Floats, to_bias: Floats,
    to_slopes: Floats, peaks: Floats, examples: Count, share: Real, *, channels: int,
) -> None:  # fmt: skip
    """Add up the examples' sums into the norm's backward terms and its parameters' gradients.

    `share` is each value's weight in the statistics, or 0 if these were the running ones. If given,
    `peaks` [examples, channels] gets a bound on the size of the values' gradient.
    """
    with code.loop(0, channels, LANES) as channel:
        own = [terms + row * channels + channel for row in range(TERMS)]
        inverse_std, gain = own[_INVERSE_STD].load(LANES), own[_GAIN].load(LANES)
        g, g_v = (_total(sums, row, channel, examples, channels) for row in (_G, _G_V))
        along, level = -gain * (g_v * inverse_std) * (inverse_std * share), -gain * (g * share)
        own[_ALONG].store(along)
        own[_LEVEL].store(level)
        (to_weight + channel).store(g_v * inverse_std)
        (to_bias + channel).store(g)
        with code.when(is_given(to_slopes)):
            (to_slopes + channel).store(_total(sums, _TO_SLOPE, channel, examples, channels))
        with code.when(is_given(peaks)):
            gain, along, level = (term.intrinsic("fabs") for term in (gain, along, level))
            with code.loop(0, examples) as example:
                peak_g, peak_v = (
                    (sums + (example * SUMS + row) * channels + channel).load(LANES)
                    for row in (_PEAK_G, _PEAK_V)
                )
                (peaks + example * channels + channel).store(gain * peak_g + along * peak_v + level)
