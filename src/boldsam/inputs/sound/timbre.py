"""The front end with which an anomaly model hears a machine. It keeps the loudness and the hum."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.errors import InputError
from boldsam.inputs.arrays.floats import unless_wrong
from boldsam.inputs.bands import are_edges, band_edges, band_names, band_powers, c_bands
from boldsam.inputs.preprocessing import Named, Shape
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.clips import LONGEST_WINDOW, Clips
from boldsam.inputs.sound.machine import covering_windows
from boldsam.sources.losses import Losses

_FRAME = 0.032  # Seconds.
_QUIETEST = 1.0  # A power, in steps of a sample. Rounding to 16 bits gives a twelfth of it.


@dataclass(frozen=True)
class Timbre(Clips):
    """Turns int16 [n, samples] into [n, 2 × bands]: each band's mean loudness, then its deviation.

    A loudness is half the logarithm of a frame's power in the band.
    """

    rate: int
    samples: int
    edges: list[int]

    @classmethod
    def of(cls, rate: int, samples: int, bands: int) -> Self:
        return cls(rate, samples, band_edges(round(_FRAME * rate), bands, first=1))

    @property
    def _frame(self) -> int:
        return round(_FRAME * self.rate)

    def fits(self, shape: Shape) -> bool:
        return (
            type(self.rate) is type(self.samples) is int
            and self.rate in RATES
            and self._frame <= self.samples <= LONGEST_WINDOW * self.rate
            and are_edges(self.edges, self._frame)
            and shape == (2 * len(self.edges) - 2,)
        )

    def powers(self, clips: Any) -> np.ndarray:
        count = self.samples // self._frame
        whole = np.asarray(clips)[:, : count * self._frame]
        frames = whole.astype(np.float32).reshape(len(whole), count, self._frame)
        return band_powers(frames - frames.mean(axis=2, keepdims=True), self.edges)

    def levels(self, powers: np.ndarray) -> np.ndarray:
        loudness = np.log1p(powers / _QUIETEST) / 2
        return np.concatenate([loudness.mean(axis=1), loudness.std(axis=1)], 1)

    def __call__(self, clips: Any) -> np.ndarray:
        return self.levels(self.powers(clips))

    def feature_names(self, shape: Shape) -> list[str]:
        return 2 * band_names(self.edges, self._frame, self.rate)

    def read(self, path: Path, shape: Shape, losses: Losses) -> Named:
        """Yield every window of each file, since a fault may sound anywhere in a long one."""
        for file in self.files.at(path):
            try:
                for start, window in covering_windows(file, self.rate, self.samples):
                    yield f"{file}:{start / self.rate:g}s", window
            except InputError as error:
                yield str(file), error

    def examples(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        is_one = isinstance(given, np.ndarray) and given.dtype.kind not in "UO"
        is_one = is_one or isinstance(given, str) or not isinstance(given, Iterable)
        for one in [given] if is_one else given:
            if isinstance(one, str | os.PathLike):
                yield from unless_wrong(self.read_all([Path(one)], shape))
            else:
                yield from super().examples(one, shape)

    def write_c(self, stage: Any) -> None:
        bands = c_bands(stage, self._frame, self.edges, frames := self.samples // self._frame)
        stage.spend(frames * self._frame, plain=9, convert=1, add=2)
        stage.spend(frames * len(self.edges), plain=14, add=5, divide=2, function=1)
        stage.sums(c_text.source(__package__, "timbre.c"))
        stage.room("powers", "float", 4 * (len(self.edges) - 1))
        sizes = f"{frames}, {c_text.number(_QUIETEST)}"
        stage.call = f"bs_timbre({bands}, input, {sizes}, frame, powers, sums);"
