"""Cutting a long series into windows, in stretches of time that a split deals out whole."""

import warnings
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import Spool
from boldsam.inputs.tables.timeline import window_starts
from boldsam.migrations.readers import earlier_stretches
from boldsam.sources.table import listed
from boldsam.splits.stretches import stretch_edges

_MOST_VALUES = 1 << 31


def windows_in(
    rows: Examples, breaks: np.ndarray, window: int, hop: int, reader: int
) -> tuple[Examples, Any]:
    """Return the windows of some rows, and each one's first row.

    No window spans two groups, two classes or one of the `breaks`. A measurement is that of a
    window's last row. Without groups, each stretch of time becomes one.
    """
    labels, groups = rows.labels, rows.groups
    classes = np.zeros(len(rows), int) if labels.dtype.kind == "f" else labels
    changes = np.diff(classes) != 0 if groups is None else (groups[1:] != groups[:-1])
    changes |= np.diff(classes) != 0
    edges = np.unique([0, *np.flatnonzero(changes) + 1, *breaks, len(rows)])
    if (longest := np.diff(edges).max()) < window:
        raise InputError(
            f"a window of {window:,} rows fits nowhere: at most {longest:,} rows in a row have one "
            "label and group. Lower --window, or if the rows are out of order, pass --time"
        )
    if groups is None:
        cut = earlier_stretches if reader < 3 else stretch_edges
        edges = np.union1d(edges, stretches := cut(edges, classes, window))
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
    return Examples(spool.finish(), labels[starts + window - 1], own), starts
