"""Sound as a kind of input: int16 arrays of [samples], at the model's rate."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.images.decoding import files_below
from boldsam.inputs.kind import InputKind, Named, Shape, signal_augmentation
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.sound.recordings import (
    Mixer,
    as_samples,
    in_window,
    is_sound,
    read_sound,
    windows_of,
)
from boldsam.sources.losses import Loss, Losses

_SHORTEST_HOP, _LONGEST_HOP = 0.01, 86_400


def sounds_at(path: Path) -> list[Path]:
    try:
        files = list(filter(is_sound, files_below(path))) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    if not files:
        raise InputError(f"{path} holds no sounds")
    return files


class Sound(InputKind):
    name, types, preprocessing, things = "int16 samples", (np.int16,), LogMel, "clips"

    def stored_shape(self, shape: Shape, fitted: Any = None) -> Shape:
        return (fitted.samples,)

    def examples(self, given: Any, shape: Shape, fitted: Any) -> Iterator[np.ndarray]:
        if isinstance(given, np.ndarray) and given.dtype.kind not in "UO":
            # Two columns are a stereo recording, since no clip has so few samples.
            is_lone = given.ndim != 2 or given.shape[1] <= 2
        else:
            is_lone = isinstance(given, str | bytes) or not isinstance(given, Iterable)
        losses = Losses(self.things)
        for at, clip in enumerate([given] if is_lone else given):
            yield _example(clip, fitted, lost := set[Loss]())
            losses.add(clip if isinstance(clip, str | os.PathLike) else f"clip {at}", lost)
        losses.warn(shape)

    def read(self, path: Path, shape: Shape, fitted: Any, losses: Losses) -> Named:
        for file in sounds_at(path):
            try:
                yield str(file), _example(file, fitted, lost := set[Loss]())
                losses.add(file, lost)
            except InputError as error:
                yield str(file), error

    def read_in_hops(
        self, paths: Iterable[Path], shape: Shape, fitted: Any, hop: float
    ) -> Iterator[tuple[dict[str, Any], np.ndarray | InputError]]:
        if not _SHORTEST_HOP <= hop <= _LONGEST_HOP:
            raise InputError(f"--hop must be at least {_SHORTEST_HOP} seconds, and at most a day")
        sizes = fitted.rate, fitted.samples, round(hop * fitted.rate)
        for path in paths:
            try:
                files = sounds_at(path.expanduser())
            except InputError as error:
                files = []
                yield {"input": str(path)}, error
            for file in files:
                try:
                    for start, samples in windows_of(file, *sizes):
                        yield {"input": str(file), "time": start / fitted.rate}, samples
                except InputError as error:
                    yield {"input": str(file)}, error

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        return signal_augmentation(given, "sound", ("gain", "masks", "noise", "shift", "stretch"))


def _example(clip: Any, fitted: LogMel, lost: set[Loss]) -> np.ndarray:
    if isinstance(clip, str | os.PathLike):
        return in_window(read_sound(Path(clip).expanduser(), fitted.rate), fitted.samples, lost)
    is_known = isinstance(clip, np.ndarray) and (clip.dtype == np.int16 or clip.dtype.kind == "f")
    if not (is_known and clip.size and clip.shape[1:] in ((), (1,), (2,)) and clip.ndim):
        raise InputError(
            f"a sound is a path, or an array of [samples] at {fitted.rate:,} Hz: int16, or floats "
            "from −1 to 1"
        )
    if not np.isfinite(clip).all():
        raise InputError("a sound has a sample that is not finite")
    mono = clip if clip.ndim == 1 else Mixer()(clip).astype(clip.dtype)
    return in_window(mono if mono.dtype == np.int16 else as_samples(mono), fitted.samples, lost)
