"""Bringing clips of any rates and lengths to one window, without holding them in memory."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.sound.log_mel import LONGEST_WINDOW, RATES
from boldsam.inputs.sound.recordings import energy_so_far, in_window, opened, read_sound
from boldsam.sources.losses import Loss, Losses
from boldsam.sources.reading import Reading

_SAMPLE, _FAILURES_NAMED = 200, 50
_SHORTEST, _LONGEST_CHOSEN = 0.1, 5  # Seconds.
# The window holds this share of the energy of this share of the clips, with some room to spare.
_ENERGY, _CLIPS, _ROOM = 0.99, 0.95, 1.5


def _rate_and_length(files: Sequence[Path], seconds: float | None, mends: bool) -> tuple[int, int]:
    if seconds is not None and not _SHORTEST <= seconds <= LONGEST_WINDOW:
        raise InputError(
            f"for sound, window is in seconds, from {_SHORTEST} to {LONGEST_WINDOW}, not {seconds}"
        )
    rates, spans = [], []
    for path in files[:: -(-len(files) // _SAMPLE)]:
        with suppress(InputError), opened(path, mends) as file:
            energy = energy_so_far(read_sound(path, RATES[0], mends))
            ends = energy.searchsorted(energy[-1] * np.array([1 - _ENERGY, 1 + _ENERGY]) / 2)
            rates.append(file.samplerate)
            spans.append((ends[1] - ends[0]) / RATES[0])
    rate = max((rate for rate in RATES if rate <= median_low(rates or [0])), default=RATES[0])
    needed = math.ceil(_ROOM * np.quantile(spans or [1], _CLIPS) / _SHORTEST) * _SHORTEST
    return rate, round(rate * (seconds or min(max(needed, 3 * _SHORTEST), _LONGEST_CHOSEN)))


def stacked_clips(
    files: Sequence[Path], for_training: int, reading: Reading
) -> tuple[np.ndarray, np.ndarray, int]:
    """Read sound files, and return the clips, which files could be read, and the rate.

    The first `for_training` files choose the rate and the window.
    """
    mends, first = reading.rules.mends_recordings, files[:for_training] or files
    rate, length = reading.sound or _rate_and_length(first, reading.window, mends)
    spool, losses, failures = Spool(np.int16, (length,)), Losses("clips"), list[str]()
    is_read = np.ones(len(files), bool)
    for at, path in enumerate(counted(files, "Reading sounds", "clips")):
        try:
            clip = in_window(read_sound(path, rate, mends), length, lost := set[Loss]())
        except InputError as error:
            is_read[at] = False
            failures.append(str(error))
        else:
            spool.extend(clip[None])
            losses.add(path, lost)
    if not is_read.any():
        raise InputError(f"none of the {len(files):,} sounds can be used: {failures[0]}")
    for failure in failures[:_FAILURES_NAMED]:
        warnings.warn(f"{failure}. It is left out", stacklevel=2)
    if (more := len(failures) - _FAILURES_NAMED) > 0:
        warnings.warn(f"{more:,} more sounds cannot be used, and are left out", stacklevel=2)
    losses.warn((length,))
    return spool.finish(), is_read, rate
