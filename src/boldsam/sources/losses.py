"""Warnings about what an image or a clip loses on its way to a model's input."""

import math
import warnings
from collections import Counter
from enum import Enum

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.images.standardization import Range

_LEVELS = 256


class Loss(Enum):
    EDGES = (
        "the edges were cut off, to fill {width}×{height} pixels. If they matter, train with an "
        "--image-size WIDTHxHEIGHT in the images' proportions"
    )
    ALPHA = (
        "the transparent parts were laid on white, which drops the alpha channel and hides what "
        "is white. If that matters, give the images a ground"
    )
    FRAMES = "only the first frame was read. If the others matter, save each as a file"
    CHANNELS = "the channels beyond the colours were dropped. If they matter, use arrays in NPZ"
    COLOUR = "the colours were dropped, as the model takes grey"
    DEEP_COLOUR = (
        "only the top 8 bits of each colour were read. If the rest matter, train on PNG or "
        "TIFF files of plain, opaque RGB"
    )
    LOW_BITS = (
        "only the top 8 of 16 bits were read, as the model has no range for such images. If the "
        "rest matter, train on them anew"
    )
    CLIPPED = "values beyond the range of the training images were clipped to it"
    STRETCH = (
        "only the loudest stretch was read, as the model's window is shorter. To hear all, train "
        "with a longer --window, or predict with --hop"
    )


class Losses:
    """Counts each loss over many images, for one warning each."""

    def __init__(self, things: str = "images") -> None:
        self._things, self._images = things, 0
        self._counts: Counter[Loss] = Counter()
        self._examples: dict[Loss, object] = {}

    def add(self, name: object, lost: set[Loss]) -> None:
        self._images += 1
        self._counts.update(lost)
        self._examples = dict.fromkeys(lost, name) | self._examples

    def warn(self, shape: tuple[int, ...]) -> None:
        for loss in filter(self._counts.get, Loss):
            count = f"{self._counts[loss]:,} of {self._images:,} {self._things}"
            which = f"{count}, such as " * (self._images > 1)
            what = loss.value.format(height=(1, *shape)[-2], width=shape[-1])
            warnings.warn(f"in {which}{self._examples[loss]}, {what}", stacklevel=3)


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
