"""Finding a table's columns that are clocks or row counters.

A model that saw one would learn which label came when, and nothing of new rows.
"""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from boldsam.inputs.tables._moments import BILLION, moments
from boldsam.sources.cells import is_gap, is_number
from boldsam.sources.table import Table

NO_CLOCK = "none"
ID_NAME = re.compile(r"(?i:^|.*[\W_])(?i:id|index|idx|key|no|number)|.*[a-z](?:Id|ID)")

_CELLS_SEEN, _FEWEST_SEEN, _GLANCE = 200_000, 200, 20
_FEW_TICKS, _FEWEST_TICKS = 20, 5
_LONGEST_CYCLE = 64  # Hours and minutes come round sooner, and may well be inputs.
_BY_CHANCE = 1e-3
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanosec", "nanoseconds"), 1e-9),
}
_STAMPS = {"timestamp", "timestamps", "datetime", "stamp", "millis", "micros", "unixtime"}
_TIMES = {"time", "date", "clock", "elapsed", "uptime", "epoch", "unix", "utc", "seconds"}
_TIMES |= {"zeit", "temps", "tiempo", *_STAMPS}
_HINTS = {"t", "ts", "tick", "ticks", *_TIMES, *_UNITS}
_COUNTERS = {"row", "record", "sample", "frame", "packet", "seq", "counter", "unnamed", "nr", "sno"}


class Marker(NamedTuple):
    """A column that is a clock, or else a counter."""

    name: str
    is_clock: bool
    is_sure: bool  # If not, it may be a measurement, and the user must hear of it.
    fineness: tuple[bool, int] = (False, 0)  # Whether it runs one way, and its different values.
    repeats: bool = False  # Whether it is an identifier that several rows share.
    is_doubtful: bool = False  # Whether it is as likely an input, so that the user must choose.


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def seconds_in_unit(name: str, value: float) -> float | None:
    """Return the unit of a numeric clock, if its name says it, or it counts from 1970."""
    named = (_UNITS[word] for word in sorted(_words(name)) if word in _UNITS)
    return next(named, None) or _epoch_unit(value)


def _epoch_unit(value: float) -> float | None:
    return next((unit for unit in _UNITS.values() if 9e8 < value * unit < 3e9), None)


