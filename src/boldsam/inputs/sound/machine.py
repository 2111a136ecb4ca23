"""Reading recordings of a machine, of any length, as windows for an anomaly model."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import Spool
from boldsam.inputs.sound._window import SHORTEST_WINDOW, rate_and_spans, require_window
from boldsam.inputs.sound.recordings import SOUND_FILES, as_samples, blocks_of
from boldsam.sources.files import files_below, groups_in_names
from boldsam.sources.normal import labels_of_files
from boldsam.sources.parts import part_in
from boldsam.sources.pool import Found, Pool, pooled
from boldsam.sources.reading import Reading

_USUAL = 1.0  # Seconds in a window.
_ENOUGH_FILES, _STRETCHES = 5, 20  # A class of fewer files is cut into stretches of time.


class _Recording(NamedTuple):
    path: Path
    label: str
    is_test: bool


def covering_windows(path: Path, rate: int, length: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the start and the samples of windows that follow one another through a file.

    The last one ends with the file, and a shorter file is mirrored. Silence would be an anomaly.
    """
    held, start, last = np.zeros(0, np.float32), 0, None
    for block in blocks_of(path, rate, np.inf):
        held = np.concatenate([held, block])
        while len(held) >= length:
            last, held = held[:length], held[length:]
            yield start, as_samples(last)
            start += length
    if last is None:
        yield 0, as_samples(np.pad(held, (0, length - len(held)), "symmetric"))
    elif 10 * len(held) > length:
        yield start + len(held) - length, as_samples(np.concatenate([last, held])[-length:])


def read_machine(root: Path, reading: Reading) -> Found | None:
    """Find one recording or a folder of them. Any folders name the parts and classes."""
    if not reading.learns_normal or reading.columns or reading.label:
        return None
    paths = list(filter(SOUND_FILES.matches, files_below(root) if root.is_dir() else [root]))
    if not paths:
        return None
    reading.refuse_columns(root, "group", "window")
    below = [path.relative_to(root if root.is_dir() else root.parent).parts for path in paths]
    has_parts = all(len(own) > 1 and part_in(own[0]) for own in below)
    labels = labels_of_files([Path(*own[has_parts:]) for own in below], reading.normal)
    found = [
        _Recording(path, label, has_parts and part_in(own[0]) != "train")
        for path, label, own in zip(paths, labels, below, strict=True)
    ]
    found.sort(key=lambda recording: recording.is_test)
    return Found(root, paths, reading, lambda: _decode(root, found, reading))


def _rate_and_length(paths: list[Path], seconds: float | None) -> tuple[int, int]:
    require_window(seconds)
    rate, spans = rate_and_spans(paths, True, lambda _, file: file.frames / file.samplerate)
    usual = np.clip(np.floor(10 * np.median(spans or [_USUAL])) / 10, SHORTEST_WINDOW, _USUAL)
    return rate, round(rate * (seconds or float(usual)))


def _decode(root: Path, found: list[_Recording], reading: Reading) -> Pool:
    paths = [own.path for own in found]
    rate, length = reading.sound or _rate_and_length(paths, reading.window)
    spool, windows = Spool(np.int16, (length,)), list[tuple[int, int]]()
    for at, path in enumerate(counted(paths, "Reading sounds", "recordings")):
        try:
            for start, samples in covering_windows(path, rate, length):
                spool.extend(samples[None])
                windows.append((at, start))
        except InputError as error:
            if len(paths) == 1 or (at == len(paths) - 1 and not windows):
                raise
            warnings.warn(f"{error}. What cannot be read is left out", stacklevel=2)
    files = np.array(windows)[:, 0]
    classes, labels = np.unique([found[at].label for at in files], return_inverse=True)
    groups = _groups(root, paths, files, labels, reading)
    names = [f"{paths[at]}:{start / rate:g}s" for at, start in windows]
    examples = Examples(spool.finish(), labels, groups, np.array(names, object))
    train_size = sum(not found[at].is_test for at in files)
    return pooled(Pool(examples, classes.tolist(), train_size, sample_rate=rate), reading, groups)


def _groups(
    root: Path, paths: list[Path], files: np.ndarray, labels: np.ndarray, reading: Reading
) -> np.ndarray:
    """Name each window's group: the user's, or its file, or its stretch of a class's few files."""
    if reading.group:
        with suppress(*[InputError] * reading.is_scoring):
            return groups_in_names(paths, reading.group)[files]
    names = [paths[at].relative_to(root).as_posix() for at in files]
    for label in np.unique(labels):
        if len(np.unique(files[own := np.flatnonzero(labels == label)])) < _ENOUGH_FILES:
            for place, at in enumerate(own):
                names[at] += f" {_STRETCHES * place // len(own):02}"
    return np.array(names)
