"""Reading clips for a trained model, whichever front end it has."""

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core import c_text
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData
from boldsam.inputs.preprocessing import (
    FileInput,
    Hop,
    Placed,
    Preprocessing,
    Shape,
    encoded_otherwise,
)
from boldsam.inputs.previews import Preview, as_pixels
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.recordings import (
    SOUND_FILES,
    Mixer,
    as_samples,
    in_window,
    read_sound,
    windows_of,
    with_own_background,
)
from boldsam.sources.losses import Loss
from boldsam.sources.reading import Reading

LONGEST_WINDOW = 30  # Seconds.
_HOPS_A_WINDOW = 4
_QUIETEST_SHOWN = 1e-6  # Of a preview's loudest power.
_SHORTEST_HOP, _LONGEST_HOP = 0.01, 86_400


class Clips(FileInput):
    """The base of every front end for sound. It takes clips of `samples` samples at `rate` Hz."""

    name, dtype, things, files = "int16 samples", np.int16, "clips", SOUND_FILES
    rate: int
    samples: int
    frame: int
    step: int
    bands: int

    def padded(self, samples: np.ndarray, length: int) -> np.ndarray:
        """Add `length` samples at each end of a clip."""
        return with_own_background(samples, length)

    @abstractmethod
    def powers(self, clips: Any) -> np.ndarray:
        """Return the power in each band of each frame, as [n, frames, bands]."""

    @abstractmethod
    def levels(self, powers: np.ndarray) -> np.ndarray:
        """Turn powers into the model's input."""

    def frames_in(self, samples: int) -> int:
        return (samples - self.frame) // self.step + 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.frames_in(self.samples), self.bands

    def has_sizes(self, shape: Shape) -> bool:
        """Say whether the sizes that a file gave are valid, and give inputs of this shape."""
        sizes = self.rate, self.samples, self.frame, self.step, self.bands
        return (
            all(type(size) is int and size > 0 for size in sizes)
            and self.rate in RATES
            and self.frame in (256, 512)
            and self.frame <= self.samples <= LONGEST_WINDOW * self.rate
            and self.bands <= self.frame // 8
            and self.shape == shape
        )

    def hop_in(self, shape: Shape) -> Hop:
        return Hop(self.samples, 1, self.samples // _HOPS_A_WINDOW)

    def summary(self) -> str:
        return f"sound: {self.samples:,} samples at {self.rate:,} Hz"

    def preview(self, example: np.ndarray) -> Preview:
        """Give a sound of any length with its spectrogram, in which loud is dark."""
        frame = self.rate // 32
        frames = np.lib.stride_tricks.sliding_window_view(
            np.pad(example - example.mean(), frame // 2), frame
        )
        powers = 1 + abs(np.fft.rfft(frames[:: frame // 2] * np.hanning(frame))) ** 2
        levels = np.log(powers.clip(_QUIETEST_SHOWN * powers.max()))
        return Preview(as_pixels(-levels.T[::-1, :, None]), (example, self.rate))

    def stored_shape(self, shape: Shape) -> Shape:
        return (self.samples,)

    def is_one(self, array: np.ndarray, shape: Shape) -> bool:
        # Two columns are a stereo recording, since no clip has so few samples.
        return array.ndim != 2 or array.shape[1] <= 2

    def example(self, given: Any, shape: Shape, lost: set[Loss]) -> np.ndarray:
        if isinstance(given, Path):
            return in_window(read_sound(given, self.rate), self.samples, lost, self.padded)
        is_known = isinstance(given, np.ndarray) and (self.holds(given) or given.dtype.kind == "f")
        if not (is_known and given.size and given.shape[1:] in ((), (1,), (2,)) and given.ndim):
            raise InputError(
                f"a sound is a path, or an array of [samples] at {self.rate:,} Hz: int16, or "
                "floats from −1 to 1"
            )
        if not np.isfinite(given).all():
            raise InputError("a sound has a sample that is not finite")
        mono = given if given.ndim == 1 else Mixer()(given).astype(given.dtype)
        return in_window(
            mono if self.holds(mono) else as_samples(mono), self.samples, lost, self.padded
        )

    def read_in_hops(self, paths: Iterable[Path], shape: Shape, hop: float) -> Placed:
        if not _SHORTEST_HOP <= hop <= _LONGEST_HOP:
            raise InputError(f"--hop must be at least {_SHORTEST_HOP} seconds, and at most a day")
        sizes = self.rate, self.samples, round(hop * self.rate)
        for path in paths:
            try:
                files = self.files.at(path.expanduser())
            except InputError as error:
                files = []
                yield {"input": str(path)}, error
            for file in files:
                try:
                    for start, samples in windows_of(file, *sizes):
                        yield {"input": str(file), "time": start / self.rate}, samples
                except InputError as error:
                    yield {"input": str(file)}, error

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        return super().fitting(reading, shape)._replace(sound=(self.rate, self.samples))

    def require_suitable(self, data: BaseData) -> None:
        if data.sample_rate != self.rate:
            raise InputError(f"the model takes sound at {self.rate:,} Hz: pass the data's path")

    def require_like(self, other: Preprocessing, teacher: Path) -> None:
        if not (isinstance(other, type(self)) and other.rate == self.rate):
            raise encoded_otherwise(teacher)

    def c_input(self, shape: Shape) -> str:
        return f"{self.samples / self.rate:g} seconds of sound in one channel, at {self.rate} Hz"

    def sketch(self, shape: Shape) -> tuple[str, str]:
        return "listen", c_text.source(__package__, "listen.ino")

    def c_defines(self) -> dict[str, int]:
        return {"SAMPLE_RATE": self.rate}
