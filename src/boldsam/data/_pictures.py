"""Bringing images of any sizes and colours to one shape, without holding them in memory."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from statistics import median_low
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from boldsam.data._pool import Pool, Reading
from boldsam.data._rows import Spool
from boldsam.errors import InputError
from boldsam.inputs.images import fitted
from boldsam.inputs.kinds import IMAGES

SAMPLE = 64

_LARGEST_KEPT, _USUAL_SIDE = 224, 64
_LEAST_FOR_THREADS, _MOST_THREADS = 200 * 200, 8


def _common_size(sizes: list[tuple[int, ...]]) -> tuple[int, ...]:
    ((size, count),) = Counter(sizes).most_common(1)
    if 2 * count > len(sizes) and max(size) <= _LARGEST_KEPT:
        return size
    return (min(_USUAL_SIDE, median_low(map(min, sizes))),) * 2


def stacked(
    items: Iterable[Any],
    decode: Callable[[Any], np.ndarray],
    reading: Reading,
    count: int | None,
    sample: list[Any] | None = None,
) -> np.ndarray:
    """Memory-mapped, and grey unless some pixel has a colour, whatever the files' modes.

    The `sample`, or else the first few items, decides the size if `reading` does not.
    """
    items = iter(items)
    if sample is None:
        items = chain(sample := list(islice(items, SAMPLE)), items)
    size = reading.image_size or (reading.like and reading.like[1:])
    sizes = [decode(item).shape[:2] for item in (sample[:2] if size else sample)]
    size = size or _common_size(sizes)

    def fit(item: Any) -> np.ndarray:
        pixels = decode(item)
        if reading.like:
            return fitted(pixels, (reading.like[0], *size))
        pixels = fitted(pixels, (1 if pixels.shape[2] < 3 else 3, *size))
        return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels

    are_large = any(height * width >= _LEAST_FOR_THREADS for height, width in sizes)
    images = _in_threads(fit, items) if are_large else map(fit, items)
    console, spool = Console(stderr=True), Spool(np.uint8, (*size, 1))
    hidden = not console.is_terminal
    for pixels in track(
        images, "Decoding images", count, console=console, transient=True, disable=hidden
    ):
        if pixels.shape[2] > spool.shape[2]:
            spool = Spool(np.uint8, pixels.shape).extend(spool.finish())
        spool.extend(pixels[None])
    return spool.finish()


def _in_threads(work: Callable[[Any], np.ndarray], items: Iterator[Any]) -> Iterator[np.ndarray]:
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as executor:
        while batch := list(islice(items, 4 * threads)):
            yield from executor.map(work, batch)


def resized(pool: Pool, reading: Reading) -> Pool:
    """For sources that hold arrays of one size."""
    inputs = pool.examples.inputs
    if reading.image_size is None:
        return pool
    if not IMAGES.holds(inputs):
        raise InputError("image_size is for images, and this data holds floats: leave it out")
    if inputs.shape[1:3] == reading.image_size:
        return pool
    shape = (inputs.shape[3], *reading.image_size)
    inputs = stacked(inputs, np.asarray, Reading(like=shape), len(inputs))
    return replace(pool, examples=replace(pool.examples, inputs=inputs))
