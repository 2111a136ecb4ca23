"""Measuring the power in bands of a frame's spectrum, in NumPy and in C."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from boldsam._core import c_text


def padded_size(frame: int) -> int:
    """Return the size of a frame's Fourier transform: a power of two, and at least 4."""
    return max(4, 1 << (frame - 1).bit_length())


def band_edges(frame: int, bands: int, first: int = 0) -> list[int]:
    """Return the first frequency of up to so many bands, and then the end of the last.

    Frequencies count cycles in `padded_size`. Bands widen as they rise, as a machine's harmonics
    move further when its speed wavers.
    """
    end, offset = padded_size(frame) // 2 + 1, max(4, bands // 2)
    edges = np.geomspace(first + offset, end + offset, bands + 1) - offset
    return np.unique(edges.round().astype(int)).tolist()


def are_edges(edges: Any, frame: int) -> bool:
    return (
        isinstance(edges, list)
        and len(edges) > 1
        and all(type(edge) is int for edge in edges)
        and edges == sorted(set(edges))
        and 0 <= edges[0] < edges[-1] <= padded_size(frame) // 2 + 1
    )


def band_names(edges: Sequence[int], frame: int, rate: float, unit: str = "Hz") -> list[str]:
    """Name each band by its frequencies, for `rate` samples in a unit of time."""
    size = padded_size(frame)
    ends = (np.array(edges) - 0.5).clip(0, size / 2) * rate / size
    spelt = [f"{float(f'{end:.3g}'):g}" for end in ends]
    return [f"{low}-{high} {unit}" for low, high in pairwise(spelt)]


def hann(frame: int) -> np.ndarray:
    """Return a Hann window with no zeros."""
    return np.hanning(frame + 2)[1:-1]


def _taper(frame: int) -> np.ndarray:
    """Return the window, scaled so that white noise keeps its power."""
    window = hann(frame)
    return (window / np.linalg.norm(window)).astype(np.float32)


def band_powers(frames: np.ndarray, edges: Sequence[int]) -> np.ndarray:
    """Turn float32 [..., frame] into the sum of the power in each band, as [..., bands]."""
    spectra = np.fft.rfft(frames * _taper(frames.shape[-1]), padded_size(frames.shape[-1]))
    powers = (spectra.real**2 + spectra.imag**2)[..., : edges[-1]]
    return np.add.reduceat(powers, edges[:-1], -1)


def c_bands(stage: Any, frame: int, edges: Sequence[int], calls: int) -> str:
    """Give a C stage `bs_add_bands` and its scratch `frame`, and return its tables' address."""
    size = padded_size(frame)
    cosines = np.cos(2 * np.pi * np.arange(size // 4 + 1) / size).astype(np.float32)
    tables = _taper(frame)[: (frame + 1) // 2], cosines, np.array(edges, np.uint16)
    fields = [str(frame), str(size), str(len(edges) - 1)]
    fields += [stage.array("bands", table) for table in tables]
    stage.kernels.append(c_text.source(__package__, "bands.c"))
    halvings = size.bit_length() - 1
    stage.spend(calls * size, plain=30, multiply=1)
    stage.spend(calls * halvings * size / 2, plain=15, add=6, multiply=4)
    stage.spend(calls * (edges[-1] - edges[0]), plain=10 + 7 * halvings, add=2, multiply=2)
    stage.room("frame", "float", 8 * size)
    return str(stage.record("bs_bands", "bands", fields))
