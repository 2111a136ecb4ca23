"""Bringing images of over 8 bits down to 256 levels."""

import math

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Range
from boldsam.sources.losses import Loss

_LEVELS = 256


def is_widened(pixels: np.ndarray) -> bool:
    """Return whether these 16-bit pixels are 8-bit ones with each byte written twice."""
    return pixels.dtype == np.uint16 and not (pixels % 257).any()


def range_for(least: float, most: float, are_whole: bool) -> list[float]:
    """Return a range that holds these values, is a power of two wide, and starts at 0 if it can.

    It is coarse, so that a few more images seldom change it, and later ones find room in it.
    """
    width = 2.0 ** math.ceil(math.log2(max(most - least, abs(most) / 2**24, 1e-30)))
    width = max(width, _LEVELS * are_whole)
    while True:
        for low in (0.0, math.floor(4 * least / width) * width / 4):
            if low <= least and most < low + width:
                return [low, low + width]
        width *= 2


def to_levels(pixels: np.ndarray, pixel_range: Range, lost: set[Loss]) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixel_range is None:
        if pixels.dtype != np.uint16:
            raise InputError("the model has no range for 32-bit pixels: save the image in 8 bits")
        if not is_widened(pixels):
            lost.add(Loss.LOW_BITS)
        return (pixels >> 8).astype(np.uint8)
    low, high = pixel_range
    # The 1e-3 keeps a rounding error in scaling from dropping a value to the level below.
    levels = np.floor((pixels.astype(float) - low) * (_LEVELS / (high - low)) + 1e-3)
    if levels.min() < 0 or levels.max() > _LEVELS:
        lost.add(Loss.CLIPPED)
    return levels.clip(0, _LEVELS - 1).astype(np.uint8)
