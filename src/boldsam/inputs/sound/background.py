"""Long recordings without the words, kept on disk and split into three parts by stretch of time."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.sound.recordings import FULL_SCALE, SOUND_FILES, samples_of
from boldsam.inputs.sound.words import word_in

BACKGROUND = "background"  # The name of the model's last output.

_SHARES = np.array([0.65, 0.2, 0.15])  # For training, for the threshold, and for the test.
_SHORTEST_CUT = 30  # Seconds. A shorter recording goes whole to one part.
_BLOCK = 1 << 20


class Stretch(NamedTuple):
    file: str
    start: int  # In that file.
    samples: np.ndarray


@dataclass(frozen=True, eq=False)
class Stretches:
    """One part of the background."""

    rate: int
    stretches: Sequence[Stretch]

    @property
    def seconds(self) -> float:
        return sum(len(own.samples) for own in self.stretches) / self.rate

    def recordings(self) -> Iterator[tuple[str, float, list[np.ndarray]]]:
        """Yield each stretch's file, its start there in seconds, and its samples in blocks."""
        for file, start, samples in self.stretches:
            yield file, start / self.rate, np.split(samples, range(_BLOCK, len(samples), _BLOCK))

    def excerpts(self, count: int, length: int) -> Iterator[np.ndarray]:
        """Yield so many excerpts from all over. A stretch that is too short is repeated."""
        ends = np.cumsum([len(own.samples) for own in self.stretches])
        for place in np.random.default_rng(0).integers(ends[-1], size=count):
            samples = self.stretches[at := int(ends.searchsorted(place, "right"))].samples
            start = max(0, len(samples) - max(length, ends[at] - place))
            yield np.resize(samples[start : start + length], length)

    def with_words(
        self, clips: Any, depths: Sequence[float], margins: tuple[int, int] = (0, 0)
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Lay each clip over excerpts that are `depths` decibels quieter than its word.

        Yields the clip's number with each result, which has `margins` more samples at its ends.
        """
        excerpts = self.excerpts(len(clips) * len(depths), clips.shape[1] + sum(margins))
        for row in range(len(clips)):
            clip = clips[row] - clips[row].mean()
            level = clip[slice(*word_in(clip, self.rate))].std()
            for depth, excerpt in zip(depths, excerpts, strict=False):
                gain = level * 10 ** (-depth / 20) / max(1, excerpt.std())
                mixed = np.pad(clip, margins) + gain * (excerpt - excerpt.mean())
                yield row, np.rint(mixed).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


class Background(NamedTuple):
    train: Stretches
    validation: Stretches
    test: Stretches
    sha256: str

    def in_words(self) -> str:
        minutes = (part.seconds / 60 for part in (self.train, self.validation, self.test))
        uses = "{:,.1f} to train on, {:,.1f} for the threshold and {:,.1f} to test".format(*minutes)
        return f"Minutes of background: {uses}."


def read_background(path: Path, rate: int, window: int) -> Background:
    """Read the recordings at a path for a model that takes `window` samples, and split them.

    Each part gets one stretch of every long recording, so that all hear the same mix of sounds.
    """
    if not path.exists():
        raise InputError(f"no background at {path}: check the path")
    spool, spans, failures = Spool(np.int16, ()), dict[bytes, tuple[str, int, int]](), []
    end = 0
    for file in counted(SOUND_FILES.at(path), "Reading the background", "recordings"):
        start, digest = end, hashlib.sha256()
        try:
            for block in samples_of(file, rate):
                spool.extend(block)
                digest.update(block.data)
                end += len(block)
        except InputError as error:
            failures.append(error)
        else:  # A copy of a recording would reach two parts.
            spans.setdefault(digest.digest(), (str(file), start, end))
    if not spans:
        raise InputError(f"none of the background can be used: {failures[0]}")
    for failure in failures:
        warnings.warn(f"{failure}. It is left out", stacklevel=2)
    parts = _dealt(spool.finish(), list(spans.values()), rate)
    train, validation, test = (Stretches(rate, part) for part in parts)
    if min(part.seconds for part in (train, validation, test)) < 2 * window / rate:
        total = train.seconds + validation.seconds + test.seconds
        least = max(_SHORTEST_CUT, 2 * window / rate / _SHARES.min())
        raise InputError(
            f"the background at {path} lasts {total:.0f} s, which is too short to split: give a "
            f"recording of at least {least:.0f} s, and for a useful model an hour or more"
        )
    return Background(train, validation, test, hashlib.sha256(b"".join(spans)).hexdigest())


def _dealt(
    samples: np.ndarray, spans: list[tuple[str, int, int]], rate: int
) -> list[list[Stretch]]:
    parts, sizes = [list[Stretch]() for _ in _SHARES], np.zeros(len(_SHARES))
    for file, start, end in spans:
        own = samples[start:end]
        shares = _SHARES
        if len(own) < _SHORTEST_CUT * rate:
            shares = np.arange(len(_SHARES)) == (sizes / _SHARES).argmin()
        cuts = np.rint(np.cumsum([0, *shares]) * len(own)).astype(int).tolist()
        for at, part in enumerate(parts):
            if cuts[at] < cuts[at + 1]:
                part.append(Stretch(file, cuts[at], own[cuts[at] : cuts[at + 1]]))
                sizes[at] += cuts[at + 1] - cuts[at]
    return parts
