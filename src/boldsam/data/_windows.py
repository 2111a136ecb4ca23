"""Cutting a long series into windows, and keeping windows that overlap on one side of a split."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from boldsam.data._examples import Examples
from boldsam.data._rows import Spool
from boldsam.errors import InputError
from boldsam.inputs.standardization import chunks
from boldsam.inputs.tables import listed
from boldsam.inputs.timeline import window_starts

# Without groups, a class is cut into about so many stretches, each of so many windows' length.
_STRETCHES, _LEAST_LENGTHS = 20, 4
_HEAD = 3  # Rows that are compared to find an overlap.
_SURE_OVERLAP = 16  # Fewer rows of a long window may be equal by chance.
_VARIED_VALUES = 8  # Rows of a table of codes share runs of fewer different values by chance.
_SAMPLE = 200
_MOST_VALUES = 1 << 31


def _stretches(length: int, total: int, window: int) -> np.ndarray:
    """The edges of a run's stretches. `total` counts the rows of all the runs of its class."""
    count = max(1, length // max(_LEAST_LENGTHS * window, total // _STRETCHES))
    return np.arange(count + 1) * length // count


def windows_in(rows: Examples, breaks: np.ndarray, window: int, hop: int) -> tuple[Examples, Any]:
    """And each one's first row. No window spans two groups, two classes or one of the `breaks`.

    A measurement is that of a window's last row. Without groups, each stretch of time becomes one.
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
        totals, runs = np.bincount(classes), zip(edges, np.diff(edges), strict=False)
        cuts = [at + _stretches(size, totals[classes[at]], window) for at, size in runs]
        edges = np.unique(np.concatenate(cuts))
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
    own = edges.searchsorted(starts, "right") if groups is None else groups[starts]
    return Examples(spool.finish(), labels[starts + window - 1], own), starts


def _heads(windows: np.ndarray) -> np.ndarray:
    """[n, offsets]: a mark of the few rows from each offset on, or 0 where those are constant."""
    bits = np.ascontiguousarray(windows + np.float32(0)).view(np.uint32).astype(np.uint64)
    rows = bits @ (np.arange(1, bits.shape[2] + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15 | 1)
    views = np.lib.stride_tricks.sliding_window_view(rows, _HEAD, 1)
    marks = views @ np.array([1, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
    return np.where((views[..., 1:] != views[..., :-1]).any(axis=2), marks, 0)


def _successors(windows: np.ndarray, count: int | None = None) -> Iterator[tuple[int, int, int]]:
    """One of the first `count` windows, the nearest that starts in it, and how many rows later."""
    firsts = np.concatenate([_heads(chunk[:, :_HEAD])[:, 0] for chunk in chunks(windows)])
    length = windows.shape[1]
    least = max(_HEAD, min(length // 4, _SURE_OVERLAP))
    order, done = firsts.argsort(kind="stable"), 0
    for chunk in chunks(windows[:count]):
        marks = _heads(chunk)[:, 1 : length - least + 1]
        others = order[firsts[order].searchsorted(marks).clip(max=len(order) - 1)]
        is_near = (firsts[others] == marks) & (marks != 0)
        for at in np.flatnonzero(is_near.any(axis=1)).tolist():
            for offset in (np.flatnonzero(is_near[at]) + 1).tolist():
                other = int(others[at, offset - 1])
                if np.array_equal(chunk[at, offset:], windows[other, :-offset]):
                    yield done + at, other, offset
                    break
        done += len(chunk)


def seem_to_overlap(inputs: np.ndarray) -> bool:
    """Whether rows of a table, or long thin grey images, are really windows that overlap."""
    if inputs.ndim != 2 and (inputs.ndim != 4 or inputs.shape[3] != 1):
        return False
    windows = _along_time(inputs[..., None] if inputs.ndim == 2 else inputs[..., 0])
    if windows.shape[1] < max(_SURE_OVERLAP, 4 * windows.shape[2]):
        return False
    count = min(len(windows), _SAMPLE)
    shared = (windows[at, offset:] for at, _, offset in _successors(windows, count))
    return sum(len(np.unique(rows)) >= _VARIED_VALUES for rows in shared) >= count / 4


def _along_time(windows: np.ndarray) -> np.ndarray:
    return windows.swapaxes(1, 2) if windows.shape[2] > windows.shape[1] else windows


def by_overlap(examples: Examples) -> np.ndarray | None:
    """For windows that were cut elsewhere, in any order: each one's stretch of time, or −1 for
    one that lies across two. None if they do not overlap. Time is the longer axis."""
    windows = _along_time(examples.inputs)
    if (length := windows.shape[1]) <= _HEAD:
        return None
    following = {at: (other, offset) for at, other, offset in _successors(windows)}
    if len(following) < len(windows) / 4:
        return None
    total = length + sum(offset for _, offset in following.values())
    total //= 1 if examples.labels.dtype.kind == "f" else len(np.unique(examples.labels))
    stretches, count = np.full(len(windows), -2), 0
    followers = {other for other, _ in following.values()}
    for at in sorted(range(len(windows)), key=followers.__contains__):
        chain, times, time = list[int](), list[int](), 0
        while at >= 0 and stretches[at] == -2:
            stretches[at] = -1
            chain.append(at)
            times.append(time)
            at, offset = following.get(at, (-1, 0))
            time += offset
        if chain:
            edges = _stretches(times[-1] + length, total, length)
            first, last = (edges.searchsorted(np.add(times, n), "right") for n in (0, length - 1))
            stretches[chain] = np.where(first == last, count + first, -1)
            count += len(edges)
    return stretches
