"""Batch norm with a shortcut and a PReLU behind it: out = prelu(norm(values) + shortcut).

Arrays are [examples, pixels, channels]. The values are floats, or int16 if `narrow`. `terms` has a
row of channels for each of the names below. Sums are kept for each example, and then added up.
"""

from collections.abc import Iterator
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


class Normed:
    """Reads a norm's input, 16 channels at a time: those at `at`, the first being `channel`."""

    def __init__(self, values: Pointer, terms: Pointer, channels: int, narrow: bool) -> None:
        self._values, self._terms = values.to(I16 if narrow else F32), terms
        self._channels, self._narrow = channels, narrow

    def value(self, at: Value) -> Value:
        found = in_order(self._values + at).load(LANES)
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


def sum_moments(
    code: Code, example: Value, values: Bytes, sums: Floats, pixels: Count,
    *, channels: int, narrow: bool,
) -> None:  # fmt: skip
    """Write one example's Σd and Σd² for each channel to `sums`.

    d is a value's distance from the batch's first, so that little cancels.
    """
    normed, own = Normed(values, sums, channels, narrow), sums + example * (SUMS * channels)
    clear(own, 2 * channels)
    with each_vector(code, example, pixels, channels) as (at, channel):
        distance = normed.value(at) - normed.value(channel)
        add_to(own + channel, distance)
        add_to(own + channels + channel, distance * distance)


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
    out: Floats, pixels: Count, *, channels: int, narrow: bool, residual: bool,
) -> None:  # fmt: skip
    """Normalise one example into `out`. If `residual`, add the shortcut and apply the PReLU."""
    normed = Normed(values, terms, channels, narrow)
    with each_vector(code, example, pixels, channels) as (at, channel):
        y = normed.normalised(normed.centred(at, channel), channel)
        if residual:
            y += in_order(shortcut + at).load(LANES)
            y = (y > 0).choose(y, y * (slopes + channel).load(LANES))
        in_order(out + at).store(y)


def sum_gradient(
    code: Code, example: Value, grad: Floats, values: Bytes, terms: Floats, shortcut: Floats,
    slopes: Floats, to_shortcut: Floats, sums: Floats, pixels: Count,
    *, channels: int, narrow: bool, residual: bool,
) -> None:  # fmt: skip
    """Write the sums over one example that the norm's backward pass needs.

    If `residual`, `to_shortcut` gets the gradient before the PReLU, which is the norm's too.
    """
    normed, own = Normed(values, terms, channels, narrow), sums + example * (SUMS * channels)
    clear(own, SUMS * channels)
    with each_vector(code, example, pixels, channels) as (at, channel):
        g, centred = in_order(grad + at).load(LANES), normed.centred(at, channel)
        if residual:
            y = normed.normalised(centred, channel) + in_order(shortcut + at).load(LANES)
            add_to(own + _TO_SLOPE * channels + channel, g * y.at_most(0))
            g = (y > 0).choose(g, g * (slopes + channel).load(LANES))
            in_order(to_shortcut + at).store(g)
            for row, value in [(_PEAK_G, g), (_PEAK_V, centred)]:
                peak = own + row * channels + channel
                peak.store(larger_size(peak.load(LANES), value))
        add_to(own + _G * channels + channel, g)
        add_to(own + _G_V * channels + channel, g * centred)


def find_gradient_terms(
    code: Code, _: Value, sums: Floats, terms: Floats, to_weight: Floats, to_bias: Floats,
    to_slopes: Floats, peaks: Floats, examples: Count, share: Real, *, channels: int,
) -> None:  # fmt: skip
    """Add up the examples' sums into the norm's backward terms and its parameters' gradients.

    `share` is each value's weight in the statistics, or 0 if these were the running ones. With a
    PReLU, `peaks` [examples, channels] gets a bound on the size of the values' gradient.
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
            gain, along, level = (term.intrinsic("fabs") for term in (gain, along, level))
            with code.loop(0, examples) as example:
                peak_g, peak_v = (
                    (sums + (example * SUMS + row) * channels + channel).load(LANES)
                    for row in (_PEAK_G, _PEAK_V)
                )
                (peaks + example * channels + channel).store(gain * peak_g + along * peak_v + level)
