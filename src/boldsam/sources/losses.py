"""Warnings about what an image or a clip loses on its way to a model's input."""

import warnings
from collections import Counter
from enum import Enum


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
    """Counts what many examples have lost, so that each sort of loss gets one warning."""

    def __init__(self, things: str) -> None:
        self._things, self._total = things, 0
        self._counts: Counter[Loss] = Counter()
        self._examples: dict[Loss, object] = {}

    def add(self, name: object, lost: set[Loss]) -> None:
        self._total += 1
        self._counts.update(lost)
        self._examples = dict.fromkeys(lost, name) | self._examples

    def warn(self, shape: tuple[int, ...]) -> None:
        for loss in filter(self._counts.get, Loss):
            count = f"{self._counts[loss]:,} of {self._total:,} {self._things}"
            which = f"{count}, such as " * (self._total > 1)
            what = loss.value.format(height=(1, *shape)[-2], width=shape[-1])
            warnings.warn(f"in {which}{self._examples[loss]}, {what}", stacklevel=3)
