"""The k bits whose flip would raise the loss most, in one pass over weights and gradients.

A candidate is one int64 key: its score above, its inverted position below. Larger keys win, so
ties go to the lower position. The k-th best key so far is a threshold that almost every block of
scores fails at once. A score is ±g, so such a block's weights are never read: the scan is bound by
memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.kernels._compile import kernel

MAX_POSITION = 2**32 - 1
_BLOCK = 64
# Below this, what threads lose in handing over the GIL is more than they gain.
_GRAIN = 1 << 23


class Layer(NamedTuple):
    """A layer's flat float32 weights and gradients, in memory order, and its first position.

    A channels-last weight gives its `channels` and `taps`; a row-major one leaves both at 1.
    """

    weights: np.ndarray
    gradients: np.ndarray
    offset: int
    channels: int = 1
    taps: int = 1


@kernel
def _collect(
    weights: np.ndarray,
    gradients: np.ndarray,
    offset: int,
    channels: int,
    taps: int,
    start: int,
    stop: int,
    floor: int,
    keys: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Append keys above `floor` until `keys` is full. Return where it stopped, and the count."""
    cell = np.empty(1, np.float32)
    pattern = cell.view(np.int32)
    ordered = floor >> 32
    pattern[0] = ordered ^ ((ordered >> 31) & 0x7FFFFFFF)
    least = cell[0]
    while start < stop and count + _BLOCK <= keys.size:
        first = np.uint64(start)
        size = np.uint64(min(_BLOCK, stop - start))
        hit = True
        if size == _BLOCK:
            hit = False
            for step in range(np.uint64(_BLOCK)):
                hit |= abs(gradients[first + step]) >= least
        if hit:
            for step in range(size):
                score = np.float32(0) - weights[first + step] * gradients[first + step]
                if score >= least:
                    position = np.int64(first + step)
                    if taps > 1:
                        within = position % (channels * taps)
                        position += within % channels * taps + within // channels - within
                    cell[0] = score
                    rank = np.int64(pattern[0] ^ ((pattern[0] >> 31) & 0x7FFFFFFF))
                    key = (rank << 32) | (MAX_POSITION - offset - position)
                    if key > floor:
                        keys[count] = key
                        count += 1
        start += _BLOCK
    return start, count


def _largest(keys: np.ndarray, k: int) -> np.ndarray:
    """Return the k largest keys, with the least of them first if any were dropped."""
    return np.partition(keys, -k)[-k:] if len(keys) >= k else keys


def _scan(layers: Sequence[Layer], k: int, first: int, last: int) -> np.ndarray:
    keys = np.empty(2 * k + 4 * _BLOCK, np.int64)
    floor = (int(np.float32(-np.inf).view(np.int32)) ^ 0x7FFFFFFF) << 32
    count = seen = 0
    for layer in layers:
        start, stop = max(first - seen, 0), min(last - seen, layer.weights.size)
        seen += layer.weights.size
        while start < stop:
            start, count = _collect(*layer, start, stop, floor, keys, count)
            if count + _BLOCK > keys.size:
                keys[:k] = _largest(keys[:count], k)
                floor, count = int(keys[0]), k
    return keys[:count]


def top_variation(layers: Sequence[Layer], k: int, threads: int = 1) -> np.ndarray:
    """Return the ascending positions of the k largest −w·g in all layers. g must be finite."""
    size = sum(layer.weights.size for layer in layers)
    grain = max(_GRAIN, size // threads)  # Each part has to find its own threshold.
    found = run_in_parts(lambda a, b: _scan(layers, k, a, b), size, grain, threads)
    return np.sort(MAX_POSITION - (_largest(np.concatenate(found), k) & MAX_POSITION))
