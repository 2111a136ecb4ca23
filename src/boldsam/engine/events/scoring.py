"""Counting the words that a model misses in labelled streams, and its false alarms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import Event, in_silence, margins_for, onsets, smoothed
from boldsam.inputs.sound.labels import Label

GRACE = 1.0  # The seconds after a label's end in which an event still counts for it.
# The curve ends where this many false alarms have come, or this many an hour if that is more.
_MOST_FALSE, _MOST_WORD_POINTS, _MOST_FALSE_POINTS = 50, 200, 200


class Track(NamedTuple):
    """A model's margins along one stretch of sound, with the words that are in it."""

    file: str
    start: float  # Where the stretch starts in that file. Other times count from there.
    seconds: float
    times: np.ndarray
    margins: np.ndarray  # [times, words]
    labels: Sequence[Label] = ()
    counts_alarms: bool = True  # Not if it was made only to hold a word.


def track_of(
    answers: Answers,
    blocks: Iterable[np.ndarray],
    rate: int,
    file: str,
    start: float = 0,
    lead: int = 0,
) -> Track:
    """Run a model along a recording, after `lead` samples of silence."""
    push, parts, sizes = answers.start(), [], []
    for block in in_silence(blocks, answers, rate, lead):
        parts.append(margins_for(answers.graph, push(block)))
        sizes.append(len(block))
    margins, seconds = np.concatenate(parts), sum(sizes[1:-1]) / rate
    times = (answers.first - lead + answers.every * np.arange(len(margins))) / rate
    return Track(file, start, seconds, times.clip(0, seconds), margins)


class _Column(NamedTuple):
    """One word's scores along a track, and the first and the end answer of each of its labels."""

    track: Track
    word: int
    scores: np.ndarray
    labels: list[Label]
    spans: np.ndarray
    is_labelled: np.ndarray


@dataclass(frozen=True, eq=False)
class Heard:
    """What a model heard in some tracks, under its `threshold`, `smoothing` and `rest`."""

    tracks: Sequence[Track]
    classes: Sequence[str]
    settings: dict[str, Any]

    @property
    def hours(self) -> float:
        return sum(track.seconds for track in self.tracks if track.counts_alarms) / 3600

    @cached_property
    def _columns(self) -> list[_Column]:
        found = []
        for track in self.tracks:
            for word, scores in enumerate(smoothed(track.margins, self.settings["smoothing"]).T):
                labels = sorted(label for label in track.labels if label.word == word)
                firsts = track.times.searchsorted([label.start for label in labels])
                ends = track.times.searchsorted([label.end + GRACE for label in labels], "right")
                spans, is_labelled = np.stack([firsts, ends], 1), np.zeros(len(scores), bool)
                for first, end in spans:
                    is_labelled[first:end] = True
                found.append(_Column(track, word, scores.copy(), labels, spans, is_labelled))
        return found

    def words(self) -> list[Event]:
        """List each labelled word, with its `file`, `start`, `end`, `class` and best `score`."""
        return [
            {"file": own.track.file, "start": label.start, "end": label.end}
            | {"class": self.classes[own.word], "score": float(own.scores[first:end].max())}
            for own in self._columns
            for label, (first, end) in zip(own.labels, own.spans, strict=True)
            if first < end
        ]

    def candidates(self, most: int) -> list[Event]:
        """List the peaks of score outside all labels, the highest first.

        These are the false alarms in the order in which a falling threshold would admit them. Each
        has its `file`, `class`, `score`, and the `time` in that file at which its window ends.
        """
        found, rest = list[Event](), self.settings["rest"]
        for own in (own for own in self._columns if own.track.counts_alarms):
            scores = np.where(own.is_labelled, -np.inf, own.scores)
            near = np.lib.stride_tricks.sliding_window_view(
                np.pad(scores, rest, "edge"), 2 * rest + 1
            )
            peaks = onsets(np.flatnonzero((scores == near.max(axis=1)) & ~own.is_labelled), rest)
            for at in peaks[np.argsort(-scores[peaks], kind="stable")[:most]]:
                place = {
                    "file": own.track.file,
                    "time": own.track.start + float(own.track.times[at]),
                }
                found.append(place | {"class": self.classes[own.word], "score": float(scores[at])})
        return sorted(found, key=lambda event: -event["score"])[:most]

    def at(self, threshold: float) -> dict[str, Any]:
        """Return the share of the words that a threshold misses, and its false alarms an hour.

        An event counts for one label at most. A second event within a label is no false alarm.
        """
        words = hits = alarms = 0
        for own in self._columns:
            reached = np.flatnonzero(own.scores >= np.float32(threshold))
            events, unused = onsets(reached, self.settings["rest"]), 0
            alarms += own.track.counts_alarms * int((~own.is_labelled[events]).sum())
            for first, end in events.searchsorted(own.spans).tolist():
                if (first := max(first, unused)) < end:
                    hits, unused = hits + 1, first + 1
            words += len(own.labels)
        missed = (words - hits) / words if words else None
        return {"threshold": threshold, "missed": missed, "false_per_hour": alarms / self.hours}

    def curve(self) -> list[dict[str, Any]]:
        """Return `at` for each threshold at which a figure changes, from the highest down."""
        stored, most = self.settings["threshold"], round(_MOST_FALSE * max(1, self.hours))
        alarms = [event["score"] for event in self.candidates(most)]
        words = sorted(word["score"] for word in self.words())
        lowest = min(alarms[-1], stored) if len(alarms) == most else -np.inf
        words = [score for score in words if score >= lowest]
        above = np.nextafter(np.float32(max([*alarms, stored])), np.float32(np.inf))
        points = {stored, float(above), *_thinned(words, _MOST_WORD_POINTS)}
        points |= {*_thinned(alarms, _MOST_FALSE_POINTS)}
        return [self.at(threshold) for threshold in sorted(points, reverse=True)]

    def scores(self) -> dict[str, Any]:
        """Return `missed` and `false_per_hour` at the stored threshold, and their `curve`."""
        sizes = {"words": sum(len(track.labels) for track in self.tracks), "hours": self.hours}
        return self.at(self.settings["threshold"]) | sizes | {"curve": self.curve()}


def _thinned(values: list[float], most: int) -> list[float]:
    """Keep all of the first `most`/2 values, which matter most, and some of the others."""
    rest = values[most // 2 :]
    return values[: most // 2] + rest[:: len(rest) // (most // 2) + 1]
