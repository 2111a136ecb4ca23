"""From uint8 images to what a model takes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_CHUNK = 1024


@dataclass(frozen=True)
class Standardization:
    """(pixel/255 − mean)/std, for each channel."""

    mean: list[float]
    std: list[float]

    @classmethod
    def fit(cls, images: np.ndarray) -> Self:
        """From whole-number histograms, so that the order of the images changes nothing."""
        counts = np.zeros((images.shape[-1], 256), np.int64)
        for start in range(0, len(images), _CHUNK):
            for channel, histogram in enumerate(counts):
                histogram += np.bincount(
                    images[start : start + _CHUNK, ..., channel].ravel(), None, 256
                )
        levels = np.arange(256) / 255
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = (shares * levels).sum(axis=1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return cls(mean.tolist(), np.where(std > 0, std, 1).tolist())

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 [n, height, width, channels] to float32 [n, channels, height, width]."""
        # Whole rows at once: NumPy is slow to broadcast over a last axis of three.
        row = (images.shape[2], 1)
        mean, std = (np.tile(np.array(v, np.float32), row) for v in (self.mean, self.std))
        x = images.astype(np.float32)
        x -= 255 * mean
        x /= 255 * std
        return x.transpose(0, 3, 1, 2)
