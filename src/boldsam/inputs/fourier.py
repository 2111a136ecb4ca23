"""The power spectrum of real frames and its logarithm, computed in whole numbers.

fourier.c does the same to the bit. A frame's spectrum comes from a complex transform of half its
size, and every shift rounds down.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boldsam._core import c_text

WIDE_BITS = 30  # After the point, in the turns and tapers of a transform as fine as float32's.
LOG_BITS = 10  # After the point, in a logarithm to the base 2.
LN_2 = 0.6931471805599453

_SUM_BITS = 29
_SAMPLES_AT_ONCE = 1 << 16  # Their spectra stay in the cache.


def bit_lengths(x: np.ndarray) -> np.ndarray:
    """Return the bits that each of some whole numbers from 0 to 2⁶³ − 1 needs."""
    return np.frexp(x & ~(x >> 1))[1].astype(np.int64)  # Without its second bit, none rounds up.


def float_codes(x: np.ndarray) -> np.ndarray:
    """Return 1,024 times the place of each positive number's top bit, plus its next ten bits."""
    places = bit_lengths(x) - 1
    return (places - 1 << LOG_BITS) + (x << 62 - places >> 62 - LOG_BITS)


def from_float_codes(codes: np.ndarray) -> np.ndarray:
    """Return the numbers that have these `float_codes`, and no further bits."""
    top = (codes & (1 << LOG_BITS) - 1) + (1 << LOG_BITS)
    return top << 62 - LOG_BITS >> 62 - (codes >> LOG_BITS)


def logarithms(x: np.ndarray) -> np.ndarray:
    """Return 1,024·log₂ of positive whole numbers, to within 3."""
    rest = (codes := float_codes(x)) & (1 << LOG_BITS) - 1
    return codes + 1 + (rest * (1024 - rest) * (1732 - (rest * 650 >> 10)) >> 22)


@dataclass(frozen=True)
class Transform:
    """The Fourier transform of `size` real samples, with turns of `turn_bits` after the point."""

    size: int
    turn_bits: int = WIDE_BITS

    @cached_property
    def turns(self) -> np.ndarray:
        """The cosine and the sine of −2πk/size, for each k below half the size."""
        angles = -2 * np.pi * np.arange(self.size // 2) / self.size
        turns = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return np.rint(turns * 2**self.turn_bits).astype(np.int32)

    @cached_property
    def order(self) -> np.ndarray:
        """Each number below half the size, with its bits reversed."""
        bits = self.size.bit_length() - 2
        return np.array([int(f"{k:0{bits}b}"[::-1], 2) for k in range(self.size // 2)])

    @property
    def sample_bits(self) -> int:
        """The bits of a sample's size with which no sum of a wide transform overflows."""
        return _SUM_BITS + 1 - self.size.bit_length()

    @property
    def frames_at_once(self) -> int:
        return _SAMPLES_AT_ONCE // self.size

    def tapered(self, frames: np.ndarray, taper: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Taper [n, frame], whose sizes have `lengths` bits, and scale those to `sample_bits`.

        Returns int64 [size, n], padded with zeros.
        """
        shifts = lengths + WIDE_BITS - self.sample_bits
        x = np.zeros((self.size, len(frames)), np.int64)
        np.multiply(frames.T, taper[:, None].astype(np.int64), x[: len(taper)])
        x += 1 << shifts - 1
        x >>= shifts
        return x

    def powers(self, x: np.ndarray) -> np.ndarray:
        """Turn [size, n] into a sixteenth of the power at each frequency up to half the size.

        All numbers on the way have the type of `x`, which must hold the products with the turns.
        """
        (real, imaginary), half = self._halved(x), self.size // 2
        low, high = np.s_[1 : half // 2 + 1], np.s_[half - 1 : half // 2 - 1 : -1]
        a, b, c, d = real[low], real[high], imaginary[low], imaginary[high]
        along, across = self._turned(c + d >> 1, b - a >> 1, self.turns[low])
        even, odd, powers = a + b >> 1, c - d >> 1, np.empty((half + 1, x.shape[1]), x.dtype)
        powers[low] = np.square(even + along >> 2) + np.square(odd + across >> 2)
        powers[high] = np.square(even - along >> 2) + np.square(odd - across >> 2)
        powers[0] = np.square(real[0] + imaginary[0] >> 2)
        powers[half] = np.square(real[0] - imaginary[0] >> 2)
        return powers

    def _halved(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Fourier transform of the even samples plus i times the odd ones."""
        half, span = self.size // 2, 1
        real, imaginary = (np.ascontiguousarray(x[2 * self.order + odd]) for odd in (0, 1))
        while span < half:
            (a, b), (c, d) = (
                part.reshape(-1, 2, span, x.shape[1]).swapaxes(0, 1) for part in (real, imaginary)
            )
            if span > 2:
                along, across = self._turned(b, d, self.turns[:: half // span])
            else:  # The turns are 1, and −i.
                along, across = b.copy(), d.copy()
                along[:, 1:], across[:, 1:] = d[:, 1:], -b[:, 1:]
            np.subtract(a, along, b)
            np.subtract(c, across, d)
            a += along
            c += across
            span *= 2
        return real, imaginary

    def _turned(self, real: np.ndarray, other: np.ndarray, turns: np.ndarray) -> list[np.ndarray]:
        cosines, sines = turns.T[:, :, None].astype(real.dtype)
        parts = [real * cosines, real * sines]
        parts[0] -= other * sines
        parts[1] += other * cosines
        return [np.right_shift(part, self.turn_bits, part) for part in parts]

    def in_c(self, stage: Any, calls: float) -> str:
        """Give a C stage fourier.c and its scratch `z`, and return the address of its tables."""
        stage.kernels.append(c_text.source(__package__, "fourier.c"))
        stage.room("z", "int32_t", 4 * (self.size + 2))
        pairs = self.size // 4 * (self.size.bit_length() - 2)
        turned = max(0, pairs - 3 * self.size // 4 + 2) + self.size // 4
        stage.spend(calls * self.size, words=44, long_product=1)
        stage.spend(calls * pairs, words=18)
        stage.spend(calls * (2 * turned + self.size / 2), turn=1)
        cosines = stage.array("cosines", self.turns[: self.size // 4 + 1, 0])
        fields = [str(self.size), str(self.sample_bits), cosines]
        return str(stage.record("bs_fourier", "fourier", fields))
