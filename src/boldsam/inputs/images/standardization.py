"""From stored examples to what a model takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from boldsam.inputs.arrays.readings import are_limits, sampled, scale_of, scale_table, standardized
from boldsam.inputs.tables.timeline import is_clock

# The values of an image of over 8 bits that become level 0 and, just above the last, level 256.
Range = Sequence[float] | None

_CHUNK_VALUES = 1 << 21


def chunks(inputs: Any) -> Iterator[np.ndarray]:
    """A few MB at a time, since the whole may not fit in memory."""
    size = max(1, _CHUNK_VALUES // max(1, math.prod(inputs.shape[1:])))
    return (np.asarray(inputs[at : at + size]) for at in range(0, len(inputs), size))


def shape_mismatch(shape: tuple[int, ...], given: np.ndarray) -> str:
    """The end of a message about a batch whose examples should have this shape."""
    wanted = ", ".join(map(str, ("n", *shape)))
    return f"shape [{wanted}], not {given.dtype} of shape {list(given.shape)}"


def is_float32(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= float(np.finfo("float32").max)


def are_moments(mean: Any, std: Any, count: int) -> bool:
    return (
        all(isinstance(values, list) and len(values) == count for values in (mean, std))
        and all(is_float32(value) and abs(value) < 1e30 for value in mean + std)
        and min(std) > 1e-30
    )


def are_columns(names: Any, shape: tuple[int, ...]) -> bool:
    """Say whether a file's `columns` are None, or name each input of this shape once."""
    return names is None or (
        isinstance(names, list)
        and all(isinstance(name, str) for name in names)
        and shape == (len(names),) == (len(set(names)),)
    )


@dataclass(frozen=True)
class Standardization:
    """(pixel/255 − mean)/std, for each channel."""

    mean: list[float]
    std: list[float]
    columns: ClassVar[None] = None

    @classmethod
    def fit(cls, images: Any) -> Self:
        """From whole-number histograms, so that the order of the images changes nothing."""
        counts = np.zeros((images.shape[-1], 256), np.int64)
        for chunk in chunks(images):
            for channel, histogram in enumerate(counts):
                histogram += np.bincount(chunk[..., channel].ravel(), None, 256)
        levels = np.arange(256) / 255
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = (shares * levels).sum(axis=1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return cls(mean.tolist(), np.where(std > 0, std, 1).tolist())

    def __call__(self, images: Any) -> np.ndarray:
        """uint8 [n, height, width, channels] to float32 [n, channels, height, width]."""
        # Whole rows at once: NumPy is slow to broadcast over a last axis of three.
        row = (images.shape[2], 1)
        mean, std = (np.tile(np.array(v, np.float32), row) for v in (self.mean, self.std))
        x = np.asarray(images).astype(np.float32)
        x -= 255 * mean
        x /= 255 * std
        return x.transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class DeepStandardization(Standardization):
    """For a model of images of over 8 bits, whose values in `pixel_range` become the 256 levels."""

    pixel_range: list[float]


@dataclass(frozen=True)
class Scaling:
    """(x − mean)/std for floats, along axis 1: a table's columns, or a signal's channels.

    `limits` keep a wild reading from drowning the others, as `readings.standardized` says.
    """

    mean: list[float]
    std: list[float]
    columns: list[str] | None
    limits: list[list[int]] | None = None

    def fits(self, shape: tuple[int, ...]) -> bool:
        return (
            are_moments(self.mean, self.std, shape[0])
            and are_limits(self.limits, shape[0])
            and are_columns(self.columns, shape)
        )

    @cached_property
    def table(self) -> np.ndarray:
        return scale_table(self.mean, self.std, self.limits)

    def __call__(self, inputs: Any) -> np.ndarray:
        return standardized(np.asarray(inputs), self.table, 1)


@dataclass(frozen=True)
class WindowScaling:
    """(x − mean)/std for each channel of [n, time, channels].

    From a table, windows start every `hop` rows, and anew where the column `group` changes.
    """

    mean: list[float]
    std: list[float]
    columns: list[str] | None
    hop: int
    group: str | None
    clock: dict[str, Any] | None = None  # As `Data.clock`.
    limits: list[list[int]] | None = None  # As `Scaling.limits`.

    def fits(self, shape: tuple[int, ...]) -> bool:
        is_cut = type(self.hop) is int and self.hop > 0 and isinstance(self.group, str | None)
        scaling = Scaling(self.mean, self.std, self.columns, self.limits)
        return is_cut and is_clock(self.clock) and len(shape) == 2 and scaling.fits(shape[1:])

    @cached_property
    def table(self) -> np.ndarray:
        return scale_table(self.mean, self.std, self.limits)

    def __call__(self, windows: Any) -> np.ndarray:
        return standardized(np.asarray(windows), self.table, 2)


def scales_of(inputs: Any, labels: np.ndarray, axis: int) -> dict[str, Any]:
    """Return the `mean`, `std` and `limits` of the channels along `axis`."""
    inputs, classes = sampled(inputs, labels)
    found = [scale_of(own.reshape(len(own), -1), classes) for own in np.moveaxis(inputs, axis, 0)]
    return dict(zip(("mean", "std", "limits"), map(list, zip(*found, strict=True)), strict=True))
