"""Finding where a table's label changes, by boosting small trees on its training rows.

Only the trees' splits are kept. The first trees may split a column at a few coarse steps alone, so
what later ones gain between those steps shows how finely that column has to be read.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

BINS = 256

_TREES, _COARSE_TREES, _DEPTH, _RATE = 50, 15, 6, 0.3
_PRIOR_ROWS = 5  # A leaf's value shrinks as if it had so many more rows, with no error.
_RARE = 20  # Rows. A rarer word would only repeat its own labels.
# Gains are chi-squares. Chance alone gives a split about the first, and a finer step the second.
_BY_CHANCE, _FINER_BY_CHANCE = 10, 5


class Gains(NamedTuple):
    """What the trees gained, each as [columns, BINS]: by a split above that bin of that column."""

    whole: np.ndarray
    finer: np.ndarray  # Beyond the best coarse split.


def gains_of(
    bins: np.ndarray, is_coarse: np.ndarray, words: Container[int], labels: np.ndarray
) -> Gains:
    """Boost trees on `bins`, which is [columns, rows] and has a word's code or a number's bin.

    `is_coarse` is [columns, BINS], and `words` has the places of the columns of words. If the
    labels do not vary, nothing is gained.
    """
    gains = Gains(*np.zeros((2, *is_coarse.shape)))
    for target in _targets(labels):
        ordered = [_by_mean(own, target) if at in words else own for at, own in enumerate(bins)]
        _boost(np.array(ordered), is_coarse, target, gains)
    return gains


def _targets(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a measurement in deviations, or each bit of the classes' numbers."""
    distinct, numbers = np.unique(labels, return_inverse=True)
    if labels.dtype.kind != "f":
        yield from (numbers >> bit & 1 == 1 for bit in range((len(distinct) - 1).bit_length()))
    elif len(distinct) > 1:
        yield (values := labels.astype(float) - labels.mean(dtype=float)) / values.std()


def _by_mean(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Put words in bins by their mean target, so that one split can part them well."""
    counts = np.bincount(codes)
    means = np.bincount(codes, target - target.mean()) / (counts + _RARE) * (counts >= _RARE)
    distinct, ranks = np.unique(means, return_inverse=True)
    return (ranks * BINS // len(distinct))[codes]


def _boost(bins: np.ndarray, is_coarse: np.ndarray, target: np.ndarray, gains: Gains) -> None:
    is_class, mean = target.dtype == bool, target.mean()
    guess = np.full(len(target), np.log(mean / (1 - mean)) if is_class else mean)
    for tree in range(_TREES):
        if is_class:
            chance = 0.5 + 0.5 * np.tanh(guess / 2)
            errors, weights = target - chance, chance * (1 - chance) + 1e-9
        else:
            weights = np.full(len(target), 1 / ((target - guess).var() + 1e-9))
            errors = (target - guess) * weights
        values = _tree(bins, is_coarse, tree >= _COARSE_TREES, errors, weights, gains)
        guess += _RATE * values


def _tree(
    bins: np.ndarray,
    is_coarse: np.ndarray,
    is_fine: bool,
    errors: np.ndarray,
    weights: np.ndarray,
    gains: Gains,
) -> np.ndarray:
    """Grow one tree by Newton's rule, add to `gains`, and return the value of each row's leaf."""
    rows, prior = np.arange(len(errors)), _PRIOR_ROWS * weights.mean()
    leaves = np.zeros_like(rows)
    for _ in range(_DEPTH):
        error, weight = (_sums_below(bins, leaves, own) for own in (errors, weights))
        above = (error[..., -1:] - error) ** 2 / (weight[..., -1:] - weight + prior)
        below = error**2 / (weight + prior)
        every = below + above - below[..., -1:]
        coarse = (every * is_coarse).reshape(len(every), -1)
        allowed = every.reshape(len(every), -1) if is_fine else coarse
        best, (column, step) = allowed.max(axis=1), np.divmod(allowed.argmax(axis=1), BINS)
        if not (splits := best > _BY_CHANCE).any():
            break
        finer = np.maximum(best - coarse.max(axis=1) - _FINER_BY_CHANCE, 0)
        for total, own in zip(gains, (best, finer), strict=True):
            np.add.at(total, (column[splits], step[splits]), own[splits])
        is_above = splits[leaves] & (bins[column[leaves], rows] > step[leaves])
        leaves = (np.cumsum(1 + splits) - 1 - splits)[leaves] + is_above
    return (np.bincount(leaves, errors) / (np.bincount(leaves, weights) + prior))[leaves]


def _sums_below(bins: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return [leaves, columns, BINS]: the sum of the values of a leaf's rows, up to each bin."""
    starts, size = leaves * BINS, (leaves.max() + 1) * BINS
    sums = [np.bincount(starts + own, values, size).reshape(-1, BINS) for own in bins]
    return np.stack(sums, axis=1).cumsum(axis=2)
