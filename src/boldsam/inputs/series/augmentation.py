"""Augmenting windows of a series, and describing them to the check for harm."""

from collections.abc import Collection

import torch
from torch import Tensor

from boldsam.inputs.warping import BatchDraws, averaged, in_time

_GAIN, _CROSSTALK, _OFFSET, _JITTER = 0.15, 0.1, 0.1, 0.03  # Standard deviations.


def augmented_series(
    x: Tensor, names: Collection[str], generator: torch.Generator, upsamples: bool = True
) -> Tensor:
    """Apply the named augmentations to a batch of series, [n, time, channels].

    `gain` also leaks one channel into another, as a sensor that sits askew does.
    """
    draws, (length, channels) = BatchDraws(x, generator), x.shape[1:]
    x = in_time(x, names, draws, is_wave=upsamples)
    if "gain" in names:
        x = x * draws.normal(_GAIN, 1, channels).exp()
        x = x + x @ draws.normal(_CROSSTALK * min(1, (6 / channels) ** 0.5), channels, channels)
    if "noise" in names:
        x = x + draws.normal(_OFFSET, 1, channels) + draws.normal(_JITTER, length, channels)
    return x


def series_outline(x: Tensor) -> Tensor:
    """Describe each channel of [n, time, channels] by its level, spectrum and course in time."""
    x = x.transpose(1, 2)
    centred = x - x.mean(2, keepdim=True)
    spectrum = torch.fft.rfft(centred * torch.hann_window(x.shape[2]), 4 * x.shape[2]).abs()
    levels = x.mean(2), centred.norm(dim=2), x.amax(2), x.amin(2), x.argmax(2), spectrum.argmax(2)
    profiles = averaged(spectrum, 32), averaged(x, 12), averaged(centred.abs(), 12)
    return torch.cat([torch.stack(levels, 2), *profiles], 2).flatten(1)
