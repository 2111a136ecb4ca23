"""The stored threshold above which an input counts as anomalous, or as of no known class."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from boldsam.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Alarm:
    """A threshold on a model's score. An anomaly model's score is its one output.

    A classifier computes its score after its outputs, and answers "unknown" above the threshold.

    Attributes:
        threshold: A float32. A score that equals it raises no alarm.
        rate: The share of the held-out normal examples that was allowed above it.
        normal: The labels that count as normal, or None for a classifier.
        ranges: For a classifier of floats: the least and the greatest reading of each channel that
            it answers, or None for a column of words.
    """

    threshold: float
    rate: float
    normal: list[str] | None = None
    ranges: list[list[float] | None] | None = None

    @property
    def turns_away(self) -> bool:
        """Whether it belongs to a classifier."""
        return self.normal is None

    def is_valid(self, channels: int) -> bool:
        """Say whether a file's fields have their types, for raw inputs of so many channels."""
        names, ranges = self.normal, self.ranges
        are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        are_ranges = isinstance(ranges, list) and len(ranges) == channels
        return (
            _are_numbers([self.threshold, self.rate], 2)
            and (names is None or (are_names and ranges is None))
            and (ranges is None or are_ranges)
            and all(ends is None or _are_numbers(ends, 2) for ends in ranges or ())
        )

    def range_table(self) -> np.ndarray:
        """Return the ranges as float32 [channels, 2]."""
        return np.array([ends or [-_LARGEST, _LARGEST] for ends in self.ranges or ()], np.float32)

    def is_out_of_range(self, stored: np.ndarray, axis: int) -> np.ndarray:
        """Return a mask of the examples with a reading outside its channel's range."""
        if not self.ranges:
            return np.zeros(len(stored), bool)
        low, high = self.range_table().T
        readings = np.moveaxis(np.asarray(stored), axis, -1)
        return ((readings < low) | (readings > high)).reshape(len(stored), -1).any(axis=1)


def _are_numbers(values: Any, count: int) -> bool:
    is_list = isinstance(values, list) and len(values) == count
    return is_list and all(type(v) in (int, float) and abs(v) <= _LARGEST for v in values)


def require_enough(count: int, rate: float, what: str, mend: str) -> None:
    """Refuse a rate so low that even the highest of `count` held-out scores would not keep it."""
    if count < (least := math.ceil(1 / rate - 1e-9) - 1):
        raise InputError(
            f"too few examples for a rate of {100 * rate:g}%: it needs at least {least:,} {what}, "
            f"and there are {count:,}. {mend}, or ask for {math.ceil(1e3 / (count + 1)) / 10:g}% "
            "or more"
        )


def threshold_for(scores: np.ndarray, rate: float, rounding: float) -> float:
    """Return the threshold that a new example exceeds at this rate, if it is like the scored ones.

    It lies `rounding` and a little more above one of their scores. Many examples may share that
    score, and the last bits of a sum must not decide about them.
    """
    rank = min(math.ceil((len(scores) + 1) * (1 - rate) - 1e-9), len(scores))
    found = float(np.sort(scores)[rank - 1])
    return float(np.float32(min(found + 1e-4 * abs(found) + rounding, _LARGEST)))
