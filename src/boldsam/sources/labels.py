"""Turning labels, as people write them, into class numbers."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.sources.cells import NUMBER, name_of

_MOST_LONE_CLASSES, _MOST_COMPARED, _STRAYS_NAMED = 20, 200, 3
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "?")
_NO_LABEL = {"", "n.a.", "<na>", "nat", "\\n", *_MISSING}


def is_missing(label: str) -> bool:
    """Say whether a label is missing. "none", "-", "Na" and "Null" count as classes."""
    label = label.strip()
    return label.lower() in _NO_LABEL and not (label.isalpha() and label.istitle())


def require_one_spelling(names: Iterable[str], source: object) -> None:
    """Refuse class names that differ only in case or in leading zeros."""
    seen: dict[str, str] = {}
    for name in names:
        # Lone letters may well be the classes.
        key = name.lstrip("0") if name.isdigit() else name if len(name) == 1 else name.casefold()
        if (other := seen.setdefault(key, name)) != name:
            raise InputError(f"{source} has both {other!r} and {name!r} as classes: keep one")


def look_alikes(names: Iterable[str]) -> list[tuple[str, str]]:
    """List the pairs of names that differ only in case, spaces, zeros or outer punctuation."""
    seen: dict[str, str] = {}
    pairs = []
    for name in sorted(names):
        key = re.sub(r"(?<=\d)[\s_]+(?=\d)", "/", name)  # 1_11 is not 11_1.
        key = re.sub(r"[\s_\u200b\ufeff]+|(?<![\d.])0+(?=\d)", "", key).strip(".,;:!'\"")
        if (
            other := seen.setdefault(key.casefold() if len(key) > 1 else key, name)
        ) != name and key:
            pairs.append((name, other))
    return pairs


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _is_slip(name: str, word: str) -> bool:
    """Say whether `name` looks like `word` with one letter mistyped, or with its end cut off.

    Classes are often named alike on purpose: abnormal and normal, fault2 and fault1, or type B.
    """
    start = _shared_start(name, word)
    end = _shared_start(name[start:][::-1], word[start:][::-1])
    own, right = (text[start : len(text) - end] for text in (name, word))
    is_letter = max(len(own), len(right)) == 1 or (len(own) == 2 and own == right[::-1])
    is_in_word = word[:start][-1:].isalpha() and (own + right).isalpha() and (own + right).islower()
    return min(len(name), len(word)) > 3 and is_in_word and (is_letter or start == len(name))


def _warn_of_strays(counts: Counter[str], source: object, places: Mapping[str, str]) -> None:
    """Warn of rare classes that may be a typing slip, a row of totals or a file cut short."""
    doubts = {}
    for pair in look_alikes(counts):
        rare, common = sorted(pair, key=counts.__getitem__)
        doubts[rare] = f"looks like {common!r}"
    most = max(counts.values())
    for name, count in counts.items():
        if count == 1 and most > 2:
            doubts.setdefault(name, "has one example")
        elif 10 * count <= most and len(counts) <= _MOST_COMPARED and not NUMBER.fullmatch(name):
            for other in counts:
                if counts[other] >= 10 * count and _is_slip(name, other):
                    doubts.setdefault(name, f"has {count} examples, and looks like {other!r}")
    for name, doubt in list(doubts.items())[:_STRAYS_NAMED]:
        place = f" ({places[name]})" if name in places else ""
        warnings.warn(
            f"{name!r}{place} in {source} counts as a class of its own, but {doubt}: if it is a "
            "slip, a total or cut short, mend or remove it",
            stacklevel=3,
        )


def without_full_stops(labels: list[str], train_size: int, source: object) -> list[str]:
    """Drop the full stop from test labels that are training labels with one added."""
    known = set(labels[:train_size])
    stopped = {n for n in set(labels[train_size:]) - known if n[-1] == "." and n[:-1] in known}
    if stopped:
        warnings.warn(
            f"the test label {min(stopped)!r} is read as {min(stopped)[:-1]!r}, as in {source}",
            stacklevel=2,
        )
    return [label[:-1] if label in stopped else label for label in labels]


def refuse_measurements(labels: Sequence[Any], source: object, is_table: bool = False) -> None:
    """Refuse, or warn of, labels with so many different numbers that they look measured."""
    counts = Counter(labels)
    spelt = (str(label).replace(",", ".") for label in counts)
    values = np.array([float(text) for text in spelt if NUMBER.fullmatch(text)])
    if len(values) <= _MOST_LONE_CLASSES or len(values) < 0.9 * len(counts):
        return
    are_counted = not (values % 1).any() and values.min() <= 1 and values.max() <= len(values)
    doubt = (
        f"{source} has {len(counts):,} different numbers, so it looks like a measurement: pass "
        "--task regression, or --task classification if they are classes"
    )
    are_rare = 10 * sum(count == 1 for count in counts.values()) >= len(counts)
    if not are_counted and (are_rare or (values % 1).any()):
        raise InputError(doubt)
    if is_table or not are_counted:
        warnings.warn(doubt, stacklevel=2)


def encoded(
    values: Sequence[Any],
    source: object,
    is_scoring: bool = False,
    places: Mapping[Any, str] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Return each label's class number, and the sorted names of the classes.

    `places` says where each value first stands, for a warning.
    """
    spelt = {value: name_of(value) for value in set(values)}
    names = sorted(set(spelt.values()))
    missing = [name for name in names if name.lower() in _MISSING]
    if all(NUMBER.fullmatch(name) for name in names if name not in missing):
        if missing:
            raise InputError(f"{source} has the label {missing[0]!r}: remove those examples")
        names.sort(key=float)
    elif missing:
        warnings.warn(f"{missing[0]!r} in {source} counts as a class of its own", stacklevel=2)
    if not is_scoring and len(names) > max(_MOST_LONE_CLASSES, len(values) / 2):
        raise InputError(
            f"{source} has {len(names):,} different labels for {len(values):,} examples: labels "
            "must be classes, not measurements or identifiers. For a measurement, pass --task "
            "regression"
        )
    require_one_spelling(names, source)
    if not is_scoring:
        named = {spelt[value]: place for value, place in (places or {}).items() if value in spelt}
        _warn_of_strays(Counter(map(spelt.__getitem__, values)), source, named)
    numbers = {name: at for at, name in enumerate(names)}
    return np.array([numbers[spelt[value]] for value in values], np.int64), names
