"""Bringing images of any sizes and colours to one shape, without holding them in memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from statistics import median_low
from typing import Any

import numpy as np
from tqdm import tqdm

from boldsam._core.cpu import usable_cores
from boldsam._core.threads import run_in_parts
from boldsam.data._pool import Pool, Reading
from boldsam.data._rows import Spool
from boldsam.errors import InputError
from boldsam.inputs.images import fitted
from boldsam.inputs.kinds import IMAGES

_SAMPLE = 64
_LARGEST_KEPT, _USUAL_SIDE = 224, 64
_LEAST_FOR_THREADS, _MOST_THREADS = 200 * 200, 8


def _common_size(sizes: list[tuple[int, ...]]) -> tuple[int, ...]:
    ((size, count),) = Counter(sizes).most_common(1)
    if 2 * count > len(sizes) and max(size) <= _LARGEST_KEPT:
        return size
    return (min(_USUAL_SIDE, median_low(map(min, sizes))),) * 2


def stacked(items: Any, decode: Callable[[Any], np.ndarray], reading: Reading) -> np.ndarray:
    """Memory-mapped, and grey unless some pixel has a colour, whatever the files' modes.

    A sample decides the size if `reading` does not: the first items, if they can be read only once.
    """
    if isinstance(items, Iterator):
        items = chain(sample := list(islice(items, _SAMPLE)), items)
    else:
        sample = items[:: -(-len(items) // _SAMPLE)]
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
    threads = min(_MOST_THREADS, usable_cores()) if are_large else 1
    items = iter(tqdm(items, "Decoding images", leave=False, disable=None))
    spool = Spool(np.uint8, (*size, 1))
    while batch := list(islice(items, 4 * threads)):
        parts = run_in_parts(lambda a, b: list(map(fit, batch[a:b])), len(batch), 1, threads)
        for pixels in chain(*parts):
            if pixels.shape[2] > spool.shape[2]:
                spool = Spool(np.uint8, pixels.shape).extend(spool.finish())
            spool.extend(pixels[None])
    return spool.finish()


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
    inputs = stacked(inputs, np.asarray, Reading(like=shape))
    return replace(pool, examples=replace(pool.examples, inputs=inputs))
