"""Turning a table's row, with its words and gaps, into the features that a model takes.

A stored row has a float for each column: a number, a word's code, or NaN for a gap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.arrays.fixed import (
    SATURATED,
    FixedScales,
    exponent_for,
    fraction_bits,
    inner_reach,
)
from boldsam.inputs.arrays.readings import are_limits, scale_table, standardized
from boldsam.inputs.preprocessing import are_columns, are_moments, is_float32
from boldsam.sources.cells import number

# What a feature asks of its column. Each gives ±1, but for the last.
ABOVE, EQUAL, GAP, SCALED = range(4)
UNKNOWN = -1  # The code of a word that has no feature.
WORD_UNIT = 1e20  # Among floats, a word that is no number is a multiple of this.
MOST_REPEATS = 4  # Of the signs of a column's words.


class StoredRows(np.ndarray):
    """Marks rows that hold words' codes. In any other array, a number stands for itself."""


class Feature(NamedTuple):
    column: int
    test: int
    value: float = 0


@dataclass(frozen=True)
class Features:
    """Turns a table's rows into features, by the rules that the packed format's page describes."""

    columns: list[str] | None
    rules: list[dict[str, Any]]

    @property
    def names(self) -> list[str]:
        return self.columns or [f"column {at + 1}" for at in range(len(self.rules))]

    def allowing_gaps(self, has_gaps: Sequence[bool]) -> Self:
        """Return the same features, for data that has gaps in these columns too."""
        rules = [
            {key: value for key, value in rule.items() if not (key == "required" and has_gap)}
            for rule, has_gap in zip(self.rules, has_gaps, strict=True)
        ]
        return replace(self, rules=rules)

    def recoded(self, words: Mapping[str, Sequence[str]]) -> Self:
        """Return the same features, for data that numbers its words as `words` lists them."""
        rules = [dict(rule) for rule in self.rules]
        for name, rule in zip(self.names, rules, strict=True):
            if "words" in rule:
                known = dict.fromkeys([*words[name], *rule["words"]])
                codes = {word: code for code, word in enumerate(known)}
                rule["words"] = {word: codes[word] for word in rule["words"]}
        return type(self)(self.columns, rules)

    @cached_property
    def features(self) -> list[Feature]:
        found = []
        for at, rule in enumerate(self.rules):
            words = [Feature(at, EQUAL, code) for code in rule.get("words", {}).values()]
            found += words * rule.get("repeats", 1)
            found += [Feature(at, ABOVE, step) for step in rule.get("steps", ())]
            found += [Feature(at, SCALED)] * ("mean" in rule)
            found += [Feature(at, GAP)] * rule["gaps"]
        return found

    @cached_property
    def fills(self) -> np.ndarray:
        return np.array([rule.get("fill", UNKNOWN) for rule in self.rules], np.float32)

    @property
    def words(self) -> dict[str, dict[str, int]]:
        named = zip(self.names, self.rules, strict=True)
        return {name: rule["words"] for name, rule in named if "words" in rule}

    @cached_property
    def required(self) -> np.ndarray:
        """Whether each column must have a value, since the model knows no gaps there."""
        return np.array(["required" in rule for rule in self.rules])

    @cached_property
    def table(self) -> np.ndarray:
        """The means, deviations and limits of the scaled features, as `scale_table` gives them."""
        rules = [rule for rule in self.rules if "mean" in rule]
        moments = np.array([[rule["mean"], rule["std"]] for rule in rules], np.float32)
        pairs = zip(moments, rules, strict=True)
        rows = [scale_table(m, s, r.get("limits")) for (m, s), r in pairs]
        return np.array(rows, np.float32).reshape(-1, 6)

    @cached_property
    def floats(self) -> dict[int, dict[int, float]]:
        """For each column of words, by its place: the float that stands for each word's code.

        That is what C and the engine take. A word that is a number stands for itself.
        """
        return {at: _floats(rule["words"]) for at, rule in enumerate(self.rules) if "words" in rule}

    @cached_property
    def unknown_float(self) -> float:
        """A negative float that stands for no word."""
        return -WORD_UNIT if any(-1 in own.values() for own in self.floats.values()) else -1.0

    def as_given(self, stored: np.ndarray) -> np.ndarray:
        """Return stored rows as a user passes them, with each word's float for its code."""
        rows = np.array(stored, np.float32)
        for at, floats in self.floats.items():
            rows[:, at] = looked_up(rows[:, at], floats, self.unknown_float)
        return rows

    def fits(self, shape: tuple[int, ...]) -> bool:
        return (
            isinstance(self.rules, list)
            and are_columns(self.columns, (len(self.rules),))
            and all(map(_is_rule, self.rules))
            and shape == (len(self.features),)
        )

    @cached_property
    def _tests(self) -> np.ndarray:
        return np.array(self.features, np.float32).reshape(-1, len(Feature._fields)).T.copy()

    def _tested(self, rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return whether each feature's test holds, which are scaled instead, and their values."""
        columns, tests, values = self._tests
        gaps, columns = np.isnan(rows := np.asarray(rows, np.float32)), columns.astype(int)
        self.require_values(gaps.any(axis=0), "the input")
        x = np.where(gaps, self.fills, rows).take(columns, 1)
        holds = (x > values) & (tests == ABOVE)
        holds |= (x == values) & (tests == EQUAL)
        holds |= gaps.take(columns, 1) & (tests == GAP)
        return holds, tests == SCALED, x[:, tests == SCALED]

    def __call__(self, rows: Any) -> np.ndarray:
        holds, is_scaled, readings = self._tested(rows)
        features = holds * np.float32(2) - 1
        if is_scaled.any():
            features[:, is_scaled] = standardized(readings, self.table, 1)
        return features

    @cached_property
    def fixed_scales(self) -> FixedScales | None:
        """The scales of the scaled features in whole numbers, if all of them have limits."""
        limits = [one for rule in self.rules if "mean" in rule for one in rule.get("limits") or ()]
        if not limits or len(limits) < len(self.table):
            return None
        reach = inner_reach(limits, SATURATED)
        return FixedScales.of(self.table[:, :2], limits, reach, exponent_for(max(reach, 1)))

    @property
    def exponent(self) -> int | None:
        if self.fixed_scales:
            return self.fixed_scales.exponent
        return None if len(self.table) else 0

    def whole(self, rows: Any) -> np.ndarray:
        (holds, is_scaled, readings), one = self._tested(rows), np.int16(1 << -(self.exponent or 0))
        features = holds * one - ~holds * one
        if self.fixed_scales:
            features[:, is_scaled] = self.fixed_scales(readings, 1)
        return features

    def fixed_bits(self) -> np.ndarray:
        reaches = [np.abs(rule.get("steps") or [0]).max() for rule in self.rules]
        bits = np.where(reaches, fraction_bits(np.array(reaches, float)), 0)
        if self.fixed_scales:
            bits[["mean" in rule for rule in self.rules]] = self.fixed_scales.bits
        return bits

    def require_values(self, gaps: Any, source: str) -> None:
        """Raise if a column that is marked in `gaps` must have a value."""
        if (wrong := gaps & self.required).any():
            raise InputError(
                f"{source}: column {self.names[wrong.argmax()]!r} has a gap or is not a finite "
                "number, and the model was trained with no gaps there: fill it in, or train on "
                "rows with gaps"
            )


def looked_up(values: np.ndarray, known: Mapping[Any, float], unknown: float) -> list[float]:
    """Look each value up in `known`. A gap stays one."""
    return [value if value != value else known.get(value, unknown) for value in values.tolist()]


def number_in(word: str) -> float | None:
    value = number(word, ".")
    return number(word, ",") if value is None else value


def _floats(words: Mapping[str, int]) -> dict[int, float]:
    """Give each word's code a float32 of its own. Of 7 and 007, the shorter stands for itself."""
    owners: dict[float, int] = {}
    for word in sorted(words, key=lambda word: (len(word), word)):
        if (value := number_in(word)) is not None and abs(value) < WORD_UNIT / 2:
            owners.setdefault(float(np.float32(value)), words[word])
    # By their order, since a code depends on the data that the model last met.
    others = {words[word]: float(np.float32(WORD_UNIT * at)) for at, word in enumerate(words, 1)}
    return others | {code: value for value, code in owners.items()}


def _is_rule(rule: Any) -> bool:
    if not (isinstance(rule, dict) and type(rule.get("gaps")) is bool):
        return False
    if rule.get("required", True) is not True or not are_limits(rule.get("limits"), 1):
        return False
    if type(repeats := rule.get("repeats", 1)) is not int or not 1 <= repeats <= MOST_REPEATS:
        return False
    match sorted(rule.keys() - {"required", "limits"}):
        case ["gaps", "words"] | ["gaps", "repeats", "words"] if isinstance(rule["words"], dict):
            return all(type(code) is int and 0 <= code < 2**24 for code in rule["words"].values())
        case ["fill", "gaps", "steps"] if isinstance(rule["steps"], list):
            return all(map(is_float32, [rule["fill"], *rule["steps"]]))
        case ["fill", "gaps", "mean", "std"]:
            return is_float32(rule["fill"]) and are_moments([rule["mean"]], [rule["std"]], 1)
    return False
