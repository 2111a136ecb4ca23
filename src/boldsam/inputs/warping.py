"""Random shifts and stretches of batches of [n, time, channels], for sound and for series."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

_SHIFT, _STRETCH = 0.12, 0.2  # Of the window, and of the logarithm of the speed.
_FINE = 4  # A series is upsampled by this much before it is moved.


class BatchDraws:
    """Draws random numbers for a batch, separately for each example."""

    def __init__(self, like: Tensor, generator: torch.Generator) -> None:
        self._like, self._generator = like, generator

    def _sent(self, values: Tensor) -> Tensor:
        return values.to(self._like, non_blocking=True)

    def uniform(self, low: float, high: float) -> Tensor:
        unit = torch.rand(len(self._like), 1, 1, generator=self._generator)
        return self._sent(low + (high - low) * unit)

    def normal(self, deviation: float, *shape: int) -> Tensor:
        unit = torch.randn(len(self._like), *shape, generator=self._generator)
        return self._sent(deviation * unit)


def positions(x: Tensor, axis: int) -> Tensor:
    places = torch.arange(x.shape[axis], dtype=x.dtype, device=x.device)
    return places[:, None] if axis == 1 else places


def warped(
    x: Tensor, axis: int, draws: BatchDraws, shift: float, stretch: float, is_wave: bool = False
) -> Tensor:
    """Move and stretch `x` along one axis. Its first and last values go on beyond its ends.

    A wave is upsampled first. Straight lines between its own samples would damp its fast
    vibrations, so that every example in training would be weaker than it is in use.
    """
    if not (shift or stretch):
        return x
    last = x.shape[axis] - 1
    places = (positions(x, axis) - last / 2) * draws.uniform(-stretch, stretch).exp()
    places = (places + last * (0.5 + draws.uniform(-shift, shift))).clamp(0, last)
    source, fine = (_upsampled(x), _FINE) if is_wave else (x, 1)
    below = (places := places * fine).long()
    ends = below, (below + 1).clamp(max=last * fine)
    low, high = (source.gather(axis, at.expand_as(x)) for at in ends)
    return low.lerp(high, places - below)


def _upsampled(x: Tensor) -> Tensor:
    """Interpolate in time by the Fourier series of `x` and its mirror image, which has no jump."""
    spectrum = torch.fft.rfft(torch.cat([x, x.flip(1)], 1).float(), dim=1, norm="forward")
    return torch.fft.irfft(spectrum, 2 * _FINE * x.shape[1], dim=1, norm="forward").to(x.dtype)


def in_time(x: Tensor, names: Collection[str], draws: BatchDraws, is_wave: bool = False) -> Tensor:
    shift, stretch = _SHIFT * ("shift" in names), _STRETCH * ("stretch" in names)
    return warped(x, 1, draws, shift, stretch, is_wave)


def averaged(x: Tensor, most: int) -> Tensor:
    """Shorten the last axis to at most `most` values, by averaging neighbours."""
    return F.adaptive_avg_pool1d(x, min(most, x.shape[-1]))
