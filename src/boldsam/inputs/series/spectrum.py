"""The front end that turns a window of a series into each channel's level and spectrum."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from boldsam._core import c_text
from boldsam.examples.rows import chunks
from boldsam.inputs.arrays.readings import standardized
from boldsam.inputs.arrays.scaling import c_scales
from boldsam.inputs.bands import are_edges, band_edges, band_names, band_powers, c_bands
from boldsam.inputs.preprocessing import Named, Preprocessing, Shape, are_moments, encoded_otherwise
from boldsam.inputs.previews import Preview
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.series.whole_spectrum import WholeSpectrum
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table

_FRAME, _LONGEST_WINDOW = 256, 1 << 20
_FARTHEST = 1e6  # Deviations. A reading is clipped there, so that its square stays finite.
_MOST_FITTED = 1000
# A channel's floor is this share of what its quietest tenth of the bands hold, or else the second.
_FLOOR_SHARE, _FLOOR_OF_STILL = 0.3, 0.01
_ROUNDING = 1e-9
_MEASURES = "mean", "std", "limits", "window", "edges", "floors"


@dataclass(frozen=True, kw_only=True)
class Spectrum(WindowScaling):
    """Turns each standardised channel into its mean, and half the logarithm of each band's power.

    It takes [n, window, channels], or with a `time_axis` of 2 [n, channels, window]. It gives
    [n, channels × (1 + bands)]. A power well below its channel's `floors` counts as silence.
    """

    window: int
    edges: list[int]
    floors: list[float]
    time_axis: int = 1

    scales = ()  # They go with the floors: see `measuring_as`.

    @classmethod
    def fit(cls, scaling: WindowScaling, windows: Any, bands: int, time_axis: int) -> Self:
        """Return the front end with up to so many bands, on top of a scaling of these windows."""
        window = windows.shape[time_axis]
        sizes: dict[str, Any] = {"window": window, "edges": band_edges(min(window, _FRAME), bands)}
        own = cls(**asdict(scaling), **sizes, floors=[], time_axis=time_axis)
        some = chunks(windows[:: -(-len(windows) // _MOST_FITTED)])
        powers = np.concatenate([own._levels_and_powers(part)[1] for part in some])
        heard = [channel[channel > _ROUNDING] for channel in powers.swapaxes(0, 1)]
        floors = [_FLOOR_SHARE * np.quantile(p, 0.1) if len(p) else _FLOOR_OF_STILL for p in heard]
        return replace(own, floors=[float(f"{floor:.2g}") for floor in floors])

    def measuring_as(self, other: "Spectrum") -> Self:
        """Take over another model's scales and bands, if its windows are of this shape."""
        is_alike = (self.window, len(self.mean)) == (other.window, len(other.mean))
        return (
            replace(self, **{key: getattr(other, key) for key in _MEASURES}) if is_alike else self
        )

    @property
    def channel_axis(self) -> int:  # type: ignore[override]
        return 3 - self.time_axis

    @property
    def _frame(self) -> int:
        return min(self.window, _FRAME)

    @property
    def _starts(self) -> np.ndarray:
        """Where the frames start. They cover the window, and overlap by at least half."""
        gaps = -(-2 * (spare := self.window - self._frame) // self._frame)
        return np.arange(gaps + 1) * spare // max(gaps, 1)

    def stored_shape(self, shape: Shape) -> Shape:
        return (self.window, len(self.mean))[:: 1 if self.time_axis == 1 else -1]

    def fits(self, shape: Shape) -> bool:
        return (
            isinstance(self.mean, list)
            and type(self.window) is type(self.time_axis) is int
            and 2 <= self.window <= _LONGEST_WINDOW
            and self.time_axis in ((1,) if self.columns else (1, 2))
            and super().fits((self.window, len(self.mean)))
            and are_edges(self.edges, self._frame)
            and are_moments(self.mean, self.floors, len(self.mean))
            and shape == (len(self.mean) * len(self.edges),)
        )

    def scaled(self, windows: Any) -> np.ndarray:
        """Return the standardised windows, as [n, channels, time]."""
        x = np.moveaxis(np.asarray(windows), self.time_axis, 2)
        return standardized(x, self.table, 1).clip(-_FARTHEST, _FARTHEST)

    def preview(self, example: np.ndarray) -> Preview:
        return Preview(curves=self.scaled(example[None])[0].T)

    def _levels_and_powers(self, windows: Any) -> tuple[np.ndarray, np.ndarray]:
        x = self.scaled(windows)
        levels = x.mean(axis=2, keepdims=True, dtype=float).astype(np.float32)
        frames = (x - levels)[:, :, self._starts[:, None] + np.arange(self._frame)]
        return levels, band_powers(frames, self.edges).mean(axis=2)

    def __call__(self, windows: Any) -> np.ndarray:
        levels, powers = self._levels_and_powers(windows)
        loudness = np.log1p(powers / np.array(self.floors, np.float32)[:, None]) / 2
        return np.concatenate([levels, loudness], 2).reshape(len(levels), -1)

    @cached_property
    def _whole(self) -> WholeSpectrum | None:
        bands = self._frame, self._starts, self.edges, self.floors
        return WholeSpectrum.of(self.table[:, :2], self.limits, *bands)

    @property
    def exponent(self) -> int | None:
        return self._whole.exponent if self._whole else None

    def whole(self, windows: Any) -> np.ndarray:
        assert self._whole
        return self._whole(np.moveaxis(np.asarray(windows), self.time_axis, 2))

    def fixed_bits(self) -> np.ndarray:
        assert self._whole
        return self._whole.scales.bits

    def feature_names(self, shape: Shape) -> list[str]:
        clock = self.clock or {}
        timed = (1 / clock["step"], "Hz") if clock.get("in_seconds") else (self.window, "cycles")
        parts = ["level", *band_names(self.edges, self._frame, *timed)]
        return [f"{name} {part}" for name in self.channel_names(len(self.mean)) for part in parts]

    def may_drift(self, features: int) -> np.ndarray:
        return np.arange(features) % len(self.edges) == 0  # The levels.

    def summary(self) -> str:
        return f"the spectrum, in {len(self.edges) - 1} bands, of {super().summary()}"

    def examples_in_array(self, given: Any, shape: Shape, source: str = "") -> Iterator[np.ndarray]:
        return super().examples_in_array(given, self.stored_shape(shape), source)

    def examples_in_table(self, table: Table, shape: Shape) -> Named:
        return super().examples_in_table(table, self.stored_shape(shape))

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        return super().fitting(reading, self.stored_shape(shape))

    def hop_in(self, shape: Shape) -> Any:
        return super().hop_in(self.stored_shape(shape)) if self.time_axis == 1 else None

    def framing(self, shape: Shape) -> Any:
        return None

    def require_like(self, other: Preprocessing, teacher: Path) -> None:
        if any(getattr(self, key) != getattr(other, key, None) for key in _MEASURES):
            raise encoded_otherwise(teacher)

    def c_input(self, shape: Shape) -> str:
        if self.time_axis == 1:
            return super().c_input(self.stored_shape(shape))
        return f"{len(self.mean)} channels, each with {self.window} steps in its own units"

    def write_c(self, stage: Any) -> None:
        if stage.is_integer:
            assert self._whole
            self._whole.write_c(stage, self.time_axis)
            return
        channels, bands = (
            len(self.mean),
            c_bands(stage, self._frame, self.edges, len(self.mean) * len(self._starts)),
        )
        readings = self.window + len(self._starts) * self._frame
        stage.spend(channels * readings, plain=12, compare=6, add=3, divide=1)
        stage.spend(channels * len(self.edges), plain=10, divide=1, function=1)
        stage.sums(c_text.source(__package__, "spectrum.c"))
        first, stride = ("c", channels) if self.time_axis == 1 else (f"c * {self.window}", 1)
        floors = stage.array("floors", np.array(self.floors, np.float32))
        places = f"input + {first}, {stride}, {self.window}, {len(self._starts)}"
        scales = f"{c_scales(stage, self.table)} + 7 * c, {floors}[c]"
        stage.call = (
            f"for (c = 0; c < {channels}; c++)\n"
            f"    bs_spectrum({bands}, {places}, {scales}, frame, sums + c * {len(self.edges)});"
        )
