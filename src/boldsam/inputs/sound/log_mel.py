"""The front end that turns clips of sound into spectrograms, in NumPy and in C."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.examples.rows import chunks
from boldsam.inputs.preprocessing import are_moments
from boldsam.inputs.sound.clips import Clips
from boldsam.inputs.sound.recordings import FULL_SCALE

LONGEST_WINDOW = 30  # Seconds.
# The quietest that counts, beside the clip's loudest band: 50 dB below it.
FLOOR = 1e-5
# The loudest band is taken to be at least this, so that near silence is not blown up.
LEAST_PEAK = 1e-6

# In seconds. Frames that overlap gained little, and cost half as much again.
_FRAME = _STEP = 0.032
_BANDS = {8000: 24, 16000: 32}
_LOWEST, _HIGHEST_SHARE = 60, 0.475  # In hertz, and of the rate: resampling dulls what is above.
_CLIPS_AT_ONCE, _MOST_FITTED = 16, 1000

RATES = tuple(_BANDS)


@dataclass(frozen=True)
class LogMel(Clips):
    """The front end for sound, which turns clips into log-mel spectrograms.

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

    scales = "mean", "std"

    @classmethod
    def of(cls, rate: int, samples: int) -> Self:
        """Return the front end for clips of this rate and length, before it is fitted."""
        return cls([0.0], [1.0], rate, samples, int(_FRAME * rate), int(_STEP * rate), _BANDS[rate])

    @classmethod
    def fit(cls, clips: Any, rate: int) -> Self:
        plain = cls.of(rate, clips.shape[1])
        squares = [np.square(plain(part)).mean((1, 2, 3)) for part in chunks(clips[:_MOST_FITTED])]
        return replace(plain, std=[round(float(np.concatenate(squares).mean()) ** 0.5, 3) or 1.0])

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, (self.samples - self.frame) // self.step + 1, self.bands

    def fits(self, shape: tuple[int, ...]) -> bool:
        sizes = self.rate, self.samples, self.frame, self.step, self.bands
        return (
            all(type(size) is int and size > 0 for size in sizes)
            and self.rate in RATES
            and self.frame in (256, 512)
            and self.frame <= self.samples <= LONGEST_WINDOW * self.rate
            and self.bands <= self.frame // 8
            and self.shape == shape
            and are_moments(self.mean, self.std, 1)
        )

    @cached_property
    def taper(self) -> np.ndarray:
        """Return the Hann window for a frame, which also scales the samples to at most 1."""
        return (np.hanning(self.frame + 1)[:-1] / FULL_SCALE).astype(np.float32)

    @cached_property
    def filters(self) -> np.ndarray:
        """Return the mel filters as [bands, frequencies]: triangles, evenly spaced in mels."""
        ends = np.log1p(np.array([_LOWEST, _HIGHEST_SHARE * self.rate]) / 700)
        edges = 700 * np.expm1(np.linspace(ends[0], ends[1], self.bands + 2))[:, None]
        hertz, widths = np.fft.rfftfreq(self.frame, 1 / self.rate), np.diff(edges, axis=0)
        rising, falling = (hertz - edges[:-2]) / widths[:-1], (edges[2:] - hertz) / widths[1:]
        return np.minimum(rising, falling).clip(0).astype(np.float32)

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
        """Turn powers into log levels, without the clip's loudness or each band's mean."""
        peaks = powers.max(axis=(1, 2), keepdims=True, initial=LEAST_PEAK)
        logs = np.log(powers / peaks + FLOOR)
        logs -= logs.mean(axis=1, keepdims=True)
        return ((logs - self.mean[0]) / self.std[0])[:, None]

    def __call__(self, clips: Any) -> np.ndarray:
        return self.levels(self.powers(clips))

    def write_c(self, stage: Any) -> None:
        """Make the stage turn samples of sound into a log-mel spectrogram."""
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
        fields += map(c_text.number, (LEAST_PEAK, FLOOR, *self.mean, *self.std))
        fields += [stage.array("sound", array) for array in arrays]
        stage.constants.append(f"static const bs_front_end front_end = {c_text.braced(fields)};")
        stage.kernels.append(c_text.source(__package__, "log_mel.c"))
        stage.room("levels", "float", 4 * frames * bands)
        stage.room("frame", "float", 4 * self.frame)
        stage.first_row.append("bs_log_mel(&front_end, input, levels, frame);")
        stage.value = f"levels[x * {bands} + c]"
