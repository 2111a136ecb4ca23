"""Augmenting clips of sound, by changing their spectra of [n, time, bands]."""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.examples.rows import Spool, chunks
from boldsam.inputs.sound.clips import Clips
from boldsam.inputs.warping import BatchDraws, in_time, positions, warped

_PITCH = 0.045  # Of the bands.
_NOISE_DECADES = (-7, -2.2)  # Of the power, beside the loudest band's.
_MASK = 0.05, 0.08  # Half of the most that is hidden, of the time and of the bands.
# How often the top bands are removed, as in a recording at a lower rate, and from which share on.
_DULL_CHANCE, _LOWEST_EDGE = 0.2, 0.65


def _augmented_powers(x: Tensor, names: Collection[str], draws: BatchDraws) -> Tensor:
    x, bands = in_time(x, names, draws), positions(x, 2) / (x.shape[2] - 1)
    if "stretch" in names:
        x = warped(x, 2, draws, _PITCH, _PITCH)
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
    clips: Any, front_end: Clips, names: Collection[str]
) -> Callable[[np.ndarray, torch.Generator], Tensor]:
    """Return a function from row numbers to augmented spectrograms of those clips.

    The spectra take most of the time, so they are computed once.
    """

    @cache
    def powers() -> np.ndarray:
        spool = Spool(np.float32, front_end.shape[1:])
        for chunk in chunks(clips):
            spool.extend(front_end.powers(chunk))
        return spool.finish()

    def batch(rows: np.ndarray, generator: torch.Generator) -> Tensor:
        draws = BatchDraws(x := torch.from_numpy(powers()[rows]), generator)
        x = torch.from_numpy(front_end.levels(_augmented_powers(x, names, draws).numpy())[:, 0])
        for axis, share in enumerate(_MASK if "masks" in names else (), 1):
            distances = (positions(x, axis) / x.shape[axis] - draws.uniform(0, 1)).abs()
            x = x.masked_fill(distances < draws.uniform(0, share), 0)
        return x[:, None]

    return batch
