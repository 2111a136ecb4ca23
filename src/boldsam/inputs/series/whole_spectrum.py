"""Each channel's level and spectrum over a window of a series, computed in whole numbers.

whole_spectrum.c does the same to the bit. The packed format's page has the formulas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.inputs.arrays.fixed import (
    FARTHEST,
    SATURATED,
    FixedScales,
    exponent_for,
    inner_reach,
)
from boldsam.inputs.bands import hann, padded_size
from boldsam.inputs.fourier import LN_2, LOG_BITS, WIDE_BITS, Transform, bit_lengths, logarithms

_LONGEST_WINDOW = 1 << 16  # The powers of its frames add up within 63 bits.
_LOUDEST = 31  # The outputs leave room for this.
_READING_BITS, _FLOOR_BITS, _FACTOR_BITS = 28, 15, 15
_HALF_LN_2 = round(LN_2 * 2 ** (_FACTOR_BITS - 1))
_MOST_SHORT = (1 << 15) - 1


@dataclass(frozen=True, eq=False)
class WholeSpectrum:
    """Does as a `Spectrum` does, and gives int16 in units of 2^`exponent`."""

    scales: FixedScales
    exponent: int
    frame: int
    starts: np.ndarray
    edges: list[int]
    floors: list[float]

    @classmethod
    def of(
        cls,
        moments: np.ndarray,
        limits: list[list[int]] | None,
        frame: int,
        starts: np.ndarray,
        edges: list[int],
        floors: list[float],
    ) -> Self | None:
        if limits is None or starts[-1] + frame > _LONGEST_WINDOW:
            return None
        reach = inner_reach(limits, FARTHEST)
        fine = exponent_for(reach, _READING_BITS)
        exponent = exponent_for(min(max(reach, _LOUDEST), SATURATED))
        scales = FixedScales.of(moments, limits, reach, fine)
        return cls(scales, exponent, frame, starts, edges, floors) if scales else None

    @cached_property
    def _transform(self) -> Transform:
        return Transform(padded_size(self.frame))

    @cached_property
    def _taper(self) -> np.ndarray:
        return np.rint(hann(self.frame) * 2**WIDE_BITS).astype(np.int32)

    @cached_property
    def _floors(self) -> np.ndarray:
        """Each channel's floor among the summed powers, as a whole number and a power of two."""
        squares = 3 * (self.frame + 1) / 8  # Those of the taper.
        fractions, powers = np.frexp(np.array(self.floors, float) * (len(self.starts) * squares))
        powers += 2 * (self._transform.sample_bits - self.scales.exponent) - 4 - _FLOOR_BITS
        return np.array([np.ldexp(fractions, _FLOOR_BITS), powers]).astype(np.int64)

    @property
    def _shifts(self) -> tuple[int, int]:
        """Those that bring a level, and a loudness, to the unit of the output."""
        return self.exponent - self.scales.exponent, self.exponent + _FACTOR_BITS + LOG_BITS

    def _summed(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Turn centred [n, time] into each band's power, summed over the frames."""
        own, count = self._transform, len(self.starts)
        frames = x[:, self.starts[:, None] + np.arange(self.frame)].reshape(-1, self.frame)
        powers = own.powers(frames, self._taper, own.shifts(lengths).repeat(count))
        sums = np.add.reduceat(powers[:, : self.edges[-1]], self.edges[:-1], 1)
        return sums.reshape(len(x), count, -1).sum(axis=1)

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        """Turn [n, channels, time] into [n, channels × (1 + bands)]."""
        x = self.scales(windows, 1, np.int32).reshape(-1, windows.shape[2])
        levels = x.sum(axis=1, keepdims=True, dtype=np.int64) // x.shape[1]
        x -= levels.astype(np.int32)
        lengths = bit_lengths(np.maximum(x.max(axis=1), -x.min(axis=1)))
        powers = np.empty((len(x), len(self.edges) - 1), np.int64)
        some = max(1, self._transform.frames_at_once // len(self.starts))
        for at in range(0, len(x), some):
            powers[at : at + some] = self._summed(x[at : at + some], lengths[at : at + some])
        floors, places = np.tile(self._floors, len(windows))[:, :, None]
        places = places - 2 * lengths[:, None]
        down, up = places.clip(0, 63), (-places).clip(0)
        total = np.maximum((powers >> down) + (floors >> up.clip(max=_FLOOR_BITS)), 1)
        octaves = (logarithms(total) - logarithms(floors) + (up << LOG_BITS)).clip(0, 0xFFFF)
        found = np.hstack(list(map(_rounded, [levels, octaves * _HALF_LN_2], self._shifts)))
        found = found.clip(-_MOST_SHORT, _MOST_SHORT).astype(np.int16)
        return found.reshape(len(windows), len(self.floors) * len(self.edges))

    def write_c(self, stage: Any, time_axis: int) -> None:
        channels, bands, frames = len(self.floors), len(self.edges) - 1, len(self.starts)
        window = int(self.starts[-1]) + self.frame
        first, stride = ("c", channels) if time_axis == 1 else (f"c * {window}", 1)
        scales = self.scales.in_c(stage, channels * (window + frames * self.frame))
        fields = [self._transform.in_c(stage, channels * frames)]
        fields += map(str, (window, stride, self.frame, frames, bands, *self._shifts))
        tables = self._taper[: (self.frame + 1) // 2], np.array(self.edges, np.uint16)
        fields += [stage.array("bands", table) for table in tables]
        floors = stage.array("floors", self._floors.T.astype(np.int16))
        stage.sums(c_text.source(__package__, "whole_spectrum.c"))
        stage.room("powers", "uint64_t", 8 * bands)
        own = stage.record("bs_whole_spectrum", "spectrum", fields)
        given = f"input, {first}, BS_ARE_FLOATS, {scales} + 7 * c, {floors} + 2 * c"
        stage.call = (
            f"for (c = 0; c < {channels}; c++)\n"
            f"    bs_spectrum({own}, {given}, z, powers, sums + c * {bands + 1});"
        )
        stage.spend(channels * window, words=9)
        stage.spend(channels * frames * self.frame, words=20)
        stage.spend(channels * frames * (self.edges[-1] - self.edges[0]), words=8)
        stage.spend(channels * bands, words=210 + 15 * frames)


def _rounded(x: np.ndarray, shift: int) -> np.ndarray:
    return x + (1 << shift - 1) >> shift
