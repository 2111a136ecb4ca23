"""Dealing out examples, or whole families of them, so that each class keeps its share."""

import numpy as np

_MOST_OVER_SHARE = 2.5


def strata(labels: np.ndarray) -> np.ndarray:
    """Return each label's class number. Measurements count as one class."""
    return np.zeros(len(labels), np.int64) if labels.dtype.kind == "f" else labels


def binned(labels: np.ndarray, bins: int) -> np.ndarray:
    """Return each label's class number. Measurements are cut into bins of equally many."""
    if labels.dtype.kind != "f":
        return labels
    return np.quantile(labels, np.arange(1, bins) / bins).searchsorted(labels)


def whole_groups(
    labels: np.ndarray, groups: np.ndarray, priority: np.ndarray, share: float
) -> np.ndarray:
    """Return a mask of about this share of each class, in whole groups, and never all of a class.

    A group counts for its commonest class, and has the priority of its first example.
    """
    _, firsts, numbers, sizes = np.unique(groups, True, True, True)
    span = int(labels.max()) + 1
    pairs, counts = np.unique(numbers * span + labels, return_counts=True)
    main = np.zeros(len(sizes), np.int64)
    for pair in pairs[np.argsort(counts, kind="stable")].tolist():
        main[pair // span] = pair % span
    is_taken, owed = np.zeros(len(sizes), bool), 0.0
    order = np.lexsort((priority[firsts], main))
    for own in np.split(order, np.flatnonzero(np.diff(main[order])) + 1):
        owed += share * sizes[own].sum()
        middles = sizes[own].cumsum() - sizes[own] / 2
        taken = own[:-1][middles[:-1] < owed]
        is_taken[taken] = True
        # What rounding left over passes to the next class, but never more than one group's worth.
        owed = min(owed - sizes[taken].sum(), sizes[own].mean())
    for label in np.setdiff1d(labels, labels[~is_taken[numbers]]):
        is_taken[np.bincount(numbers[labels == label]).argmax()] = False
    return is_taken[numbers]


def with_every_class(
    is_taken: np.ndarray, labels: np.ndarray, groups: np.ndarray, share: float
) -> np.ndarray:
    """Add to a mask the smallest group of each class that it lacks, if that is not too large."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    is_taken = is_taken.copy()
    for label in np.setdiff1d(labels, labels[is_taken]):
        own, counts = np.unique(numbers[labels == label], return_counts=True)
        is_fit = (counts == sizes[own]) & (counts <= _MOST_OVER_SHARE * share * counts.sum())
        if is_fit.any() and len(own) > 1:
            is_taken |= numbers == own[is_fit][counts[is_fit].argmin()]
    return is_taken


def balanced(order: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return about as many indices, the same number for each class, by repeating the rare ones."""
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    return np.concatenate([np.resize(own, -(-len(order) // len(by_class))) for own in by_class])


def stratified_rows(labels: np.ndarray, seed: int | np.random.Generator = 0) -> np.ndarray:
    """Return a random order, of which every stretch holds each class in about its proportion."""
    generator = np.random.default_rng(seed)
    shuffled = generator.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    sorted_labels = labels[by_class]
    rank = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[sorted_labels]
    return by_class[
        np.lexsort((generator.random(len(labels)), (rank + 0.5) / sizes[sorted_labels]))
    ]
