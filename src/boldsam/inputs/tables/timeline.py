"""Putting a log's rows in order, and finding where its windows lie, for training and predicting."""

import sys
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.tables._moments import BILLION, moments
from boldsam.inputs.tables.clocks import seconds_in_unit
from boldsam.sources.cells import name_of
from boldsam.sources.table import Table

_RATE_TOLERANCE = 0.1
_FEWEST_TIMED = 8  # Rows from which a rate is believed.
_SLIP = 3  # Ticks by which a row may be late in a log whose clock also starts again.
_LONGEST_BURST, _FEWEST_BURSTS = 64, 3


class Pace(NamedTuple):
    """The time from one row to the next, in an unbroken run of rows."""

    step: float
    in_seconds: bool
    doubt: float  # The share by which jitter may have moved it.
    rows: int
    place: str


class Timeline:
    """Collects each row's group and time, and then orders the rows.

    Attributes:
        rows: Each row's number in its file.
        errors: What is wrong with a row, by its position. No window holds such a row.
        paces: After `arrange`, one for each run that is long enough to tell.
        times: After `arrange`, the time of each row, if there is a clock.
    """

    def __init__(self, table: Table, group: str | None, clock: str | None) -> None:
        self.table, self.clock = table, clock
        self._group, self._time = (table.position(n) if n else None for n in (group, clock))
        self.rows: list[int] = []
        self.groups: list[str] = []
        self.errors: dict[int, InputError] = {}
        self.paces: list[Pace] = []
        self.times = np.zeros(0)
        self._cells: list[str] = []

    def add(self, row: int, cells: list[str], error: InputError | None = None) -> None:
        """Take the next row. If it is cut short, it counts for the group of the one above."""
        if error:
            self.errors[len(self.rows)] = error
        group, time = (
            cells[at] if at is not None and at < len(cells) else ""
            for at in (self._group, self._time)
        )
        above = self.groups[-1] if error and self.groups else ""
        self.rows.append(row)
        self.groups.append(sys.intern(name_of(group)) if group else above)
        self._cells.append(time)

    def arrange(self, window: float) -> list[np.ndarray]:
        """Return the unbroken runs of rows, as positions in the order of time, group after group.

        A run ends at a gap in the clock, where the clock starts again, and at a bad row. `window`
        is 0 for a plain table, whose rows need no time.
        """
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(name, len(numbers)) for name in self.groups])
        order = groups.argsort(kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        if self.clock:
            runs = self._by_clock(self.clock, runs, window)
        is_bad = np.zeros(len(groups), bool)
        is_bad[list(self.errors)] = True
        parts = (part for run in runs for part in np.split(run, np.flatnonzero(is_bad[run])))
        return [good for part in parts if len(good := part[~is_bad[part]])]

    def _by_clock(self, name: str, groups: list[np.ndarray], window: float) -> list[np.ndarray]:
        values, is_read, are_dates = moments(self._cells)
        path, runs = self.table.path, []
        for at in np.flatnonzero(~is_read).tolist() if window or not len(values) else ():
            error = InputError(
                f"{path}, row {self.rows[at]}: {self._cells[at][:40]!r} in the clock {name!r} is "
                "no time: write a number, or a date like 2024-01-31 23:59:59.5"
            )
            if not len(values):
                raise error
            self.errors.setdefault(at, error)
        times = np.zeros(len(is_read), object)
        times[is_read] = values
        self.times = times.astype(float)
        unit = 1.0 if are_dates else seconds_in_unit(name, values[len(values) // 2] / BILLION)
        for group in groups:
            known = np.flatnonzero(is_read[group])
            # A row with no time stays beside the one above it.
            above = (is_read[group].cumsum() - 1).clip(0)
            own = times[group[known[above]] if len(known) else group]
            for recording in _recordings(own):
                steps = np.diff(own[recording]).astype(float) * (unit or 1) / BILLION
                steps = _without_bursts(steps, window)
                edges = [0, *np.flatnonzero(steps > _longest_step(steps)) + 1, len(recording)]
                for first, end in pairwise(edges):
                    runs.append(run := group[recording[first:end]])
                    place = f"{path} from row {self.rows[run[0]]}"
                    self.paces += _pace(steps[first : end - 1], bool(unit), place)
        return runs


def _recordings(times: np.ndarray) -> list[np.ndarray]:
    """Split one group's rows where the clock starts again, and order each part by time.

    Rows that are merely out of order fill holes in the others. A new recording covers them again.
    """
    order, steps = np.arange(len(times)), np.diff(times).astype(float)
    if (steps < 0).sum() > (steps > 0).sum():  # Newest first, also among rows of one time.
        order, times, steps = order[::-1], times[::-1], -steps[::-1]
    if not (steps < 0).any():
        return [order]
    tick, parts = np.median(steps[steps > 0]), np.append(0, (steps < 0).cumsum())
    ticks = np.flatnonzero(np.append(True, steps != 0))
    ticks = ticks[times[ticks].argsort(kind="stable")]
    is_close = (np.diff(times[ticks]).astype(float) < 0.6 * tick) & (np.diff(parts[ticks]) != 0)
    crowded = np.bincount(parts[ticks], np.append(is_close, 0) + np.append(0, is_close) > 0)
    is_shuffled = 3 * (steps < 0).sum() > (steps > 0).sum() > _FEWEST_TIMED
    restarts = not is_shuffled and (crowded > np.bincount(parts[ticks]).clip(3) / 2).any()
    is_start = (steps < -_SLIP * tick) | ((steps < 0) & (times[1:] == times.min()))
    pieces = np.split(np.arange(len(times)), np.flatnonzero(is_start & restarts) + 1)
    return [order[piece[times[piece].argsort(kind="stable")]] for piece in pieces]


def _longest_step(steps: np.ndarray) -> float:
    """Return the longest step that is no gap: 1.5 ticks of a steady clock, and more with jitter."""
    if not len(moves := steps[steps > 0]):
        return np.inf
    tick = np.quantile(moves, 0.5, method="lower")
    jitter = np.quantile(moves[moves < 2.5 * tick], 0.95, method="lower") - tick
    return float(1.5 * tick + 2 * jitter)


def _without_bursts(steps: np.ndarray, window: float) -> np.ndarray:
    """Give the rows of each burst one time, if a steady stream was stamped as its packets arrived.

    Such bursts are shorter than a window, come at even times, and take a small part of the time.
    """
    pauses = np.flatnonzero(steps > _longest_step(steps))
    if len(pauses) < _FEWEST_BURSTS:
        return steps
    sizes, periods = np.diff(pauses, prepend=-1), np.diff(steps.cumsum()[pauses], prepend=0)
    period, is_short = np.median(periods), np.median(sizes) < min(window, _LONGEST_BURST)
    is_even = (abs(periods - period) < period / 2).mean() >= 0.8
    is_stream = is_short and is_even and np.median(steps[pauses]) > 0.7 * period
    return np.bincount(pauses, periods, len(steps)) if is_stream else steps


def _pace(steps: np.ndarray, in_seconds: bool, place: str) -> list[Pace]:
    """Measure the time between a run's rows, or return [] if the run is too short to tell.

    It counts from the first tick to the last, since a coarse clock repeats between ticks.
    """
    ticks = np.flatnonzero(steps)
    if len(ticks) < 3 or (rows := int(ticks[-1] - ticks[0])) < _FEWEST_TIMED:
        return []
    each, step = steps[ticks[1:]] / np.diff(ticks), steps[ticks[1:]].sum() / rows
    return [Pace(float(step), in_seconds, 4 * each.std() / step / len(each) ** 0.5, rows, place)]


def clock_of(column: str | None, paces: Iterable[Pace]) -> dict[str, Any]:
    """Describe a clock as a model stores it, with the step that most of the rows have."""
    if not (paces := sorted(paces)):
        return {"column": column} if column else {}
    rows = np.cumsum([pace.rows for pace in paces])
    usual = paces[rows.searchsorted(rows[-1] / 2)]
    return {"column": column, "step": float(f"{usual.step:.6g}"), "in_seconds": usual.in_seconds}


def is_clock(stored: Any) -> bool:
    """Say whether a file's `clock` is None, or has the form that `clock_of` gives."""
    stored = {} if stored is None else stored
    kinds = {"column": str, "step": float, "in_seconds": bool}
    is_typed = isinstance(stored, dict) and all(type(v) is kinds.get(k) for k, v in stored.items())
    return is_typed and 1e-30 < stored.get("step", 1) < 1e200


def rate_in_words(clock: Mapping[str, Any] | None) -> str:
    """Return " at 50 Hz" or the like, to follow a noun. It is empty if the rate is not known."""
    if not (clock and (step := clock.get("step"))):
        return ""
    if not clock.get("in_seconds"):
        return f" at one row in {step:.4g} units of the clock"
    return f" at {1 / step:.5g} Hz" if step <= 1 else f" at one row in {step:.5g} s"


def require_rate(paces: Iterable[Pace], clock: Mapping[str, Any], whose: str) -> None:
    """Refuse rows at another rate than the clock's, whose windows would span another time."""
    for pace in paces if "step" in clock else ():
        ratio = np.log(pace.step / clock["step"])
        if pace.in_seconds != clock.get("in_seconds"):  # A unit that is not known may be ms or ns.
            ratio -= np.log(1000) * np.round(ratio / np.log(1000))
        if abs(ratio) > _RATE_TOLERANCE + pace.doubt:
            raise InputError(
                f"{pace.place} runs{rate_in_words(pace._asdict())}, and {whose}"
                f"{rate_in_words(clock)}: resample it to that rate"
            )


def window_starts(edges: Iterable[int], window: int, hop: int) -> np.ndarray:
    """Return the first row of each window that fits between two neighbouring edges."""
    starts = (np.arange(first, end - window + 1, hop) for first, end in pairwise(edges))
    return np.concatenate([np.arange(0), *starts])
