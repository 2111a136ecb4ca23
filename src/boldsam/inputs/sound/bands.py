"""The loudness of a frame of sound in each band of pitch, computed in whole numbers.

causal_mel.c does the same to the bit. The packed format's page has the formulas.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
    def turns(self) -> np.ndarray:
        """The cosine and the sine of −2πk/frame, for each k below half a frame."""
        angles = -2 * np.pi * np.arange(self.frame // 2) / self.frame
        turns = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return np.rint(turns * 2**_TURN_BITS).astype(np.int32)

    @cached_property
    def order(self) -> np.ndarray:
        """Each number below half a frame, with its bits reversed."""
        bits = self.frame.bit_length() - 2
        return np.array([int(f"{k:0{bits}b}"[::-1], 2) for k in range(self.frame // 2)])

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
            x, shifts = self._scaled(frames[at : at + _FRAMES_AT_ONCE])
            powers = self.shares @ self._powers(*self._transformed(x))  # Exact in float64.
            fractions, exponents = np.frexp(powers + 1)
            rest = (2 * OCTAVE * fractions).astype(np.int32) - OCTAVE
            rest += rest * (OCTAVE - rest) * 89 >> 16
            found[at : at + len(shifts)] = (OCTAVE * (exponents - 1 + 2 * shifts) + rest).T
        return found

    def _scaled(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Emphasise and taper frames, and shift each so that its sizes add up to under 2¹⁷.

        No sum in the transform can then overflow. Returns [frame, n], and the shifts.
        """
        samples = frames.astype(np.int32)
        x = 8 * samples
        x[:, 1:] -= 7 * samples[:, :-1]
        x *= self.taper
        total = (np.abs(x) >> 9).sum(axis=1) + 512
        shifts = np.frexp(total + (total >> 4))[1].astype(np.int32) - 8
        x += (1 << shifts - 1)[:, None]
        x >>= shifts[:, None]
        return x.T, shifts

    def _transformed(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Fourier transform of the even samples plus i times the odd ones."""
        half, span = self.frame // 2, 1
        real, imaginary = (np.ascontiguousarray(x[2 * self.order + odd]) for odd in (0, 1))
        while span < half:
            (a, b), (c, d) = (
                part.reshape(-1, 2, span, x.shape[1]).swapaxes(0, 1) for part in (real, imaginary)
            )
            along, across = _turned(b, d, self.turns[:: half // span])
            np.subtract(a, along, b)
            np.subtract(c, across, d)
            a += along
            c += across
            span *= 2
        return real, imaginary

    def _powers(self, real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        """Return a sixteenth of the real signal's power at each frequency below half the rate."""
        quarter = self.frame // 4
        low, high = np.s_[1 : quarter + 1], np.s_[: quarter - 1 : -1]
        a, b, c, d = real[low], real[high], imaginary[low], imaginary[high]
        along, across = _turned(c + d >> 1, b - a >> 1, self.turns[low])
        even, odd, powers = a + b >> 1, c - d >> 1, np.zeros(real.shape)
        powers[low] = np.square(even + along >> 2) + np.square(odd + across >> 2)
        powers[high] = np.square(even - along >> 2) + np.square(odd - across >> 2)
        return powers


def _turned(real: np.ndarray, imaginary: np.ndarray, turns: np.ndarray) -> list[np.ndarray]:
    cosines, sines = turns.T[:, :, None]
    parts = [real * cosines, real * sines]
    parts[0] -= imaginary * sines
    parts[1] += imaginary * cosines
    return [np.right_shift(part, _TURN_BITS, part) for part in parts]
