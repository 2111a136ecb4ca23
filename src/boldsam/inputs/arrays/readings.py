"""Telling a channel's true readings from wild ones, such as a logger's -9999, and scaling them.

Size alone cannot tell a knock from a fault of the sensor, so the training labels decide.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from boldsam._core.outliers import GAP, bulk_of
from boldsam.splits.dealing import binned

# In widths of the range of a channel's true readings.
_MARGIN = 0.25  # A reading is clipped this far outside the range.
_WILD = 100  # A reading further away than this counts as the mean.
_ABSURD = 1e6  # No reading further away than this widens the range, whatever its label.

_COMMON = 0.1  # Readings that make up this share of a channel are never dropped.
_LARGEST = 1e29
_MOST_VALUES, _FEWEST_EXAMPLES = 1 << 25, 256


def sample_of(inputs: Any) -> np.ndarray:
    """Return the positions of as many examples as fit in memory."""
    most = max(_FEWEST_EXAMPLES, _MOST_VALUES // math.prod(inputs.shape[1:]))
    return np.sort(np.random.default_rng(0).permutation(len(inputs))[:most])


def sampled(inputs: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return as many examples as fit in memory, and their classes. A measurement has ten."""
    rows = sample_of(inputs)
    return inputs[rows], np.unique(binned(labels, 10)[rows], return_inverse=True)[1]


def beyond_chance(classes: int) -> float:
    """Return a chi-square that a feature seldom reaches if it says nothing of so many classes."""
    return classes + 3 + 4 * math.sqrt(2 * (classes - 1))


def scale_of(values: np.ndarray, classes: np.ndarray) -> tuple[float, float, list[int]]:
    """Return the mean, deviation and limits of one channel, whose values are [examples, any].

    The limits are four whole numbers of deviations from the mean, as `standardized` takes them.
    """
    values = values.astype(float)
    distinct, counts = np.unique(values[abs(values) < _LARGEST], return_counts=True)
    if len(distinct) < 2:
        return float(distinct.sum()), 1.0, [0, 0, 0, 0]
    ends = _limits(values, classes, *bulk_of(distinct, counts))
    kept = values[(values >= ends[0]) & (values <= ends[3])].clip(ends[1], ends[2])
    mean, std = float(kept.mean()), float(kept.std())
    if std <= max(1e-9 * abs(mean), 1e-29):
        return mean, 1.0, [0, 0, 0, 0]
    limits = ((ends - mean) / std).clip(-_LARGEST, _LARGEST)
    return mean, std, [*map(math.floor, limits[:2]), *map(math.ceil, limits[2:])]


def _limits(values: np.ndarray, classes: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return a channel's four limits in its own units, given the range of its bulk."""
    spikes, markers = np.zeros((2, 2))  # How far below and above the bulk these lie.
    for side, beyond in enumerate([low - values, values - high]):
        for nearest, farthest in _clusters(beyond):
            if _matters(np.where((beyond >= nearest) & (beyond <= farthest), beyond, 0), classes):
                # One value loses nothing by being clipped, so it need not take up the scale.
                is_spike = nearest < farthest < _ABSURD * (high - low)
                (spikes if is_spike else markers)[side] = farthest
    width = high - low + spikes.sum()
    below, above = spikes + width * np.where(markers > spikes, 1, _MARGIN)
    far_below, far_above = np.maximum(spikes + _WILD * width, 2 * markers)
    return np.array([low - far_below, low - below, high + above, high + far_above])


def _clusters(distances: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield the least and greatest of each cluster of the positive distances, from the nearest."""
    found = np.unique(distances[(distances > 0) & (distances < _LARGEST)])
    for cluster in np.split(found, 1 + np.flatnonzero(found[1:] > (1 + GAP) * found[:-1])):
        if len(cluster):
            yield cluster[0], cluster[-1]


def _matters(sizes: np.ndarray, classes: np.ndarray) -> bool:
    """Say whether some readings are common, or tell the class by their number, size or place.

    `sizes` is [examples, any], and 0 for every other reading.
    """
    counts = np.count_nonzero(sizes, axis=1)
    if counts.sum() > _COMMON * sizes.size or _tells(counts, classes):
        return True
    sizes, classes, counts = (own[counts > 0] for own in (sizes, classes, counts))
    places = (sizes > 0) @ np.arange(sizes.shape[1])
    return _tells(sizes.sum(axis=1) / counts, classes) or _tells(places / counts, classes)


def _tells(feature: np.ndarray, classes: np.ndarray) -> bool:
    """Say whether a feature's mean differs from class to class by more than chance."""
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    between = (np.bincount(classes, feature - feature.mean()) ** 2 / counts).sum()
    return bool(np.ptp(feature) and between > beyond_chance(len(counts)) * feature.var())


def are_limits(limits: Any, count: int) -> bool:
    """Say whether a file's `limits` suit so many channels. None means that there are none."""
    return limits is None or (
        isinstance(limits, list)
        and len(limits) == count
        and all(isinstance(own, list) and list(map(type, own)) == [int] * 4 for own in limits)
        and all(-1e30 < a <= b <= 0 <= c <= d < 1e30 for a, b, c, d in limits)
    )


def scale_table(mean: Any, std: Any, limits: Any) -> np.ndarray:
    """Return [channels, 6]: the mean, the deviation and the four limits, in the channel's units.

    The limits are rounded to float32, so that C compares with the very same numbers. Without any,
    a reading is only kept from overflowing the model's sums.
    """
    mean, std = (np.array(own, float).reshape(-1, 1) for own in (mean, std))
    limits = np.array(limits or [[-np.inf, -1e20, 1e20, np.inf]], float)
    most = np.finfo(np.float32).max
    return np.hstack([mean, std, (mean + std * limits).clip(-most, most).astype(np.float32)])


def standardized(x: np.ndarray, table: np.ndarray, axis: int) -> np.ndarray:
    """Return (x − mean)/std as float32, for the channels along `axis`, by their `scale_table`.

    A reading is clipped to the inner limits. Beyond the outer ones it gives 0.
    """
    mean, std, least, low, high, most = table.T.reshape(6, -1, *[1] * (x.ndim - 1 - axis))
    scaled = (x.clip(low, high) - mean) / std
    scaled[(x < least) | (x > most)] = 0
    return scaled.astype(np.float32)
