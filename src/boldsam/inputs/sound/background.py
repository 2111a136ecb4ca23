"""Long recordings without the words, kept on disk and split into three parts by stretch of time."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.sound.recordings import FULL_SCALE, SILENT_RANGE, SOUND_FILES, samples_of
from boldsam.inputs.sound.words import word_in

BACKGROUND = "background"  # The name of the model's last output.

_SHARES = np.array([0.65, 0.2, 0.15])  # For training, for the threshold, and for the test.
_SHORTEST_CUT = 30  # Seconds. Less than this goes whole to one part.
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
    for file in counted(SOUND_FILES.at(path), "Reading the background", "recordings"):
        start = len(spool)
        try:  # A copy of a recording counts once, or it could reach two parts.
            spans.setdefault(_spooled(file, rate, spool), (str(file), start, len(spool)))
        except InputError as error:
            failures.append(error)
    if not spans:
        raise InputError(f"none of the background can be used: {failures[0]}")
    for failure in failures:
        warnings.warn(f"{failure}. It is left out", stacklevel=2)
    samples = spool.finish()
    parts = _dealt([Stretch(file, 0, samples[a:b]) for file, a, b in spans.values()], rate)
    train, validation, test = (Stretches(rate, part) for part in parts)
    if min(part.seconds for part in (train, validation, test)) < 2 * window / rate:
        total = train.seconds + validation.seconds + test.seconds
        least = max(_SHORTEST_CUT, 2 * window / rate / _SHARES.min())
        raise InputError(
            f"the background at {path} lasts {total:.0f} s, which is too short to split: give a "
            f"recording of at least {least:.0f} s, and for a useful model an hour or more"
        )
    return Background(train, validation, test, hashlib.sha256(b"".join(spans)).hexdigest())


def _spooled(file: Path, rate: int, spool: Spool) -> bytes:
    """Add a recording's samples to the spool, and return their digest."""
    digest, lowest, highest = hashlib.sha256(), FULL_SCALE, -FULL_SCALE
    for block in filter(len, samples_of(file, rate)):
        spool.extend(block)
        digest.update(block.data)
        lowest, highest = min(lowest, int(block.min())), max(highest, int(block.max()))
    if highest - lowest <= SILENT_RANGE:  # Its hours would vouch for any threshold.
        raise InputError(f"the sound {file} is silent: replace or remove it")
    return digest.digest()


def _dealt(recordings: Sequence[Stretch], rate: int) -> list[list[Stretch]]:
    """Cut each long recording in three. The short ones of a folder are cut as if they were joined.

    Files next to each other are often pieces of one recording, or of one speaker, so dealing them
    out in turn would let every part hear the same.
    """
    shortest, series = _SHORTEST_CUT * rate, defaultdict[Path, list[Stretch]](list)
    for own in recordings:
        series[Path(own.file).parent if len(own.samples) < shortest else Path(own.file)].append(own)
    parts, sizes = [list[Stretch]() for _ in _SHARES], np.zeros(len(_SHARES))
    for joined in series.values():
        shares, length = _SHARES, sum(len(own.samples) for own in joined)
        if length < shortest:
            shares = np.arange(len(_SHARES)) == (sizes / _SHARES).argmin()
        cuts = np.rint(np.cumsum([0, *shares]) * length).astype(int)
        sizes += np.diff(cuts)
        for file, _, samples in joined:
            ends = pairwise(cuts.clip(0, len(samples)).tolist())
            for part, (start, end) in zip(parts, ends, strict=True):
                if start < end:
                    part.append(Stretch(file, start, samples[start:end]))
            cuts -= len(samples)
    return parts


def require_no_clips(path: Path, clips: Iterable[Path]) -> None:
    """Refuse a background that holds one of the clips, or a copy of one."""
    by_size = defaultdict[int, list[Path]](list)
    for file in filter(Path.is_file, filter(SOUND_FILES.matches, clips)):
        by_size[file.stat().st_size].append(file)

    def digest_of(file: Path) -> bytes:
        return hashlib.sha256(file.read_bytes()).digest()

    @cache
    def clips_of(size: int) -> dict[bytes, Path]:
        return {digest_of(clip): clip for clip in by_size[size]}

    for file in SOUND_FILES.at(path):
        with suppress(OSError):  # Reading the background names such a file.
            if (alike := clips_of(file.stat().st_size)) and (clip := alike.get(digest_of(file))):
                copy = "" if clip.samefile(file) else f", as {file}"
                raise InputError(
                    f"the background at {path} holds the clip {clip}{copy}, and must be without "
                    "the words: move those out of it"
                )