def markers_in(
    tables: Sequence[Table],
    skipped: Collection[str | None],
    group: str | None,
    is_series: bool,
    label: str | None = None,
) -> list[Marker]:
    """Find the clocks and counters from the first rows. The best clock comes first.

    In a table, a doubtful one that tells nothing of the label does no harm, and is not named.
    """
    first = tables[0]
    seen = (
        (number, cells)
        for number, table in enumerate(tables)
        if table.names == first.names
        for _, cells in table.rows()
        if len(cells) >= first.narrowest
    )
    rows = list(islice(seen, max(_FEWEST_SEEN, _CELLS_SEEN // len(first.names))))
    own = first.position(group) if group and first.has(group) else None
    keys = [f"{number} {'' if own is None else cells[own]}" for number, cells in rows]
    groups = np.unique(keys, return_inverse=True)[1]
    others = {first.position(name) for name in (label, *skipped) if name and first.has(name)} | {
        own
    }
    found = (
        _marker(name, [cells[at] for _, cells in rows], groups, at == 0, is_series)
        for at, name in enumerate(first.names)
        if name and at not in others
    )
    markers = list(filter(None, found))
    if not is_series and next(seen, None) is None and any(own.is_doubtful for own in markers):

        def column(name: str | None) -> list[str]:  # With no label, each file is of one class.
            return [cells[first.position(name)] if name else str(file) for file, cells in rows]

        labels = column(label)
        markers = [
            own for own in markers if not own.is_doubtful or _tells(column(own.name), labels)
        ]
    return sorted(markers, key=lambda own: (own.is_clock, own.fineness), reverse=True)


def _tells(cells: list[str], labels: list[str]) -> bool:
    """Say whether the labels differ between bands of a column's values, by more than chance."""
    from scipy.stats import chi2_contingency, contingency

    def bands(own: list[str], count: int) -> np.ndarray:
        values, is_read, _ = moments(own)
        if len(set(own)) <= count or not is_read.any():
            return np.array(own)
        numbers = np.zeros(len(own))
        numbers[is_read] = values
        return np.sort(numbers).searchsorted(numbers) * count // len(own)

    count = min(round(len(cells) ** 0.5 / 2), _LONGEST_CYCLE)
    counts = contingency.crosstab(bands(cells, count), bands(labels, count)).count
    return bool(chi2_contingency(counts).pvalue < _BY_CHANCE)


def best_clock(markers: Sequence[Marker]) -> str | None:
    return next((marker.name for marker in markers if marker.is_clock), None)


def are_readings(cells: Sequence[str]) -> bool:
    """Say whether a row holds only numbers, times and gaps, so that it is no header."""
    return all(is_gap(cell) or is_number(cell) or moments([cell]).is_read[0] for cell in cells)


def _marker(
    name: str, cells: list[str], groups: np.ndarray, is_first: bool, is_series: bool
) -> Marker | None:
    filled = [cell for cell in cells if not is_gap(cell)]
    if not moments(filled[:_GLANCE]).is_read.any():
        return None
    exact, is_read, are_dates = moments(cells)
    if len(exact) < 0.9 * len(filled) or 2 * len(exact) < len(cells):
        return None
    times, groups = (exact - exact[0]).astype(float), groups[is_read]
    order = groups.argsort(kind="stable")
    is_within = np.diff(groups[order]) == 0
    shapes = [_Steps.of(np.diff(times[order])[is_within]), _Steps.of(np.diff(times))]
    steps = max(shapes, key=lambda own: (own.is_even, own.forward))
    is_ordered, words, ticks = steps.forward >= 0.9, _words(name), len(np.unique(times))
    is_named = bool(words & _TIMES) and words <= _HINTS
    is_hinted = bool(words & _HINTS) and name != "T"  # That is a temperature.
    fineness = steps.forward == 1 and ticks > _FEW_TICKS, ticks
    clock = Marker(name, True, are_dates or (is_series and is_ordered), fineness)
    if words & _STAMPS or (is_named and (is_series or is_ordered or are_dates)):
        return clock
    is_long = steps.forward > 1 - 1 / _LONGEST_CYCLE
    if are_dates:
        is_likely = is_series or (is_hinted and is_ordered)
        return clock._replace(is_sure=is_likely) if is_likely or is_long else None
    are_whole, is_id = not (exact % BILLION).any(), "id" in words and ID_NAME.fullmatch(name)
    if are_whole and is_id and (is_series or ticks > _FEW_TICKS):
        return Marker(name, False, False, repeats=ticks < len(times))
    doubtful = Marker(name, False, False, is_doubtful=True)
    if ticks <= _FEW_TICKS:
        return doubtful if is_series and is_long and ticks >= _FEWEST_TICKS else None
    if _epoch_unit(exact[0] / BILLION) and (is_ordered or is_hinted):
        return clock._replace(is_sure=is_hinted)
    if is_hinted and (steps.is_even or (is_long and (is_series or ticks == len(times)))):
        # In a table, a name such as cooking_time may well be that of an input.
        return clock._replace(is_sure=False, is_doubtful=not (is_series or words <= _HINTS))
    ranked = _Steps.of(np.diff(times[np.lexsort((times, groups))])[is_within], jitter=0.5)
    if (is_named or name == "t") and ranked.is_even and ranked.repeats:  # Its rows are shuffled.
        return clock
    is_counted = not words or bool(words & _COUNTERS or ID_NAME.fullmatch(name))
    is_doubtful = not (is_series or (are_whole and is_counted))
    is_row_number = is_first and np.ptp(times) < 1.25 * BILLION * ticks
    if are_whole and ticks == len(times) and (is_row_number or ID_NAME.fullmatch(name)):
        return Marker(name, False, False, is_doubtful=is_doubtful)
    if not is_long:
        return None
    if steps.is_even and (steps.repeats if is_first else are_whole and steps.repeats == 1):
        is_clock = steps.tick != BILLION
        return clock._replace(is_clock=is_clock, is_sure=False, is_doubtful=is_doubtful)
    # A table that is sorted by a measurement has ties here and there, and uneven steps.
    is_regular = steps.repeats > 1 and steps.is_even
    return doubtful if is_series or is_regular or ticks == len(times) else None


class _Steps(NamedTuple):
    """How a column moves from row to row."""

    forward: float = 0  # The share of its moves that go the commoner way.
    tick: float = 0  # The usual move.
    is_even: bool = False
    repeats: int = 0  # The rows for which each value stands, or 0 if that varies.

    @classmethod
    def of(cls, steps: np.ndarray, jitter: float = 0.25) -> "_Steps":
        if len(places := np.flatnonzero(steps)) < 2:
            return cls(len(places))
        moves, counts = steps[places] * (np.sign(np.sign(steps).sum()) or 1), np.diff(places)
        tick, usual = float(np.median(moves)), int(np.median(counts))
        is_even = (abs(moves - tick) <= jitter * tick).mean() >= 0.8
        are_alike = (abs(counts - usual) <= (usual >= 10)).mean() >= 0.8
        return cls((moves > 0).mean(), tick, is_even, usual * are_alike)
