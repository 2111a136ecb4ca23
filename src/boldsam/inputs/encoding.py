"""From a table's row, with its words and gaps, to what a model takes.

A stored row has a float for each column: a number, a word's code, or NaN for a gap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam.inputs.standardization import are_moments, is_float32

# What a feature asks of its column. Each gives ±1, but for the last.
ABOVE, EQUAL, GAP, SCALED = range(4)
UNKNOWN = -1  # The code of a word that has no feature.

_MOST_WORDS, _MOST_STEPS, _LEAST_STEPS, _STEPS_IN_ALL = 256, 64, 4, 4096
_MOST_FITTED = 100_000  # Rows.


class StoredRows(np.ndarray):
    """Marks rows that hold words' codes. In any other array, a number stands for itself."""


class Feature(NamedTuple):
    column: int
    test: int
    value: float = 0
    divisor: float = 1


@dataclass(frozen=True)
class Encoding:
    """Each column has a rule, which the packed format describes."""

    columns: list[str]
    rules: list[dict[str, Any]]

    @classmethod
    def fit(
        cls, rows: Any, columns: Sequence[str], words: Mapping[str, Sequence[str]], as_signs: bool
    ) -> Self:
        """If `as_signs`, a number becomes a thermometer: one sign for each of some steps."""
        rows, rules = np.asarray(rows[:_MOST_FITTED]), list[dict[str, Any]]()
        steps = min(_MOST_STEPS, round(len(rows) ** 0.5 / 1.5), _STEPS_IN_ALL // len(columns))
        for name, values in zip(columns, rows.T, strict=True):
            present = values[~np.isnan(values)]
            if name in words:
                rule: dict[str, Any] = {"words": _commonest(present, words[name])}
            else:
                rule = {"fill": _short(np.median(present)) if len(present) else 0.0}
                if as_signs:
                    rule["steps"] = _steps(present, max(_LEAST_STEPS, steps))
                else:
                    filled = np.nan_to_num(values, nan=rule["fill"]).astype(float)
                    rule |= {"mean": _short(filled.mean()), "std": _short(filled.std()) or 1.0}
            rules.append(rule | {"gaps": len(present) < len(values)})
        return cls(list(columns), rules)

    def recoded(self, words: Mapping[str, Sequence[str]]) -> Self:
        """With the same features, for data that numbers its words as `words` lists them."""
        rules = [dict(rule) for rule in self.rules]
        for name, rule in zip(self.columns, rules, strict=True):
            if "words" in rule:
                known = dict.fromkeys([*words[name], *rule["words"]])
                codes = {word: code for code, word in enumerate(known)}
                rule["words"] = {word: codes[word] for word in rule["words"]}
        return type(self)(self.columns, rules)

    @cached_property
    def features(self) -> list[Feature]:
        found = []
        for at, rule in enumerate(self.rules):
            found += [Feature(at, EQUAL, code) for code in rule.get("words", {}).values()]
            found += [Feature(at, ABOVE, step) for step in rule.get("steps", ())]
            found += [Feature(at, SCALED, rule["mean"], rule["std"])] if "mean" in rule else []
            found += [Feature(at, GAP)] * rule["gaps"]
        return found

    @cached_property
    def fills(self) -> np.ndarray:
        return np.array([rule.get("fill", UNKNOWN) for rule in self.rules], np.float32)

    @property
    def words(self) -> dict[str, dict[str, int]]:
        named = zip(self.columns, self.rules, strict=True)
        return {name: rule["words"] for name, rule in named if "words" in rule}

    def fits(self, shape: tuple[int, ...]) -> bool:
        return (
            isinstance(self.columns, list)
            and isinstance(self.rules, list)
            and all(isinstance(name, str) for name in self.columns)
            and len(self.columns) == len(set(self.columns)) == len(self.rules)
            and all(map(_is_rule, self.rules))
            and shape == (len(self.features),)
        )

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array(self.features, np.float32).reshape(-1, len(Feature._fields)).T.copy()

    def __call__(self, rows: Any) -> np.ndarray:
        columns, tests, values, divisors = self._table
        gaps, columns = np.isnan(rows := np.asarray(rows, np.float32)), columns.astype(int)
        x = np.where(gaps, self.fills, rows).take(columns, 1)
        holds = (x > values) & (tests == ABOVE)
        holds |= (x == values) & (tests == EQUAL)
        holds |= gaps.take(columns, 1) & (tests == GAP)
        signs, is_scaled = holds * np.float32(2) - 1, tests == SCALED
        return np.where(is_scaled, (x - values) / divisors, signs) if is_scaled.any() else signs


def _short(value: Any) -> float:
    """The fewest digits that give its float32."""
    return float(str(np.float32(value)))


def _commonest(codes: np.ndarray, words: Sequence[str]) -> dict[str, int]:
    counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(words))
    ranked = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], words[code]))
    return dict(sorted((words[code], code) for code in ranked[:_MOST_WORDS]))


def _steps(values: np.ndarray, count: int) -> list[float]:
    """About equally many rows lie between two steps, but one common value cannot use them up."""
    distinct, sizes = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(below) > count:
        weights = np.minimum(sizes, len(values) / count / 4).cumsum()
        shares = np.arange(1, count + 1) / (count + 1)
        below = np.intersect1d(below, weights.searchsorted(shares * weights[-1]))
    return [_between(distinct[at], distinct[at + 1]) for at in below]


def _between(low: np.float32, high: np.float32) -> float:
    """With few digits, which keeps the file small."""
    rounded = (float(f"{(float(low) + float(high)) / 2:.{digits}g}") for digits in range(1, 9))
    return next((step for step in rounded if low < np.float32(step) < high), float(low))


def _is_rule(rule: Any) -> bool:
    if not (isinstance(rule, dict) and type(rule.get("gaps")) is bool):
        return False
    match sorted(rule):
        case ["gaps", "words"] if isinstance(rule["words"], dict):
            return all(type(code) is int and 0 <= code < 2**24 for code in rule["words"].values())
        case ["fill", "gaps", "steps"] if isinstance(rule["steps"], list):
            return all(map(is_float32, [rule["fill"], *rule["steps"]]))
        case ["fill", "gaps", "mean", "std"]:
            return is_float32(rule["fill"]) and are_moments([rule["mean"]], [rule["std"]], 1)
    return False
