"""Reading a clock's cells, which are numbers, dates or times of day, without rounding them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np

BILLION = 10**9
_DAY = 86_400 * BILLION
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d*)?|[.,]\d+)(e[+-]?\d\d?)?")
_TIME = re.compile(
    r"(?:^|(?<=[\st_,-]))(?P<hour>\d{1,4}):(?P<minute>\d\d)(?::(?P<second>\d\d?))?"
    r"(?:[.,:](?P<part>\d+))?\s*(?P<half>[ap](?=\.?m))?(?:\.?m\.?)?"
    r"\s*(?:z|[a-z]{2,3}t|utc)?\s*(?:(?P<zone>[+-]\d\d):?(?P<zone_minute>\d\d)?)?"
)
_NO_COLONS = re.compile(r"^(\d{4}-?\d\d-?\d\d)[t_ -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)")
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y", "%y %m %d")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")


class Moments(NamedTuple):
    """A column's times, as Python integers that count billionths of its unit."""

    values: np.ndarray  # Of the cells that could be read.
    is_read: np.ndarray
    are_dates: bool  # Or times of day. Their unit is the second.


def moments(cells: Sequence[str]) -> Moments:
    """Read a column as numbers or as dates, whichever most of its cells are.

    The column settles what 01/02/2024 means: it is the reading in which the clock jumps least.
    """
    cells = [cell.strip().lower() for cell in cells]
    numbers = list(map(_number, cells))
    if 2 * numbers.count(None) <= len(cells):
        return _gathered(numbers, are_dates=False)
    readings = [_gathered([_moment(cell, _DAY_FIRST) for cell in cells], are_dates=True)]
    if any(re.match(r"\D*\d\d?[./-]\d\d?[./-]", cell) for cell in cells[:100]):
        readings.append(_gathered([_moment(cell, _MONTH_FIRST) for cell in cells], are_dates=True))
    found = min(readings, key=lambda own: (-len(own.values), *_jumps(own.values)))
    if len(found.values) and 0 <= found.values.min() <= found.values.max() < _DAY:
        steps = np.diff(found.values, prepend=found.values[0]).astype(float)
        midnights = np.where(abs(steps) > 0.8 * _DAY, -np.sign(steps), 0).astype(int).cumsum()
        return found._replace(values=found.values + midnights.astype(object) * _DAY)
    return found


def _gathered(values: list[int | None], are_dates: bool) -> Moments:
    read = np.array([value for value in values if value is not None], object)
    return Moments(read, np.array([value is not None for value in values], bool), are_dates)


def _jumps(values: np.ndarray) -> tuple[int, float]:
    """Count the steps that are far from the usual one, and add up the length of all."""
    steps = abs(np.diff(values).astype(float))
    steps = steps[steps > 0]
    return (int((steps > 1.5 * np.median(steps)).sum()), steps.sum()) if len(steps) else (0, 0)


def _number(cell: str) -> int | None:
    if not _NUMBER.fullmatch(cell):
        return None
    return int(Decimal(cell.replace(",", ".")).scaleb(9))


def _moment(cell: str, forms: tuple[str, ...]) -> int | None:
    cell = _NO_COLONS.sub(r"\1 \2:\3:\4", cell)
    if not (time := _TIME.search(cell)):
        return _midnight(cell, forms) if cell and not cell.isdigit() else None
    date = cell[: time.start()].removesuffix("t") + " " + cell[time.end() :]
    if (midnight := _midnight(date, forms)) is None:
        return None
    hour, minute, second = (int(time[unit] or 0) for unit in ("hour", "minute", "second"))
    if time["part"] and not time["second"]:  # A spreadsheet shows 12:34.5 for minutes and seconds.
        hour, minute, second = 0, hour, minute
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] == "p")
    if zone := time["zone"]:
        hour, minute = hour - int(zone), minute - int(zone[0] + (time["zone_minute"] or "0"))
    part = int((time["part"] or "")[:9].ljust(9, "0"))
    return midnight + (3600 * hour + 60 * minute + second) * BILLION + part


@lru_cache(4096)
def _midnight(date: str, forms: tuple[str, ...]) -> int | None:
    """Return when a date begins. A duration has no date, or one such as "2 days"."""
    words = " ".join(re.findall(r"[^\W_]+", _WEEKDAY.sub("", date)))
    if days := re.fullmatch(r"(?:(\d{1,9}) days?)?", words):
        return int(days[1] or 0) * _DAY if words or date.isspace() else None
    for form in (*forms, *_DATES):
        with suppress(ValueError):
            if form != "%Y%m%d" or len(words) == 8:
                return datetime.strptime(words, form).toordinal() * _DAY
    return None
