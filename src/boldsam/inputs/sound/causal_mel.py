"""The front end for sound whose frames depend only on what came before, in NumPy and in C."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boldsam._core import c_text
from boldsam.inputs.preprocessing import Framing, Shape
from boldsam.inputs.sound.bands import BANDS, OCTAVE, Bands
from boldsam.inputs.sound.clips import Clips

_FRAME, _STEP = 0.032, 0.02  # Seconds.
_DEPTH = 11 * OCTAVE  # The quietest that counts lies 33 dB below the recent peak,
_FALL = 8 * OCTAVE  # which falls by 24 dB a second.
_LEAST = 42 * OCTAVE  # The level of noise that is too faint for 16 bits.
_SLOWEST = 4  # A band's mean follows its level over about 2⁴ frames.
_UNIT = 4 * OCTAVE  # The model's inputs count in steps of 12 dB.
_CLIPS_AT_ONCE = 16


class _Leveller:
    """Takes the gain, and most of each band's recent mean, out of levels of [n, time, bands].

    A quarter of the mean stays, so that a steady sound keeps the shape of its spectrum.
    """

    def __init__(self, fall: int) -> None:
        self._fall, self._heard = fall, 0
        self._peak: Any = 0
        self._means: Any = 0  # Times 16.

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        falls = self._fall * np.arange(1, levels.shape[1] + 1, dtype=np.int32)[:, None]
        raised = np.maximum(levels.max(axis=2, keepdims=True) + falls, self._peak)
        peaks = np.maximum.accumulate(raised, axis=1) - falls
        floors = np.maximum(peaks - _DEPTH, _LEAST)
        levels, self._peak = np.maximum(levels, floors), peaks[:, -1:]
        goals, means = (np.ascontiguousarray(x.swapaxes(0, 1)) << 4 for x in (levels, floors))
        for goal, floor in zip(goals, means, strict=True):  # Each goal becomes that frame's mean.
            own = np.maximum(self._means, floor)
            goal -= own
            goal >>= min(self._heard.bit_length(), _SLOWEST)
            goal += own
            self._means, self._heard = goal, self._heard + 1
        means = goals.swapaxes(0, 1)
        overall = means.sum(axis=2, keepdims=True, dtype=np.int32) // levels.shape[2]
        return (levels - (3 * means + overall >> 6)).astype(np.float32) / _UNIT


@dataclass(frozen=True)
class CausalMel(Clips):
    """The front end for streams of sound: log-mel levels, against those just before.

    It takes int16 [n, samples] and gives float32 [n, 1, frames, bands]. All of it is in whole
    numbers, so C gives the same bits. The packed format's page has the formulas.
    """

    rate: int
    samples: int
    frame: int
    step: int
    bands: int

    @classmethod
    def of(cls, rate: int, samples: int) -> Self:
        return cls(rate, samples, int(_FRAME * rate), int(_STEP * rate), BANDS[rate])

    def fits(self, shape: Shape) -> bool:
        return self.has_sizes(shape) and self.step <= self.frame

    @cached_property
    def spectrum(self) -> Bands:
        return Bands(self.rate, self.frame, self.bands)

    def _leveller(self) -> _Leveller:
        return _Leveller(_FALL * self.step // self.rate)

    def _band_levels(self, clips: Any) -> np.ndarray:
        found = np.empty((len(clips), self.frames_in(clips.shape[1]), self.bands), np.int32)
        for at in range(0, len(clips), _CLIPS_AT_ONCE):
            part = np.asarray(clips[at : at + _CLIPS_AT_ONCE])
            frames = sliding_window_view(part, self.frame, 1)[:, :: self.step]
            own = self.spectrum(frames.reshape(-1, self.frame))
            found[at : at + len(part)] = own.reshape(len(part), -1, self.bands)
        return found

    def __call__(self, clips: Any) -> np.ndarray:
        return self._leveller()(self._band_levels(clips))[:, None]

    @property
    def exponent(self) -> int:
        return 1 - _UNIT.bit_length()

    def whole(self, clips: Any) -> np.ndarray:
        return (self(clips) * _UNIT).astype(np.int16)

    def powers(self, clips: Any) -> np.ndarray:
        """Return the power in each band of each frame, as [n, frames, bands]. Silence gives 1."""
        return np.exp2((self._band_levels(clips) - _LEAST).clip(0).astype(np.float32) / OCTAVE)

    def levels(self, powers: np.ndarray) -> np.ndarray:
        """Turn powers, which augmentation may have changed, into the model's input."""
        levels = np.log2(np.maximum(powers, 1)) * OCTAVE + (_LEAST + 0.5)
        return self._leveller()(levels.astype(np.int32))[:, None]

    def framing(self, shape: Shape) -> Framing:
        return Framing(self.frame, self.step, self.bands)

    def framer(self, is_whole: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        leveller = self._leveller()
        return lambda samples: leveller(self._band_levels(samples[None]))[0]

    def write_c(self, stage: Any) -> None:
        """Make the stage turn a window of samples into its frames."""
        _, frames, bands = self.shape
        self._c_parts(stage)
        stage.room("levels", "bs_sum", 4 * frames * bands)
        stage.room("recent", "int32_t", 4 * (bands + 2))
        stage.first_row.append(f"bs_frames(&front_end, input, {frames}, recent, z, levels);")
        stage.value = f"levels[x * {bands} + c]" + _in_units(stage)

    def write_c_frame(self, stage: Any) -> None:
        self._c_parts(stage)
        stage.room("recent", "int32_t", 4 * (self.bands + 2), "kept")
        stage.room("sums", "bs_sum", 4 * self.bands)
        stage.call = "bs_frame(&front_end, input, recent, z, sums);"
        stage.value += _in_units(stage)

    def _c_parts(self, stage: Any) -> None:
        own = self.spectrum
        used = [np.flatnonzero(band) for band in own.shares]
        arrays = (
            own.taper.astype(np.int16),
            own.turns.astype(np.int16),
            own.order.astype(np.uint8),
            np.array([(at.min(initial=len(own.order) - 1), len(at)) for at in used], np.uint8),
            own.shares[own.shares > 0].astype(np.uint8),
        )
        sizes = self.frame, self.step, self.bands, _FALL * self.step // self.rate
        fields = list(map(str, (*sizes, _DEPTH, _LEAST, _SLOWEST)))
        fields += [stage.array("sound", array) for array in arrays]
        stage.record("bs_causal_mel", "front_end", fields)
        stage.kernels.append(c_text.source(__package__, "causal_mel.c"))
        frames, passes = np.prod(stage.job.shape) / self.bands, self.frame.bit_length() - 4
        stage.spend(frames * self.frame, sample=1, butterfly=passes / 4)
        stage.spend(frames * self.bands, plain=100)
        stage.spend(frames * self.bands * (not stage.is_integer), convert=1, multiply=1)
        stage.room("z", "int32_t", 4 * (self.frame + self.bands))


def _in_units(stage: Any) -> str:
    """Return the C that turns a whole level into what the model takes."""
    return "" if stage.is_integer else f" * {c_text.number(1 / _UNIT)}"
