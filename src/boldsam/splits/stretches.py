"""Cutting what was recorded in one go into stretches of time, which a split deals out whole."""

import numpy as np

from boldsam.examples.labelled import Examples

_STRETCHES, _ENOUGH_RUNS = 20, 4
LEAST_WINDOWS = 4  # A stretch is at least so many windows long.
_LEAST_ROWS, _SAMPLED_ROWS, _MOST_DEVICES = 8, 20_000, 8
# Neighbours are near copies if they differ by less than this share of what other rows do.
_NEAR, _NEAR_MEASUREMENT = 0.4, 0.2
_FEW_VALUES = 10  # A column with no more is a category, by which the table may be sorted.


def stretch_counts(sizes: np.ndarray, classes: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Return into how many stretches each run is cut, given its size, its class and a limit.

    A run is cut only if its class has too few runs to split, or if it holds most of the class.
    Two stretches of one run share its drift, so whole runs give the more honest score.
    """
    totals, runs = np.bincount(classes, sizes)[classes], np.bincount(classes, most > 0)[classes]
    is_cut = (runs < _ENOUGH_RUNS) | (3 * sizes > 2 * totals)
    return np.where(is_cut, np.minimum(_STRETCHES * sizes // totals, most), 1).clip(1).astype(int)


def stretch_edges(breaks: np.ndarray, classes: np.ndarray, window: int) -> np.ndarray:
    """Return the edges of a log's stretches of time, given each row's class.

    A stretch is a whole run of one class if there are enough of those. Other runs are cut at their
    `breaks`, such as gaps in the clock, and if that still leaves too few, in between.
    """

    def counts_at(edges: np.ndarray) -> np.ndarray:
        sizes = np.diff(edges)
        most = np.maximum(sizes // (LEAST_WINDOWS * window), sizes >= window)
        return stretch_counts(sizes, classes[edges[:-1]], most)

    runs = np.flatnonzero(np.diff(classes, prepend=-1, append=-1))
    is_cut = np.append(counts_at(runs) > 1, False)
    edges = np.union1d(runs, breaks[is_cut[runs.searchsorted(breaks, "right") - 1]])
    spans = zip(edges, np.diff(edges), counts_at(edges), strict=False)
    return np.unique(
        [0, *(at + size * (n + 1) // count for at, size, count in spans for n in range(count))]
    )


def stretches_of_log(examples: Examples) -> np.ndarray | None:
    """Return each row's stretch of time if a table is a log, and otherwise None.

    In a log, both the label and some input change little from one row to the next. A model could
    then look a row's label up from its neighbours.
    """
    rows, labels = examples.inputs, examples.labels
    if rows.ndim != 2 or rows.dtype.kind != "f" or len(rows) < _LEAST_ROWS * _STRETCHES:
        return None
    for lag in range(1, _MOST_DEVICES + 1):  # Several devices may take turns in one file.
        if _is_log(rows, labels, lag):
            break
    else:
        return None
    if labels.dtype.kind == "f" or lag > 1:
        return np.arange(len(rows)) * _STRETCHES // len(rows)
    edges = stretch_edges(np.arange(0), labels, 1)
    return edges.searchsorted(np.arange(len(rows)), "right")


def _is_log(rows: np.ndarray, labels: np.ndarray, lag: int) -> bool:
    at = np.arange(0, len(rows) - lag, -(-len(rows) // _SAMPLED_ROWS))
    if len(at := at[(rows[at] != rows[at + lag]).any(axis=1)]) < _STRETCHES:
        return False
    shuffled = np.random.Generator(np.random.PCG64(0)).random(len(at)).argsort()
    if labels.dtype.kind == "f":
        values, others = labels[:, None], at[shuffled]
        if _change(values[at], values[at + lag], values[others])[0] > _NEAR_MEASUREMENT:
            return False
    else:
        changes = np.mean(labels[at] != labels[at + lag])
        if changes > min(1 / _LEAST_ROWS, _NEAR * np.mean(labels[at] != labels[at[shuffled]])):
            return False
        # Each row is compared with another of its class, since a table may just be sorted by class.
        others = at[shuffled][labels[at[shuffled]].argsort(kind="stable")]
        at = at[labels[at].argsort(kind="stable")]
    near = np.flatnonzero(_change(rows[at], rows[at + lag], rows[others]) < _NEAR)
    return any(len(np.unique(rows[at, column])) > _FEW_VALUES for column in near)


def _change(rows: np.ndarray, neighbours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return how much each column differs between neighbours, as a share of that between others.

    Differences are capped, so that a few wild readings decide nothing. A column that hardly ever
    differs counts as 1.
    """
    near, far = (np.nan_to_num(abs(rows.astype(float) - one)) for one in (neighbours, others))
    cap = np.quantile(far, 0.8, axis=0)
    near, far = (np.minimum(one, cap).sum(axis=0) for one in (near, far))
    return np.divide(near, far, out=np.ones_like(far), where=far > 0)
