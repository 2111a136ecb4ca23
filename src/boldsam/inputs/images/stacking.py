"""Bringing images of any sizes and colours to one shape, without holding them in memory."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.cpu import usable_cores
from boldsam._core.progress import counted
from boldsam._core.threads import run_in_parts
from boldsam.examples.labelled import Range
from boldsam.examples.rows import Spool
from boldsam.inputs.images.decoding import fitted_image, for_model
from boldsam.inputs.images.depth import is_widened, range_for, to_levels
from boldsam.inputs.preprocessing import Shape
from boldsam.sources.losses import Loss, Losses
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading

_SAMPLE = 64
_LARGEST_KEPT, _USUAL_SIDE = 224, 64
_LEAST_SIDE, _LONGEST = 16, 2048
_SAME_SHAPE, _OBLONG = 0.03, 1.55  # A relative difference, and a ratio beyond a camera's 3:2.
_STRAY_FACTOR = 8
_LEAST_FOR_THREADS, _MOST_THREADS = 200 * 200, 8


def _common_size(sizes: list[tuple[int, ...]], keeps_shape: bool) -> tuple[int, ...]:
    """Choose a height and width for images of these sizes.

    It has their proportions if most share those, or are oblong. Mixed snapshots get a square.
    """
    ((size, count),) = Counter(sizes).most_common(1)
    if 2 * count > len(sizes) and max(size) <= _LARGEST_KEPT:
        return size
    ratios, short = np.log([width / height for height, width in sizes]), median_low(map(min, sizes))
    usual = np.median(ratios)
    is_shared = np.mean(abs(ratios - usual) < _SAME_SHAPE) > 0.5
    ratio = math.exp(abs(usual))
    if not (keeps_shape and abs(usual) > _SAME_SHAPE and (is_shared or ratio > _OBLONG)):
        return (min(_USUAL_SIDE, short),) * 2
    short = min(
        short, max(round(_USUAL_SIDE / ratio**0.5), _LEAST_SIDE), int(_LONGEST / ratio) or 1
    )
    return (short, min(round(short * ratio), _LONGEST))[:: 1 if usual > 0 else -1]


def _extremes(pixels: np.ndarray, skips_strays: bool) -> np.ndarray:
    """Return the least and the greatest value, and then the same without a few stray pixels."""
    strays = min(1 + pixels.size // 1000, (pixels.size - 1) // 2) * skips_strays
    places = [0, -1, strays, -1 - strays]
    return np.partition(pixels, places, axis=None)[places]


class _Picture(NamedTuple):
    name: object
    pixels: np.ndarray
    lost: set[Loss]
    deep: np.ndarray | None  # Its `_extremes`, if it has over 8 bits.
    is_widened: bool


def stacked(
    items: Any, decode: Callable[[Any, set[Loss], bool], np.ndarray], reading: Reading
) -> tuple[np.ndarray, Range]:
    """Decode images into one memory-mapped array, and return it with its `Pool.pixel_range`.

    An item is a name, and what `decode` takes. The array is grey unless some pixel has a colour. If
    `reading` gives no size a sample decides: the first items, if they can be read only once.
    """
    if isinstance(items, Iterator):
        items = chain(sample := list(islice(items, _SAMPLE)), items)
    else:
        sample = items[:: -(-len(items) // _SAMPLE)]
    size = reading.image_size or (reading.like and reading.like[1:])
    sizes = [decode(item, set(), False).shape[:2] for item in (sample[:2] if size else sample)]
    follows, given = reading.rules.follows_photos, reading.pixel_range
    size = size or _common_size(sizes, keeps_shape=follows)

    def fit(item: Any) -> _Picture:
        pixels = whole = decode(item, lost := set[Loss](), follows and given is not None)
        channels = 1 if reading.grey or pixels.shape[2] < 3 else 3
        shape = (reading.like[0] if reading.like else channels, *size)
        deep = None if whole.dtype == np.uint8 else _extremes(whole, follows)
        if isinstance(given, str):
            pixels = fitted_image(pixels, shape, lost)
        else:
            pixels = for_model(pixels, shape, given, lost)
        if not reading.like and (pixels == pixels[..., :1]).all():
            pixels = pixels[..., :1]
        lost -= {Loss.COLOUR} if reading.grey else set()
        return _Picture(item[0], pixels, lost, deep, is_widened(whole))

    are_large = any(height * width >= _LEAST_FOR_THREADS for height, width in sizes)
    threads = min(_MOST_THREADS, usable_cores()) if are_large else 1
    items = iter(counted(items, "Reading images", "images"))
    spool, losses, waiting = Spool(np.uint8, (*size, 1)), Losses("images"), _Waiting(size)
    while batch := list(islice(items, 4 * threads)):
        parts = run_in_parts(lambda a, b: list(map(fit, batch[a:b])), len(batch), 1, threads)
        for picture in chain(*parts):
            losses.add(picture.name, picture.lost)
            pixels = waiting.stand_in(picture)
            if pixels.shape[2] > spool.shape[2]:
                spool = Spool(np.uint8, pixels.shape).extend(spool.finish())
            spool.extend(pixels[None])
    losses.warn(size)
    if isinstance(given, str):
        return waiting.filled_in(spool.finish())
    return spool.finish(), given if waiting.extremes else None


class _Waiting:
    """Holds the images of over 8 bits until the range of them all is known."""

    def __init__(self, size: tuple[int, ...]) -> None:
        self.extremes: list[np.ndarray] = []
        self._are_widened = True
        self._spool, self._is_deep = Spool(np.float32, (*size, 1)), list[bool]()

    def stand_in(self, picture: _Picture) -> np.ndarray:
        self._is_deep.append(picture.pixels.dtype != np.uint8)
        if picture.deep is not None:
            self.extremes.append(picture.deep)
            self._are_widened &= picture.is_widened
        if not self._is_deep[-1]:
            return picture.pixels
        if picture.pixels.shape[2] > self._spool.shape[2]:
            self._spool = Spool(np.float32, picture.pixels.shape).extend(self._spool.finish())
        self._spool.extend(picture.pixels[None])
        return np.zeros(self._spool.shape, np.uint8)

    def filled_in(self, images: np.ndarray) -> tuple[np.ndarray, Range]:
        if not self.extremes:
            return images, None
        values, usual = np.split(np.array(self.extremes), 2, axis=1)
        # Hot pixels are clipped, since they would leave only a few levels for all the others.
        if 0 < _STRAY_FACTOR * np.ptp(usual.astype(float)) < np.ptp(values.astype(float)):
            values = usual
        if self._are_widened:
            values = np.array([0, 65535])
        least, most, are_whole = float(values.min()), float(values.max()), values.dtype.kind != "f"
        # Beside 8-bit images, black must stay black.
        low, high = found = range_for(
            least if all(self._is_deep) else min(0, least), most, are_whole
        )
        if (step := (high - low) / 256) > are_whole and not self._are_widened:
            bits = f"{math.ceil(math.log2(most - least + 1))} bits of" if are_whole else "32-bit"
            warnings.warn(
                f"the images hold {bits} values, from {least:g} to {most:g}, and are read in 8 "
                f"bits, with one level for every {step:g}. If finer detail matters, use floats in "
                "NPZ",
                stacklevel=3,
            )
        deep, spool = iter(self._spool.finish()), Spool(np.uint8, images.shape[1:])
        for image, is_deep in zip(images, self._is_deep, strict=True):
            spool.extend((to_levels(next(deep), found, set()) if is_deep else image)[None])
        return spool.finish(), found


def resized(pool: Pool, shape: Shape, grey: bool = False) -> Pool:
    """Bring a pool of images that all have one size to (channels, height, width).

    With `grey`, the loss of colours is meant, and gives no warning.
    """
    if (inputs := pool.some_inputs).shape[1:] == (*shape[1:], shape[0]):
        return pool
    named = [(f"image {at}", image) for at, image in enumerate(inputs)]
    inputs, _ = stacked(named, lambda item, *_: item[1], Reading(like=shape, grey=grey))
    return replace(pool, examples=replace(pool.examples, inputs=inputs))


def found_arrays(
    source: Path, files: list[Path], reading: Reading, decode: Callable[[], Pool]
) -> Found:
    """Return the `Found` for a file of plain image arrays, keyed by only the options it uses."""
    reading.refuse_columns(source)
    plain = Reading(
        reading.image_size, copies=reading.copies, reader=reading.reader, grey=reading.grey
    )
    return Found(source, files, plain, decode)
