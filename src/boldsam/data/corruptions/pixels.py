"""Corruptions of pixels' values. Images are floats from 0 to 1, of [n, height, width, channels]."""

import io

import numpy as np
from PIL import Image

from boldsam.data.corruptions.draws import Draws


def gaussian_noise(x: np.ndarray, draws: Draws, std: float) -> np.ndarray:
    return x + std * draws.normal(*x.shape[1:])


def shot_noise(x: np.ndarray, draws: Draws, photons: int) -> np.ndarray:
    counts = [g.poisson(image * photons) for g, image in zip(draws.generators, x, strict=True)]
    return np.stack(counts) / photons


def impulse_noise(x: np.ndarray, draws: Draws, share: float) -> np.ndarray:
    chance = draws.uniform(0, 1, *x.shape[1:])
    return np.where(chance < share, chance < share / 2, x)


def brightness(x: np.ndarray, draws: Draws, added: float) -> np.ndarray:
    """Brighten the images by raising their value in HSV, which keeps hue and saturation."""
    value = x.max(axis=-1, keepdims=True)
    shade = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return shade * np.minimum(value + added, 1)


def contrast(x: np.ndarray, draws: Draws, factor: float) -> np.ndarray:
    mean = x.mean(axis=(1, 2), keepdims=True)
    return mean + factor * (x - mean)


def jpeg_compression(x: np.ndarray, draws: Draws, quality: int) -> np.ndarray:
    def compressed(pixels: np.ndarray) -> np.ndarray:
        if pixels.ndim == 3 and pixels.shape[2] != 3:
            return np.dstack([compressed(channel) for channel in np.moveaxis(pixels, -1, 0)])
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    return np.stack([compressed(image) for image in as_bytes(x)]) / 255


def as_bytes(x: np.ndarray) -> np.ndarray:
    return np.rint(255 * x.clip(0, 1)).astype(np.uint8)
