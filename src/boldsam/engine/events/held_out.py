"""Hearing held-out words and background, and setting the threshold by them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boldsam.engine.events.answers import Answers
from boldsam.engine.events.scoring import GRACE, Heard, Track, track_of
from boldsam.examples.labelled import Examples
from boldsam.inputs.sound.background import Stretches
from boldsam.inputs.sound.labels import Label

_BEFORE = 1.0  # Seconds of background before a word's clip.
_SMOOTHINGS, _REST_SECONDS = (2, 1, 3, 4), 0.5
_TAIL_PEAKS, _CONFIDENCE, _WEAKEST_WORDS = 20, 0.95, 0.05
# A threshold that rests on an extrapolation aims this far below the rate that was asked for.
_CAUTION = 2
_LEAST_LEAD = 0.01

TEST_DEPTHS, VALIDATION_DEPTHS = (20,), (20, 10, 5)  # Decibels from a word down to its background.


def held_out_tracks(
    answers: Answers, words: Examples, background: Stretches, depths: Sequence[float]
) -> list[Track]:
    """Run a model along the background, and over each word laid into it at each depth.

    No silence comes first: the step from it is no sound of the background's, and scores too high.
    """
    rate, tracks = background.rate, []
    for file, start, blocks in background.recordings():
        tracks.append(track_of(answers, blocks, rate, file, start))
    margins = round(_BEFORE * rate), round(GRACE * rate)
    for row, samples in background.with_words(words.inputs, depths, margins):
        name = f"clip {row}" if words.names is None else str(words.names[row])
        label = Label(_BEFORE, _BEFORE + words.inputs.shape[1] / rate, int(words.labels[row]))
        track = track_of(answers, [samples], rate, name)
        tracks.append(track._replace(labels=[label], counts_alarms=False))
    return tracks


def most_expected(count: int) -> float:
    """Return the highest mean at which a Poisson count is this low one time in twenty."""
    from scipy.special import gammaincinv

    return float(gammaincinv(count + 1, _CONFIDENCE))


def threshold_for(peaks: Sequence[float], hours: float, rate: float) -> float:
    """Return the lowest threshold that keeps to `rate` false alarms an hour, with 95% confidence.

    `peaks` are the background's highest, in falling order. If it is too short for that, the
    threshold lies above them all, where an exponential tail through them falls to half the rate.
    """
    allowed = 0
    while allowed < len(peaks) and most_expected(allowed) <= rate * hours:
        allowed += 1
    threshold = peaks[max(0, allowed - 1)]
    if not allowed and len(tail := peaks[: _TAIL_PEAKS + 1]) > 1:
        scale, count = float(np.mean(tail[:-1])) - tail[-1], len(tail) - 1
        threshold = max(threshold, tail[-1] + scale * math.log(_CAUTION * count / (rate * hours)))
    return (math.floor(100 * threshold) + 1) / 100


def _choices(heard: Heard, rate: float) -> Iterator[tuple[float, Heard]]:
    """Yield each smoothing with its threshold, and about what share of the words it would miss."""
    for smoothing in _SMOOTHINGS:
        own = replace(heard, settings=heard.settings | {"smoothing": smoothing})
        peaks = own.candidates(_TAIL_PEAKS + 1 + math.ceil(rate * own.hours))
        threshold = threshold_for([peak["score"] for peak in peaks], own.hours, rate)
        if len(heard.classes) > 2:  # Lower, one word could set off another. No background shows it.
            threshold = max(threshold, _LEAST_LEAD)
        # A word that only just passes counts in part, since few words are held out.
        gaps = np.array([threshold - word["score"] for word in own.words()] or [0])
        yield (
            np.tanh(gaps / 2).mean(),
            replace(own, settings=own.settings | {"threshold": threshold}),
        )


def calibrated(
    answers: Answers, words: Examples, background: Stretches, classes: Sequence[str], rate: float
) -> tuple[dict[str, Any], float]:
    """Choose the settings of events for `rate` false alarms an hour, on validation data.

    Also returns the lowest rate that this background can vouch for under those settings.
    """
    tracks = held_out_tracks(answers, words, background, VALIDATION_DEPTHS)
    rest = math.ceil(_REST_SECONDS * background.rate / answers.every)
    choices = _choices(
        Heard(tracks, classes, {"threshold": 0.0, "smoothing": 1, "rest": rest}), rate
    )
    best = min(choices, key=lambda choice: choice[0])[1]
    if most_expected(0) > rate * best.hours and (scores := [w["score"] for w in best.words()]):
        # An extrapolation errs low more often than high, so use half of any room below the words.
        room = max(0, float(np.quantile(scores, _WEAKEST_WORDS)) - best.settings["threshold"])
        threshold = round(best.settings["threshold"] + room / 2, 2)
        best = replace(best, settings=best.settings | {"threshold": threshold})
    alarms = best.at(best.settings["threshold"])["false_per_hour"] * best.hours
    return best.settings, most_expected(round(alarms)) / best.hours
