"""The log-mel spectrogram of a whole clip, computed in whole numbers.

whole_mel.c does the same to the bit. The packed format's page has the formulas.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boldsam._core import c_text
from boldsam.inputs.fourier import (
    LN_2,
    LOG_BITS,
    WIDE_BITS,
    Transform,
    bit_lengths,
    float_codes,
    from_float_codes,
    logarithms,
)

DEPTH = 100_000  # The quietest power that counts is the clip's loudest over this: 50 dB below it.
# The loudest band is taken to be at least this, so that near silence is not blown up.
LEAST_PEAK = 1e-6

_SHARE_BITS, _DROPPED, _SAMPLE_BITS, _FACTOR_BITS = 14, 4, 16, 15
_MOST_FRAMES = 1 << 16  # Their levels add up within 32 bits.
_COARSEST, _FINEST, _MOST_OFFSET = -7, -40, 15_000
_CLIPS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class WholeMel:
    """Does as a `LogMel` with these fields and filters does, and gives int16."""

    frame: int
    step: int
    frames: int
    filters: np.ndarray
    kept: float
    mean: float
    std: float

    @cached_property
    def _line(self) -> tuple[int, int, int]:
        """The exponent, and the factor and offset that turn a level into such units."""
        fraction, exponent = math.frexp(LN_2 / (self.std * (1 << LOG_BITS)))
        offset = round(math.ldexp(self.mean / self.std, -exponent))
        return exponent, round(math.ldexp(fraction, _FACTOR_BITS)), offset

    @property
    def exponent(self) -> int | None:
        exponent, _, offset = self._line
        fits = abs(offset) <= _MOST_OFFSET and self.frames <= _MOST_FRAMES
        return exponent if fits and _FINEST <= exponent <= _COARSEST else None

    @cached_property
    def _transform(self) -> Transform:
        return Transform(self.frame)

    @cached_property
    def _taper(self) -> np.ndarray:
        """The periodic Hann window. It comes from the turns, so C needs no table for it."""
        cosines = self._transform.turns[:, 0]
        return (1 << WIDE_BITS - 1) - (np.concatenate([cosines, -cosines]) >> 1)

    @cached_property
    def _bands(self) -> list[tuple[int, np.ndarray]]:
        """Each band's first frequency, and the weights from there on."""
        shares = np.rint(self.filters.astype(float) * 2**_SHARE_BITS).astype(np.int64)
        return [(int((own > 0).argmax()), own[own > 0]) for own in shares]

    @property
    def _least_peak(self) -> int:
        amplitude = self._transform.sample_bits - 1  # Of a sample at full scale.
        return round(math.ldexp(LEAST_PEAK, 2 * amplitude - 4 - _DROPPED + _SHARE_BITS))

    @property
    def _kept(self) -> int:
        return round(self.kept * 2**_FACTOR_BITS)

    def _powers(self, frames: np.ndarray) -> np.ndarray:
        """Turn int16 [n, frame] into each band's power plus 1, cut to its top eleven bits."""
        own = self._transform
        highest = frames.max(axis=1).astype(np.int32)
        middles = highest + frames.min(axis=1) >> 1  # An offset reaches no band, and takes bits.
        lengths = bit_lengths(highest - middles)
        powers = own.powers(frames - middles[:, None], self._taper, own.shifts(lengths))
        powers >>= _DROPPED
        sums = np.array([powers[:, at : at + len(shares)] @ shares for at, shares in self._bands])
        return from_float_codes(float_codes((sums >> 2 * (_SAMPLE_BITS - lengths)) + 1)).T

    def _levels(self, powers: np.ndarray) -> np.ndarray:
        """Turn [n, frames, bands] into the model's input."""
        peaks = powers.max(axis=(1, 2), keepdims=True, initial=self._least_peak)
        levels = logarithms(powers + peaks // DEPTH)
        means = levels.sum(axis=1, keepdims=True) // self.frames
        overall = means.sum(axis=2, keepdims=True) // len(self.filters)
        levels -= means - (self._kept * (means - overall) >> _FACTOR_BITS)
        _, factor, offset = self._line
        return (levels * factor + (1 << _FACTOR_BITS - 1) >> _FACTOR_BITS) - offset

    def __call__(self, clips: Any) -> np.ndarray:
        found = np.empty((len(clips), 1, self.frames, len(self.filters)), np.int16)
        some = self._transform.frames_at_once
        for at in range(0, len(clips), _CLIPS_AT_ONCE):
            part = np.asarray(clips[at : at + _CLIPS_AT_ONCE])
            frames = sliding_window_view(part, self.frame, 1)[:, :: self.step]
            frames = frames.reshape(-1, self.frame)
            powers = [self._powers(frames[k : k + some]) for k in range(0, len(frames), some)]
            levels = self._levels(np.concatenate(powers).reshape(len(part), self.frames, -1))
            found[at : at + len(part), 0] = levels
        return found

    def write_c(self, stage: Any) -> None:
        bands, shares = len(self.filters), np.concatenate([own for _, own in self._bands])
        spans = np.array([(first, len(own)) for first, own in self._bands], np.uint8)
        fields = [self._transform.in_c(stage, self.frames)]
        fields += map(str, (self.step, self.frames, bands, self._least_peak, DEPTH, self._kept))
        fields += map(str, self._line[1:])
        fields += [stage.array("sound", array) for array in (spans, shares.astype(np.uint16))]
        stage.kernels.append(c_text.source(__package__, "whole_mel.c"))
        stage.room("levels", "int16_t", 2 * self.frames * bands)
        own = stage.record("bs_whole_mel", "front_end", fields)
        stage.first_row.append(f"bs_whole_log_mel({own}, input, z, levels);")
        stage.value = f"levels[x * {bands} + c]"
        stage.spend(self.frames * self.frame, words=17)
        stage.spend(self.frames * len(shares), words=6, long_product=1)
        stage.spend(self.frames * bands, words=240)
