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
_SAMPLES_AT_ONCE = 1 << 18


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

    def shifts(self, lengths: np.ndarray) -> np.ndarray:
        """Return the shifts that bring samples of so many bits, once tapered, to `sample_bits`."""
        return lengths + WIDE_BITS - self.sample_bits

    def powers(self, frames: np.ndarray, taper: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Turn [n, frame] into a sixteenth of the power at each frequency up to half the size.

        Each frame is first tapered, rounded after its shift, and padded with zeros.
        """
        from boldsam.inputs._fourier_kernel import powers_of  # LLVM takes a while to load.

        places = (2 * self.order[:, None] + [0, 1]).ravel()
        return powers_of(self.size, self.turn_bits, frames, taper, shifts, self.turns, places)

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
