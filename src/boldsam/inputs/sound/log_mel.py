"""The front end that turns whole clips of sound into spectrograms, in NumPy and in C."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.examples.rows import chunks
from boldsam.inputs.preprocessing import are_moments, is_float32
from boldsam.inputs.sound.bands import BANDS, mel_filters
from boldsam.inputs.sound.clips import Clips
from boldsam.inputs.sound.recordings import FULL_SCALE, with_own_background, with_silence
from boldsam.inputs.sound.whole_mel import DEPTH, LEAST_PEAK, WholeMel
from boldsam.migrations.readers import rules_of
from boldsam.sources.reading import Reading

FLOOR = 1 / DEPTH

_FRAME = _STEP = 0.032  # Seconds.
# A band's mean tells of the microphone, but it is also all that tells steady sounds apart.
_KEPT = 0.25
_CLIPS_AT_ONCE, _MOST_FITTED = 16, 1000


@dataclass(frozen=True)
class LogMel(Clips):
    """Turns clips into log-mel spectrograms, without their loudness or most of each band's mean.

    It takes int16 [n, samples] and gives float32 [n, 1, frames, bands]. The packed format's page
    has the formulas.
    """

    mean: list[float]
    std: list[float]
    rate: int
    samples: int
    frame: int
    step: int
    bands: int
    kept: float = 0.0  # The share of each band's mean that stays. With none, silence pads a clip.

    scales = "mean", "std"

    @classmethod
    def of(cls, rate: int, samples: int) -> Self:
        """Return the front end for clips of this rate and length, before it is fitted."""
        return cls([0.0], [1.0], rate, samples, int(_FRAME * rate), int(_STEP * rate), BANDS[rate])

    @classmethod
    def fit(cls, clips: Any, rate: int, keeps_steady_sounds: bool) -> Self:
        plain = replace(cls.of(rate, clips.shape[1]), kept=_KEPT * keeps_steady_sounds)
        squares = [np.square(plain(part)).mean((1, 2, 3)) for part in chunks(clips[:_MOST_FITTED])]
        return replace(plain, std=[round(float(np.concatenate(squares).mean()) ** 0.5, 3) or 1.0])

    def padded(self, samples: np.ndarray, length: int) -> np.ndarray:
        return (with_own_background if self.kept else with_silence)(samples, length)

    def fitting(self, reading: Reading, shape: tuple[int, ...]) -> Reading:
        return super().fitting(reading, shape)._replace(pads_with_silence=not self.kept)

    def required_keys(self, reader: int) -> dict[str, Any]:
        return {} if rules_of(reader).keeps_steady_sounds else {"reader": reader}

    def fits(self, shape: tuple[int, ...]) -> bool:
        is_share = is_float32(self.kept) and 0 <= self.kept <= 1
        return is_share and self.has_sizes(shape) and are_moments(self.mean, self.std, 1)

    @cached_property
    def taper(self) -> np.ndarray:
        """Return the Hann window for a frame, which also scales the samples to at most 1."""
        return (np.hanning(self.frame + 1)[:-1] / FULL_SCALE).astype(np.float32)

    @cached_property
    def filters(self) -> np.ndarray:
        return mel_filters(self.rate, self.frame, self.bands)

    def powers(self, clips: Any) -> np.ndarray:
        """Return the power in each band of each frame, as [n, frames, bands]."""
        found = np.empty((len(clips), *self.shape[1:]), np.float32)
        for at in range(0, len(clips), _CLIPS_AT_ONCE):
            part = np.asarray(clips[at : at + _CLIPS_AT_ONCE])
            frames = np.lib.stride_tricks.sliding_window_view(part, self.frame, 1)[:, :: self.step]
            spectra = np.fft.rfft(frames * self.taper)
            found[at : at + len(part)] = (spectra.real**2 + spectra.imag**2) @ self.filters.T
        return found

    def levels(self, powers: np.ndarray) -> np.ndarray:
        """Turn powers into log levels, less each band's mean over the window, but for `kept`."""
        peaks = powers.max(axis=(1, 2), keepdims=True, initial=LEAST_PEAK)
        logs = np.log(powers / peaks + FLOOR)
        means = logs.mean(axis=1, keepdims=True)
        logs -= means - self.kept * (means - means.mean(axis=2, keepdims=True))
        return ((logs - self.mean[0]) / self.std[0])[:, None]

    def __call__(self, clips: Any) -> np.ndarray:
        return self.levels(self.powers(clips))

    @cached_property
    def _whole(self) -> WholeMel:
        sizes = self.frame, self.step, self.shape[1]
        return WholeMel(*sizes, self.filters, self.kept, self.mean[0], self.std[0])

    @property
    def exponent(self) -> int | None:
        return self._whole.exponent

    def whole(self, clips: Any) -> np.ndarray:
        return self._whole(clips)

    def write_c(self, stage: Any) -> None:
        """Make the stage turn samples of sound into a log-mel spectrogram."""
        if stage.is_integer:
            self._whole.write_c(stage)
            return
        _, frames, bands = self.shape
        half, used = self.frame // 2, [np.flatnonzero(band) for band in self.filters]
        angles, bits = -2 * np.pi * np.arange(half) / self.frame, half.bit_length() - 1
        arrays = (
            self.taper[: half + 1],
            np.stack([np.cos(angles), np.sin(angles)], axis=1).astype("f"),
            np.array([int(f"{k:0{bits}b}"[::-1], 2) for k in range(half)], np.uint8),
            np.array([(at.min(initial=half), len(at)) for at in used], np.int32),
            self.filters[self.filters > 0],
        )
        fields = [*map(str, (self.frame, self.step, frames, bands))]
        fields += map(c_text.number, (LEAST_PEAK, FLOOR, self.kept, *self.mean, *self.std))
        fields += [stage.array("sound", array) for array in arrays]
        own = stage.record("bs_front_end", "front_end", fields)
        stage.kernels.append(c_text.source(__package__, "log_mel.c"))
        stage.room("levels", "float", 4 * frames * bands)
        stage.room("frame", "float", 4 * self.frame)
        stage.first_row.append(f"bs_log_mel({own}, input, levels, frame);")
        stage.value = f"levels[x * {bands} + c]"
        stage.spend(frames, **self.c_work())

    def c_work(self) -> dict[str, float]:
        """Return the work of one frame in C, in the units of `engine.c.costs.PRICES`."""
        half, bands, shares = self.frame // 2, len(self.filters), int((self.filters > 0).sum())
        turns = half * (half.bit_length() - 1) / 2
        return {
            "plain": 36 * half + 15 * turns + 5 * shares + 35 * bands,
            "convert": 2 * half,
            "multiply": 8 * half + 2 * turns,
            "multiply_add": 2 * turns + shares,
            "add": 6 * half + 4 * turns + 4 * bands,
            "compare": bands,
            "divide": 2 * bands,
            "function": bands,
        }
