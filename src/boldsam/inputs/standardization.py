"""From stored examples to what a model takes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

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
    """(x − mean)/std for floats, along axis 1: a table's columns, or a signal's channels."""

    mean: list[float]
    std: list[float]
    columns: list[str] | None

    @classmethod
    def fit(cls, inputs: Any, columns: Sequence[str] | None) -> Self:
        def mean_of(values: Iterator[np.ndarray]) -> np.ndarray:
            total = sum(v.reshape(len(v), inputs.shape[1], -1).sum((0, 2), float) for v in values)
            return np.asarray(total) * inputs.shape[1] / np.prod(inputs.shape)

        mean = mean_of(chunks(inputs))
        centre = mean.reshape(-1, *[1] * (inputs.ndim - 2))
        std = np.sqrt(mean_of((chunk - centre) ** 2 for chunk in chunks(inputs)))
        varies = std > np.maximum(1e-9 * abs(mean), 1e-29)
        names = None if columns is None else list(columns)
        return cls(mean.tolist(), np.where(varies, std, 1).tolist(), names)

    def __call__(self, inputs: Any) -> np.ndarray:
        mean, std = (np.reshape(v, (-1, *[1] * (inputs.ndim - 2))) for v in (self.mean, self.std))
        return ((np.asarray(inputs) - mean) / std).astype(np.float32)


Preprocessing = Standardization | DeepStandardization | Scaling


def preprocessing_from(stored: Mapping[str, Any]) -> Preprocessing:
    if "columns" in stored:
        return Scaling(**stored)
    return (DeepStandardization if "pixel_range" in stored else Standardization)(**stored)


def pixel_range_of(preprocessing: Preprocessing) -> Range:
    return getattr(preprocessing, "pixel_range", None)
