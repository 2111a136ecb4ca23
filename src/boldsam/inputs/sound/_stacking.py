"""Bringing clips of any rates and lengths to one window, without holding them in memory."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.sound._window import SHORTEST_WINDOW, rate_and_spans, require_window
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.recordings import (
    energy_so_far,
    in_window,
    read_sound,
    with_own_background,
    with_silence,
)
from boldsam.inputs.sound.words import word_in
from boldsam.sources.losses import Loss, Losses
from boldsam.sources.reading import Reading

_FAILURES_NAMED = 50
_SAMPLE_A_FOLDER, _EDGE, _SILENT_SHARE = 20, 32, 0.4
_LONGEST_CHOSEN = 5  # Seconds.
# The window holds this share of the energy of this share of the clips, with some room to spare.
_ENERGY, _CLIPS, _ROOM = 0.99, 0.95, 1.5
# To listen for words, it holds this share of them when they are said a little slower, and more.
_WORDS, _SLOWER, _SPARE_SECONDS = 0.75, 1.2, 0.3


def _sound_in(samples: np.ndarray) -> np.ndarray:
    energy = energy_so_far(samples)
    return energy.searchsorted(energy[-1] * np.array([1 - _ENERGY, 1 + _ENERGY]) / 2)


def _rate_and_length(files: Sequence[Path], reading: Reading) -> tuple[int, int]:
    seconds, mends = reading.window, reading.rules.mends_recordings
    require_window(seconds)

    def span_of(path: Path, _: object) -> float:
        samples = read_sound(path, RATES[0], mends)
        ends = word_in(samples, RATES[0]) if reading.background else _sound_in(samples)
        return (ends[1] - ends[0]) / RATES[0]

    rate, spans = rate_and_spans(files, mends, span_of)
    needed = _ROOM * float(np.quantile(spans or [1], _CLIPS))
    if reading.background:
        needed = _SLOWER * np.quantile(spans or [1], _WORDS) + _SPARE_SECONDS
    needed = math.ceil(needed / SHORTEST_WINDOW) * SHORTEST_WINDOW
    return rate, round(rate * (seconds or min(max(needed, 3 * SHORTEST_WINDOW), _LONGEST_CHOSEN)))


def _are_trimmed(files: Sequence[Path], mends: bool) -> bool:
    """Say whether the clips of every folder are words with no sound round them."""
    for _, group in groupby(files, lambda path: path.parent):
        own, pads = list(group), []
        for path in own[:: -(-len(own) // _SAMPLE_A_FOLDER)]:
            with suppress(InputError):
                pads.append(with_own_background(read_sound(path, RATES[0], mends), _EDGE)[:_EDGE])
        if pads and not are_in_silence(np.array(pads)):
            return False
    return True


def are_in_silence(clips: np.ndarray) -> bool:
    """Say whether a good share of these clips start or end with constant samples."""
    is_silent = (np.ptp(clips[:, :_EDGE], axis=1) == 0) | (np.ptp(clips[:, -_EDGE:], axis=1) == 0)
    return bool(is_silent.mean() >= _SILENT_SHARE)


def _round_its_word(samples: np.ndarray, rate: int, length: int, lost: set[Loss]) -> np.ndarray:
    """Cut or pad a clip to `length`, with its word in the middle."""
    first, end = word_in(samples, rate)
    if end - first > length:
        return in_window(samples[first:end], length, lost)
    return with_own_background(samples, length)[(first + end + length) // 2 :][:length]


def stacked_clips(
    files: Sequence[Path], for_training: int, reading: Reading
) -> tuple[np.ndarray, np.ndarray, int]:
    """Read sound files, and return the clips, which files could be read, and the rate.

    The first `for_training` files choose the rate and the window.
    """
    mends, first = reading.rules.mends_recordings, files[:for_training] or files
    rate, length = reading.sound or _rate_and_length(first, reading)
    is_silent = reading.pads_with_silence
    if is_silent is None:
        is_silent = not reading.rules.keeps_steady_sounds or _are_trimmed(first, mends)
    pad = with_silence if is_silent else with_own_background
    spool, losses, failures = Spool(np.int16, (length,)), Losses("clips"), list[str]()
    is_read = np.ones(len(files), bool)
    for at, path in enumerate(counted(files, "Reading sounds", "clips")):
        try:
            samples, lost = read_sound(path, rate, mends), set[Loss]()
            if reading.background:
                clip = _round_its_word(samples, rate, length, lost)
            else:
                clip = in_window(samples, length, lost, pad)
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
