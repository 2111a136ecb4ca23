"""The loudness of a frame of sound in each band of pitch, computed in whole numbers.

causal_mel.c does the same to the bit. The packed format's page has the formulas.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boldsam.inputs.fourier import Transform

OCTAVE = 256  # A level rises by this much when the power doubles.
BANDS = {8000: 24, 16000: 32}  # By the rate.
RATES = tuple(BANDS)

_LOWEST, _HIGHEST_SHARE = 60, 0.475  # In hertz, and of the rate: resampling dulls what is above.
_TAPER_BITS, _TURN_BITS, _MOST_SHARE = 12, 14, 255
_FRAMES_AT_ONCE = 256  # Their spectra stay in the cache.


def mel_filters(rate: int, frame: int, bands: int) -> np.ndarray:
    """Return the mel filters as [bands, frequencies]: triangles, evenly spaced in mels."""
    ends = np.log1p(np.array([_LOWEST, _HIGHEST_SHARE * rate]) / 700)
    edges = 700 * np.expm1(np.linspace(ends[0], ends[1], bands + 2))[:, None]
    hertz, widths = np.fft.rfftfreq(frame, 1 / rate), np.diff(edges, axis=0)
    rising, falling = (hertz - edges[:-2]) / widths[:-1], (edges[2:] - hertz) / widths[1:]
    return np.minimum(rising, falling).clip(0).astype(np.float32)


@dataclass(frozen=True)
class Bands:
    """Turns frames of `frame` samples into the levels of `count` mel bands."""

    rate: int
    frame: int
    count: int

    @cached_property
    def taper(self) -> np.ndarray:
        return np.rint(np.hanning(self.frame + 1)[:-1] * 2**_TAPER_BITS).astype(np.int32)

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.frame, _TURN_BITS)

    @property
    def turns(self) -> np.ndarray:
        return self.transform.turns

    @property
    def order(self) -> np.ndarray:
        return self.transform.order

    @cached_property
    def shares(self) -> np.ndarray:
        """The weight of each frequency in each band, as [bands, half a frame]."""
        filters = mel_filters(self.rate, self.frame, self.count)[:, :-1]
        return np.rint(filters.astype(float) * _MOST_SHARE)

    @cached_property
    def emphasis(self) -> np.ndarray:
        """By how much the pre-emphasis multiplies the power in each band, at most 1."""
        gains = np.abs(8 - 7 * np.exp(-2j * np.pi * np.arange(self.frame // 2) / self.frame)) ** 2
        return (self.shares @ gains / self.shares.sum(axis=1) / 15**2).astype(np.float32)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Turn int16 [n, frame] into int32 [n, bands]: `OCTAVE` times each power's logarithm."""
        found = np.empty((len(frames), self.count), np.int32)
        for at in range(0, len(frames), _FRAMES_AT_ONCE):
            x, shifts = self._emphasised(frames[at : at + _FRAMES_AT_ONCE])
            spectra = self.transform.powers(x, self.taper, shifts)[:, :-1].astype(float)
            powers = self.shares @ spectra.T  # Exact in float64.
            fractions, exponents = np.frexp(powers + 1)
            rest = (2 * OCTAVE * fractions).astype(np.int32) - OCTAVE
            rest += rest * (OCTAVE - rest) * 89 >> 16
            found[at : at + len(shifts)] = (OCTAVE * (exponents - 1 + 2 * shifts) + rest).T
        return found

    def _emphasised(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the emphasised frames, and shifts after which their tapered sizes sum below 2¹⁷.

        No sum in the transform can then overflow 32 bits.
        """
        samples = frames.astype(np.int32)
        x = 8 * samples
        x[:, 1:] -= 7 * samples[:, :-1]
        total = (np.abs(x * self.taper) >> 9).sum(axis=1) + 512
        return x, np.frexp(total + (total >> 4))[1].astype(np.int32) - 8
