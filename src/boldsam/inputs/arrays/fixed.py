"""Standardising readings in whole numbers alone, by way of a fixed point for each channel.

fixed.c does the same to the bit. The packed format's page has the formulas.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.errors import InputError

MOST_INT = (1 << 31) - 1
# In deviations from the mean.
FARTHEST = 1 << 18  # The fixed point need not reach a limit beyond this.
SATURATED = 255  # A model's input stops here, so that 16 bits leave it steps of 1/128.

_RANGE_BITS = _FACTOR_BITS = 30
_MOST_BITS = 126  # So every number of a fixed point is a normal float.
_COARSEST = 64  # A deviation must have so many steps of the fixed point.
_VALUES_AT_ONCE = 1 << 15  # They stay in the cache.


def fraction_bits(reach: np.ndarray) -> np.ndarray:
    """Return the most bits after the point with which numbers up to `reach` stay below 2³⁰."""
    return np.minimum(_RANGE_BITS - np.frexp(reach)[1], _MOST_BITS).astype(np.int64)


def as_fixed(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Return x·2^bits as int64, rounded to the nearest, and stopping at the ends of 32 bits."""
    scaled = x * np.ldexp(1.0, bits)
    return np.rint(scaled.clip(-MOST_INT, MOST_INT, out=scaled), out=scaled).astype(np.int64)


def exponent_for(deviations: float, width: int = 16) -> int:
    """Return the finest exponent at which a signed number of `width` bits holds more than this."""
    return int(deviations).bit_length() + 1 - width


def inner_reach(limits: list[list[int]], most: int) -> int:
    """Return how many deviations a standardised reading can have, if it stops at `most`."""
    return min(max(max(-low, high) for _, low, high, _ in limits), most)


@dataclass(frozen=True, eq=False)
class FixedScales:
    """Standardises each channel in whole numbers, with results in units of 2^`exponent`.

    `table` is [8, channels]. It has the four limits and the centre in the channel's fixed point, a
    factor and its shift, and that fixed point's bits after the point.
    """

    table: np.ndarray
    exponent: int

    @classmethod
    def of(
        cls, moments: np.ndarray, limits: list[list[int]], reach: int, exponent: int
    ) -> Self | None:
        """Return the scales for results of up to `reach` deviations, in units of 2^exponent.

        `moments` is [channels, 2]. If a float32 can hardly tell a channel's readings apart, the
        fixed point cannot hold its mean, and there are none.
        """
        (mean, std), ends = np.array(moments, float).T, np.array(limits, float).T
        ends[1:3] = ends[1:3].clip(-reach, reach)
        held = np.where(abs(ends) <= FARTHEST, abs(ends), 0).max(axis=0)
        bits, varies = fraction_bits(abs(mean) + std * held), ends[1] < ends[2]
        if (varies & (np.ldexp(std, bits) < _COARSEST)).any():
            return None
        most = np.finfo(np.float32).max
        fraction, power = np.frexp(1 / std)
        ends = as_fixed((mean + std * ends).clip(-most, most).astype(np.float32), bits)
        centre = np.rint(np.ldexp(mean, bits)).astype(np.int64)
        factor = np.rint(np.ldexp(fraction * varies, _FACTOR_BITS)).astype(np.int64)
        shift = np.where(varies, _FACTOR_BITS - power + bits + exponent, 1)
        return cls(np.array([*ends, centre, factor, shift, bits]), exponent)

    @property
    def bits(self) -> np.ndarray:
        return self.table[-1]

    def in_c(self, stage: Any, calls: float) -> str:
        """Give a C stage fixed.c, for so many readings, and return the name of the scales."""
        stage.kernels.append(c_text.source(__package__, "fixed.c"))
        stage.spend(calls, words=69, long_product=1)
        rows = np.vstack([self.table[:-2], 64 * self.bits + self.table[-2]]).T
        return str(stage.array("scales", rows.astype(np.int32)))

    def __call__(self, x: np.ndarray, axis: int, dtype: type = np.int16) -> np.ndarray:
        """Standardise a batch whose channels lie along `axis`, as `readings.standardized` does."""
        with np.errstate(over="ignore"):
            x = np.asarray(x, np.float32)
        if np.isnan(x).any():
            raise InputError("the input has a value that is not finite")
        along = self.table.reshape(*self.table.shape, *[1] * (x.ndim - 1 - axis))
        # Spread over an example, since NumPy is slow along a few channels.
        spread = (np.broadcast_to(own, x.shape[1:]).copy() for own in along)
        least, low, high, most, centre, factor, shift, bits = spread
        found: np.ndarray = np.empty(x.shape, dtype)
        half, step = 1 << shift - 1, max(1, _VALUES_AT_ONCE // shift.size)
        for at in range(0, len(x), step):
            fixed = as_fixed(x[at : at + step], bits)
            scaled = (np.minimum(np.maximum(fixed, low), high) - centre) * factor + half >> shift
            found[at : at + step] = scaled * ((fixed >= least) & (fixed <= most))
        return found
