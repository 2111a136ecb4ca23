"""Augmentation of sound and of series. Both are [n, time, channels], and a band is a channel."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.examples.rows import Spool
from boldsam.inputs.images.standardization import chunks
from boldsam.inputs.sound.log_mel import LogMel

_SHIFT, _STRETCH = 0.12, 0.2  # Of the window, and of the logarithm of the speed.
_FINE = 4  # A series is upsampled by this much before it is moved.
_PITCH = 0.045  # Of the bands.
_NOISE_DECADES = (-7, -2.2)  # Of the power, beside the loudest band's.
_MASK = 0.05, 0.08  # Half of the most that is hidden, of the time and of the bands.
# How often the top bands are removed, as in a recording at a lower rate, and from which share on.
_DULL_CHANCE, _LOWEST_EDGE = 0.2, 0.65
_GAIN, _CROSSTALK, _OFFSET, _JITTER = 0.15, 0.1, 0.1, 0.03  # Deviations, for a series.


class _Draws:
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


def _places(x: Tensor, axis: int) -> Tensor:
    places = torch.arange(x.shape[axis], dtype=x.dtype, device=x.device)
    return places[:, None] if axis == 1 else places


def _warped(
    x: Tensor, axis: int, draws: _Draws, shift: float, stretch: float, is_wave: bool = False
) -> Tensor:
    """Move and stretch `x` along one axis. Its first and last values go on beyond its ends.

    A wave is upsampled first. Straight lines between its own samples would damp its fast
    vibrations, so that every example in training would be weaker than it is in use.
    """
    if not (shift or stretch):
        return x
    last = x.shape[axis] - 1
    places = (_places(x, axis) - last / 2) * draws.uniform(-stretch, stretch).exp()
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


def _in_time(x: Tensor, names: Collection[str], draws: _Draws, is_wave: bool = False) -> Tensor:
    shift, stretch = _SHIFT * ("shift" in names), _STRETCH * ("stretch" in names)
    return _warped(x, 1, draws, shift, stretch, is_wave)


def augmented_series(x: Tensor, names: Collection[str], generator: torch.Generator) -> Tensor:
    """Apply the named augmentations to a batch of series, [n, time, channels].

    `gain` also leaks one channel into another, as a sensor that sits askew does.
    """
    draws, (length, channels) = _Draws(x, generator), x.shape[1:]
    x = _in_time(x, names, draws, is_wave=True)
    if "gain" in names:
        x = x * draws.normal(_GAIN, 1, channels).exp()
        x = x + x @ draws.normal(_CROSSTALK * min(1, (6 / channels) ** 0.5), channels, channels)
    if "noise" in names:
        x = x + draws.normal(_OFFSET, 1, channels) + draws.normal(_JITTER, length, channels)
    return x


def _augmented_powers(x: Tensor, names: Collection[str], draws: _Draws) -> Tensor:
    x, bands = _in_time(x, names, draws), _places(x, 2) / (x.shape[2] - 1)
    if "stretch" in names:
        x = _warped(x, 2, draws, _PITCH, _PITCH)
    if "gain" in names:  # By band, since the front end takes out the gain of a whole clip.
        ripples = [draws.uniform(-1, 1) * (math.pi * turns * bands).cos() for turns in (1, 2, 3)]
        x = x * (torch.stack(ripples).sum(0) / 2).exp()
    if "noise" in names:
        colour = draws.uniform(-1.5, 1.5) * (math.pi * bands).cos()
        level = x.amax((1, 2), keepdim=True) * 10 ** draws.uniform(*_NOISE_DECADES)
        x = x + level * (colour + draws.normal(0.5, *x.shape[1:])).exp()
    if "masks" in names:
        x = x * (bands <= draws.uniform(_LOWEST_EDGE, _LOWEST_EDGE + 0.35 / _DULL_CHANCE))
    return x


def sound_batches(
    clips: Any, front_end: LogMel, names: Collection[str]
) -> Callable[[np.ndarray, torch.Generator], Tensor]:
    """Return a function from row numbers to augmented spectrograms of those clips.

    The spectra take most of the time, so they are computed once.
    """
    spool = Spool(np.float32, front_end.shape[1:])
    for chunk in chunks(clips):
        spool.extend(front_end.powers(chunk))
    powers = spool.finish()

    def batch(rows: np.ndarray, generator: torch.Generator) -> Tensor:
        draws = _Draws(x := torch.from_numpy(powers[rows]), generator)
        x = torch.from_numpy(front_end.levels(_augmented_powers(x, names, draws).numpy())[:, 0])
        for axis, share in enumerate(_MASK if "masks" in names else (), 1):
            distances = (_places(x, axis) / x.shape[axis] - draws.uniform(0, 1)).abs()
            x = x.masked_fill(distances < draws.uniform(0, share), 0)
        return x[:, None]

    return batch
