"""Each corruption with its constants for severities 1 to 5, which are those of CIFAR-10-C."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from boldsam._core.checks import check_name, whole
from boldsam.data.corruptions import geometry, pixels, weather
from boldsam.data.corruptions.draws import Draws
from boldsam.errors import InputError
from boldsam.examples.rows import chunks

_LEVELS: dict[Callable[..., np.ndarray], list[Any]] = {
    pixels.gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.10],
    pixels.shot_noise: [500, 250, 100, 75, 50],
    pixels.impulse_noise: [0.01, 0.02, 0.03, 0.05, 0.07],
    geometry.defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    geometry.glass_blur: [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    geometry.motion_blur: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    geometry.zoom_blur: [1.06, 1.11, 1.15, 1.2, 1.25],
    weather.snow: [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    weather.frost: [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    weather.fog: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    pixels.brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    pixels.contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
    geometry.elastic_transform: [
        (0, 0, 0.08),
        (0.05, 0.2, 0.07),
        (0.08, 0.06, 0.06),
        (0.1, 0.04, 0.05),
        (0.1, 0.03, 0.03),
    ],
    geometry.pixelate: [0.95, 0.9, 0.85, 0.75, 0.65],
    pixels.jpeg_compression: [80, 65, 58, 50, 40],
}

CORRUPTIONS = tuple(function.__name__ for function in _LEVELS)
"""The names that `corrupt` takes, as CIFAR-10-C has them."""
SEVERITIES = range(1, 6)


def corrupted_chunks(images: Any, name: str, severity: int, seed: int) -> Iterator[np.ndarray]:
    number, start = CORRUPTIONS.index(name), 0
    function, levels = list(_LEVELS.items())[number]
    constants = np.atleast_1d(np.array(levels[severity - 1], object))
    for chunk in chunks(images):
        draws = Draws([seed, number, severity], range(start, start := start + len(chunk)))
        yield pixels.as_bytes(function(chunk / np.float32(255), draws, *constants))


def can_corrupt(inputs: Any) -> bool:
    """Say whether a data set's inputs are images, which alone can be corrupted."""
    return inputs.dtype == np.uint8


def corrupt(images: np.ndarray, name: str, severity: int = 3, seed: int = 0) -> np.ndarray:
    """Return a copy of uint8 images of [n, height, width, channels] under one of `CORRUPTIONS`.

    The severity is from 1 to 5. Each image's result follows from the seed and its position alone.
    These are close to CIFAR-10-C's, and never equal to them.
    """
    check_name("corruption", name, CORRUPTIONS)
    severity, seed = whole("severity", severity, 1, len(SEVERITIES)), whole("seed", seed)
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or 0 in images.shape[1:]:
        raise InputError(
            "corruptions take uint8 images of shape [n, height, width, channels], not "
            f"{images.dtype} of shape {list(images.shape)}"
        )
    return np.concatenate([images[:0], *corrupted_chunks(images, name, severity, seed)])
