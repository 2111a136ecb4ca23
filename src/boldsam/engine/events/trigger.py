"""Turning a model's answers along a stream into events. stream.c follows the same rule.

A word's score is its logit less the largest other one, averaged over the last `smoothing` answers.
It makes an event when it reaches the `threshold`, unless it did so in the `rest` answers before.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from boldsam.engine.events.answers import Answers
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError

Event = dict[str, Any]

# These take as many bytes, in a file and in C, as any settings that training may choose.
LONGEST_EVENTS = {"threshold": -123.45, "smoothing": 4, "rest": 987}

_LEAD_SECONDS, _TAIL_SECONDS = 0.4, 0.5


def margins_of(outputs: np.ndarray) -> np.ndarray:
    """Return each word's logit less the largest other one. The last output is the background's."""
    second, best = np.sort(outputs, axis=1)[:, -2:].T[:, :, None]
    return (outputs - np.where(outputs == best, second, best))[:, :-1]


def margins_for(graph: Graph, outputs: np.ndarray) -> np.ndarray:
    """Return the margins in the precision of a model's C, which is exact for whole numbers."""
    return margins_of(outputs.astype(np.float64) if graph.exponents else outputs)


def smoothed(margins: np.ndarray, count: int) -> np.ndarray:
    """Average each row with those before it. The first row stands in for any before the start."""
    padded = np.concatenate([margins[:1]] * (count - 1) + [margins])
    total: Any = sum(padded[at : at + len(margins)] for at in range(count))
    return total / np.float32(count)


def onsets(reached: np.ndarray, rest: int, last: float = -np.inf) -> np.ndarray:
    """Return those of the rising answer numbers that follow no other within `rest`."""
    return reached[np.diff(reached, prepend=last) > rest]


def lead_of(answers: Answers, rate: int) -> int:
    """Return the samples of silence to put before a user's recording: a whole number of hops."""
    return math.ceil(_LEAD_SECONDS * rate / answers.every) * answers.every


def in_silence(
    blocks: Iterable[np.ndarray], answers: Answers, rate: int, lead: int
) -> Iterator[np.ndarray]:
    """Yield a recording's blocks between two of silence, so that words at its very ends are heard.

    The front end measures a sound against what came before, so it would flatten a word at once.
    """
    count, level = 0, 0
    for block in filter(len, blocks):
        if not count:
            yield np.full(lead, block[0], np.int16)
        count, level = count + len(block), block[-1]
        yield block
    yield np.full(
        max(0, answers.first - lead - count) + round(_TAIL_SECONDS * rate), level, np.int16
    )


def settings_of(graph: Graph) -> dict[str, Any]:
    if graph.events is None:
        raise InputError(
            "this model has no threshold for events: train it with --background, or go through the "
            "recording with `predict --hop`"
        )
    return graph.events


class Listener:
    """Finds the words in one stream of sound, whose samples may come in pieces of any size.

    Attributes:
        rate: The samples in a second that it expects.
    """

    def __init__(self, _graph: Graph, _answers: Answers) -> None:
        self._settings, self._classes = settings_of(_graph), _graph.classes or ()
        self._answers, self._push, self._count = _answers, _answers.start(), 0
        self._recent = np.empty((0, len(self._classes) - 1), np.float32)
        self._last = np.full(len(self._classes) - 1, -np.inf)
        self.rate: int = _graph.preprocessing.rate  # type: ignore[union-attr]

    def push(self, samples: np.ndarray) -> list[Event]:
        """Take the next int16 samples, and return the `time`, `class` and `score` of each event."""
        if not (
            isinstance(samples, np.ndarray) and samples.dtype == np.int16 and samples.ndim == 1
        ):
            raise InputError(f"a stream takes int16 arrays of [samples], at {self.rate:,} Hz")
        if not len(outputs := self._push(samples)):
            return []
        margins = np.concatenate([self._recent, margins_for(self._answers.graph, outputs)])
        own = self._settings
        scores, found = smoothed(margins, own["smoothing"])[len(self._recent) :], []
        for word, column in enumerate(scores.T):
            reached = self._count + np.flatnonzero(column >= np.float32(own["threshold"]))
            firsts = onsets(reached, own["rest"], self._last[word])
            found += [(at, word, float(column[at - self._count])) for at in firsts.tolist()]
            self._last[word] = reached[-1] if len(reached) else self._last[word]
        self._recent, self._count = margins[-own["smoothing"] :], self._count + len(scores)
        first, every = self._answers.first, self._answers.every
        return [
            {"time": (first + at * every) / self.rate, "class": self._classes[word], "score": score}
            for at, word, score in sorted(found)
        ]

    def hear(self, blocks: Iterable[np.ndarray]) -> Iterator[Event]:
        """Yield the events of a whole recording as its blocks come, those at its very ends too."""
        count, lead = 0, lead_of(self._answers, self.rate)

        def counted() -> Iterator[np.ndarray]:
            nonlocal count
            for block in blocks:
                count += len(block)
                yield block

        for block in in_silence(counted(), self._answers, self.rate, lead):
            for event in self.push(block):
                heard = round(event["time"] * self.rate) - lead
                yield event | {"time": min(max(heard, 0), count) / self.rate}
