"""Cutting what was recorded in one go into stretches of time, which a split deals out whole."""

import numpy as np

from boldsam.examples.labelled import Examples

_STRETCHES, _ENOUGH_RUNS = 20, 4
LEAST_WINDOWS = 4  # A stretch is at least so many windows long.
_LEAST_ROWS, _SAMPLED_ROWS = 8, 20_000
_FEW_DEVICES, _MOST_DEVICES, _GLANCED_ROWS, _GLANCED_COLUMNS = 8, 512, 256, 32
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
    if rows.ndim != 2 or rows.dtype.kind != "f" or len(rows) < _LEAST_ROWS**2:
        return None
    places, count = np.arange(len(rows)), min(_STRETCHES, len(rows) // _LEAST_ROWS)
    # Several devices may take turns in one file.
    for lag in sorted({*range(1, _FEW_DEVICES + 1), _period(labels[:, None]), _period(rows)}):
        if are_neighbours(examples, places[:-lag], places[lag:]):
            break
    else:
        return None
    if labels.dtype.kind == "f":
        return places * count // len(rows)
    by_device = (places % lag).argsort(kind="stable")
    order = min(places, by_device, key=lambda own: np.count_nonzero(np.diff(labels[own])))
    edges = stretch_edges(np.arange(0), labels[order], 1)
    return edges.searchsorted(order.argsort(), "right")


def _period(rows: np.ndarray) -> int:
    """Return how many rows apart the rows are most alike."""
    lags = np.arange(1, min(_MOST_DEVICES, len(rows) // _LEAST_ROWS) + 1)
    rows = np.nan_to_num(rows[: _GLANCED_ROWS + len(lags)][:, :_GLANCED_COLUMNS].astype(float))
    size = len(rows) - len(lags)
    changes = np.array([np.sqrt(abs(rows[lag : lag + size] - rows[:size])).sum(0) for lag in lags])
    return int(lags[(changes / changes.mean(axis=0).clip(1e-30)).sum(axis=1).argmin()])


def are_neighbours(examples: Examples, firsts: np.ndarray, seconds: np.ndarray) -> bool:
    """Say whether the label and some input change little within these pairs of a table's rows."""
    rows, labels, step = examples.inputs, examples.labels, len(firsts) // _SAMPLED_ROWS + 1
    at, beside = firsts[::step], seconds[::step]
    differ = (rows[at] != rows[beside]).any(axis=1)
    at, beside = at[differ], beside[differ]
    if len(at) < _STRETCHES:
        return False
    shuffled = np.random.Generator(np.random.PCG64(0)).random(len(at)).argsort()
    if labels.dtype.kind == "f":
        values, others = labels[:, None], at[shuffled]
        if _change(values[at], values[beside], values[others])[0] > _NEAR_MEASUREMENT:
            return False
    else:
        changes = np.mean(labels[at] != labels[beside])
        if changes > min(1 / _LEAST_ROWS, _NEAR * np.mean(labels[at] != labels[at[shuffled]])):
            return False
        # Each row is compared with another of its class, since a table may just be sorted by class.
        others = at[shuffled][labels[at[shuffled]].argsort(kind="stable")]
        at, beside = np.array([at, beside])[:, labels[at].argsort(kind="stable")]
    near = np.flatnonzero(_change(rows[at], rows[beside], rows[others]) < _NEAR)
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
