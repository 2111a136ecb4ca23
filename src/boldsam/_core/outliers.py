"""Finding where most of some measurements lie, apart from wild ones."""

import numpy as np

GAP = 4  # A value that lies so many widths of the bulk away from it is no part of it.


def bulk_of(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the range round the middle of two or more sorted values that no wide gap divides."""
    weights = np.minimum(counts, counts.sum() / 4).cumsum()  # A marker may be the commonest value.
    low, high = distinct[weights.searchsorted(weights[-1] * np.array([1, 2]) / 3)]
    reach = GAP * (high - low) or 1.001 * np.partition(abs(distinct - low), 1)[1]
    while True:
        near = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
        if (near[0], near[-1]) == (low, high):
            return float(low), float(high)
        low, high, reach = near[0], near[-1], GAP * (near[-1] - near[0])
