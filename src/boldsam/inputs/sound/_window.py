"""Choosing the rate of a set of sound files, and measuring some of them to choose a window by."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import Any

from boldsam.errors import InputError
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.clips import LONGEST_WINDOW
from boldsam.inputs.sound.recordings import opened

SHORTEST_WINDOW = 0.1  # Seconds.

_SAMPLE = 200


def require_window(seconds: float | None) -> None:
    if seconds is not None and not SHORTEST_WINDOW <= seconds <= LONGEST_WINDOW:
        raise InputError(
            f"for sound, window is in seconds, from {SHORTEST_WINDOW} to {LONGEST_WINDOW}, "
            f"not {seconds}"
        )


def rate_and_spans(
    paths: Sequence[Path], mends: bool, span_of: Callable[[Path, Any], float]
) -> tuple[int, list[float]]:
    """Return the rate at which to read these files, and the seconds that some of them span.

    `span_of` gets a path and its open file. Files that cannot be read are passed over.
    """
    rates, spans = [], []
    for path in paths[:: -(-len(paths) // _SAMPLE)]:
        with suppress(InputError), opened(path, mends) as file:
            spans.append(span_of(path, file))
            rates.append(file.samplerate)
    return max(
        (rate for rate in RATES if rate <= median_low(rates or [0])), default=RATES[0]
    ), spans
