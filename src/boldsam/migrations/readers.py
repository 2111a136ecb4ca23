"""How runs of formats 1 to 3 read their data, and set its test part aside."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from boldsam.examples.labelled import Examples, copied
from boldsam.examples.rows import chunks
from boldsam.sources.rules import Rules
from boldsam.splits.dealing import strata, whole_groups
from boldsam.splits.marks import fingerprints

_HEAD = 3  # Rows that are compared to find an overlap.


class _Reader2(Rules):
    """The rules of format 3, which knew of exact copies alone."""

    reads_many_tables = finds_clocks = refuses_bad_values = counts_columns = False
    follows_photos = mends_recordings = keeps_steady_sounds = upsamples_series = False
    learns_steps = False

    def test_part(self, examples: Examples, priority: np.ndarray, copies: str) -> Any:
        def dealt(groups: np.ndarray | None) -> np.ndarray:
            groups = np.arange(len(examples)) if groups is None else groups
            return whole_groups(strata(examples.labels), groups, priority, 0.2)

        if examples.inputs.dtype == np.uint8 and examples.groups is None:
            return dealt(fingerprints(examples.inputs)), False, None
        is_test = dealt(inseparable(examples) if copies == "together" else examples.groups)
        return is_test if is_test.any() else dealt(examples.groups), False, examples.groups

    def originals(self, examples: Examples) -> np.ndarray:
        _, firsts, numbers = np.unique(fingerprints(examples.inputs), True, True)
        return firsts[numbers]

    def stretches(self, breaks: np.ndarray, classes: np.ndarray, window: int) -> np.ndarray:
        totals, runs = np.bincount(classes), zip(breaks, np.diff(breaks), strict=False)
        cuts = [at + _stretches(size, totals[classes[at]], window) for at, size in runs]
        return np.unique(np.concatenate(cuts))

    def ungrouped_arrays(self, examples: Examples, train_size: int) -> tuple[Examples, int]:
        """Group overlapping windows by stretch of time, without those that lie across two."""
        if examples.inputs.ndim != 3 or (stretches := _by_overlap(examples)) is None:
            return examples, train_size
        is_test = np.arange(len(stretches)) >= train_size
        rows = np.flatnonzero((stretches >= 0) | is_test)
        return copied(replace(examples, groups=stretches), rows), len(rows) - int(is_test.sum())


class _Reader1(_Reader2):
    """The rules of formats 1 and 2, which knew of no sound, series or regression."""

    reads_any_files = reads_array_groups = doubts_labels = False

    def ungrouped_arrays(self, examples: Examples, train_size: int) -> tuple[Examples, int]:
        return examples, train_size


def rules_of(reader: int) -> Rules:
    """Return the rules that a recipe's key `reader` stands for."""
    return {1: _Reader1, 2: _Reader2}.get(reader, Rules)()


def inseparable(examples: Examples) -> np.ndarray | None:
    """Return groups that also hold each input's copies, unless those tie most of the data."""
    marks, groups = fingerprints(examples.inputs), examples.groups
    distinct, numbers = np.unique(marks, return_inverse=True)
    if len(distinct) == len(marks):
        return groups
    if groups is None:
        return marks
    from scipy.sparse import coo_array, csgraph

    own = np.unique(groups, return_inverse=True)[1]
    size = own.max() + 1 + len(distinct)
    links = coo_array((np.ones(len(own)), (own, size - 1 - numbers)), (size, size))
    tied = csgraph.connected_components(links, directed=False)[1][own]
    return tied if np.bincount(tied).max() <= len(tied) / 2 else groups


def _stretches(length: int, total: int, window: int) -> np.ndarray:
    """Return the edges of a run's stretches. `total` counts the rows of its whole class."""
    count = max(1, length // max(4 * window, total // 20))
    return np.arange(count + 1) * length // count


def _heads(windows: np.ndarray) -> np.ndarray:
    """Return a hash of the few rows from each offset on, or 0 where those are constant."""
    bits = np.ascontiguousarray(windows + np.float32(0)).view(np.uint32).astype(np.uint64)
    rows = bits @ (np.arange(1, bits.shape[2] + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15 | 1)
    views = np.lib.stride_tricks.sliding_window_view(rows, _HEAD, 1)
    marks = views @ np.array([1, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
    return np.where((views[..., 1:] != views[..., :-1]).any(axis=2), marks, 0)


def _successors(windows: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield a window, the nearest one that starts in it, and how many rows later it does."""
    firsts = np.concatenate([_heads(chunk[:, :_HEAD])[:, 0] for chunk in chunks(windows)])
    length = windows.shape[1]
    least = max(_HEAD, min(length // 4, 16))
    order, done = firsts.argsort(kind="stable"), 0
    for chunk in chunks(windows):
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


def _along_time(windows: np.ndarray) -> np.ndarray:
    return windows.swapaxes(1, 2) if windows.shape[2] > windows.shape[1] else windows


def _by_overlap(examples: Examples) -> np.ndarray | None:
    """Return each window's stretch of time, or −1 if it lies across two. None if none overlap."""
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
