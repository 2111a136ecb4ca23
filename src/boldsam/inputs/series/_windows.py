"""Cutting a long series into windows, in stretches of time that a split deals out whole."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import Spool
from boldsam.inputs.tables.rows import TableRows
from boldsam.inputs.tables.timeline import require_rate, window_starts
from boldsam.sources.pool import Pool
from boldsam.sources.rules import Rules
from boldsam.splits.dealing import strata

_MOST_VALUES = 1 << 31
_NOTABLE_LOSS = 0.1
_WITHOUT_CLOCK = "To take the rows as they stand, pass --time none and --ignore the clock"


def in_windows(whole: Pool, rows: TableRows) -> Pool:
    """Cut a pool of rows into windows, which must all have one rate."""
    reading = rows.reading
    window, hop = reading.window or 0, reading.hop or max(1, int(reading.window or 0) // 2)
    if window % 1 or hop % 1 or window < 2:
        raise InputError("for a table, window and hop count rows: give whole numbers, from 2 and 1")
    window, lengths = int(window), np.diff([0, *rows.edges])
    require_rate(rows.paces, reading.clock or {}, "the model's log ran")
    try:
        require_rate(rows.paces, whole.clock or {}, "most of the rows")
    except InputError as error:
        raise InputError(f"{error}. {_WITHOUT_CLOCK}") from None
    if (clock := rows.roles.clock) and (lost := lengths[lengths < window].sum() / lengths.sum()):
        problem = (
            f"{lost:.0%} of the rows are in no window, as fewer than {window:,} follow one another "
            f"in their group with no gap in the clock {clock!r} and no bad row: lower --window. "
            f"{_WITHOUT_CLOCK}"
        )
        if lost == 1:
            raise InputError(problem)
        if lost > _NOTABLE_LOSS:
            warnings.warn(problem, stacklevel=2)
    examples, starts = _windows(
        whole.examples, np.array(rows.edges), window, int(hop), reading.rules
    )
    labels = whole.examples.labels
    if reading.has_classes and len(missed := np.setdiff1d(labels, examples.labels)):
        warnings.warn(
            f"the class {whole.classes[missed[0]]!r} never lasts for {window:,} rows, so no "
            "window has it",
            stacklevel=2,
        )
    return replace(whole, examples=examples, train_size=int(starts.searchsorted(whole.train_size)))


def _windows(
    rows: Examples, breaks: np.ndarray, window: int, hop: int, rules: Rules
) -> tuple[Examples, Any]:
    """Return the windows of some rows, and each one's first row.

    No window spans two groups, two classes or one of the `breaks`. A measurement is that of a
    window's last row. Without groups, each stretch of time becomes one.
    """
    labels, groups = rows.labels, rows.groups
    changes = np.diff(classes := strata(labels)) != 0
    if groups is not None:
        changes |= groups[1:] != groups[:-1]
    edges = np.unique([0, *np.flatnonzero(changes) + 1, *breaks, len(rows)])
    if (longest := np.diff(edges).max()) < window:
        raise InputError(
            f"a window of {window:,} rows fits nowhere: at most {longest:,} rows in a row have one "
            "label and group. Lower --window, or if the rows are out of order, pass --time"
        )
    if groups is None:
        edges = np.union1d(edges, stretches := rules.stretches(edges, classes, window))
    starts = window_starts(edges, window, hop)
    if groups is not None and len(lost := np.setdiff1d(groups[edges[:-1]], groups[starts])):
        warnings.warn(
            f"left out the groups {listed(lost.tolist())}: a window of {window:,} rows fits "
            "nowhere in them",
            stacklevel=2,
        )
    if len(starts) * window * rows.inputs.shape[1] > _MOST_VALUES:
        raise InputError(f"the windows would hold over {_MOST_VALUES:,} values: raise --hop")
    spool = Spool(np.float32, (window, rows.inputs.shape[1]))
    for start in starts:
        spool.extend(rows.inputs[None, start : start + window])
    own = stretches.searchsorted(starts, "right") if groups is None else groups[starts]
    ends = starts + window - 1
    names = None if rows.names is None else _spans(rows.names[starts], rows.names[ends])
    return Examples(spool.finish(), labels[ends], own, names), starts


def _spans(firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Name each window by its first and last row, as in "walk.csv:2-51"."""
    pairs = zip(firsts, lasts, strict=True)
    return np.array([f"{first}-{last.rpartition(':')[2]}" for first, last in pairs], object)
