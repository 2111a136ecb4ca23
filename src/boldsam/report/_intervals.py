"""The 95% intervals of scores. Examples of one group are alike, and so count for less."""

import numpy as np
from scipy.special import gammaincinv, stdtrit

_LEVEL, _NORMAL = 0.975, 1.959964


def _variance_of_mean(values: np.ndarray, groups: np.ndarray | None) -> tuple[float, int]:
    """Return the variance of the values' mean from the spread between groups, and their count."""
    owners = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sums = np.bincount(owners, values - values.mean())
    return float((sums**2).sum() / len(values) ** 2 * len(sums) / max(1, len(sums) - 1)), len(sums)


def wilson(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's interval for a share of so many independent examples."""
    pull = _NORMAL**2 / count
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return max(0.0, float(low)), min(1.0, float(high))


def count_interval(count: int) -> tuple[float, float]:
    """Return the exact interval of the mean behind a count of events that come at random."""
    low = gammaincinv(count, 1 - _LEVEL) if count else 0
    return float(low), float(gammaincinv(count + 1, _LEVEL))


def share_interval(hits: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Return the interval of a mask's mean. Groups lower the count (Korn and Graubard, 1998)."""
    share, count = float(hits.mean()), float(len(hits))
    variance, units = _variance_of_mean(hits.astype(float), groups)
    if groups is not None and units > 1 and variance:
        worth = share * (1 - share) / variance * (_NORMAL / stdtrit(units - 1, _LEVEL)) ** 2
        count = min(count, worth)
    return wilson(share, count)


def root_mean_interval(squares: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Return the interval of the root of a mean square, from that of its logarithm."""
    variance, units = _variance_of_mean(squares, groups)
    if units < 2 and groups is not None:
        return root_mean_interval(squares, None)
    if not (mean := float(squares.mean())) or units < 2:
        return mean**0.5, mean**0.5
    factor = float(np.exp(stdtrit(units - 1, _LEVEL) * variance**0.5 / mean / 2))
    return mean**0.5 / factor, mean**0.5 * factor
