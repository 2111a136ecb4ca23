"""From labels as people write them to class numbers."""

import re
import warnings
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.tables import tidy

_MOST_LONE_CLASSES = 20
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d*)?([eE][+-]?\d\d?)?")
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "?")


def name_of(value: object) -> str:
    """1.0, +1 and 1e0 are all 1. A code such as 007 stays as it is."""
    text = tidy(str(value))
    if _NUMBER.fullmatch(text) and not text.isdigit() and (n := Decimal(text)) == int(n):
        return str(int(n))
    return text


def require_one_spelling(names: Iterable[str], source: object) -> None:
    seen: dict[str, str] = {}
    for name in names:
        # Lone letters may well be the classes.
        key = name.lstrip("0") if name.isdigit() else name if len(name) == 1 else name.casefold()
        if (other := seen.setdefault(key, name)) != name:
            raise InputError(f"{source} has both {other!r} and {name!r} as classes: keep one")


def encoded(
    values: Sequence[Any], source: object, is_scoring: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Class numbers, and the sorted names."""
    spelt = {value: name_of(value) for value in set(values)}
    names = sorted(set(spelt.values()))
    missing = [name for name in names if name.lower() in _MISSING]
    if all(_NUMBER.fullmatch(name) for name in names if name not in missing):
        if missing:
            raise InputError(f"{source} has the label {missing[0]!r}: remove those examples")
        names.sort(key=float)
    elif missing:
        warnings.warn(f"{missing[0]!r} in {source} counts as a class of its own", stacklevel=2)
    if not is_scoring and len(names) > max(_MOST_LONE_CLASSES, len(values) / 2):
        raise InputError(
            f"{source} has {len(names):,} different labels for {len(values):,} examples: labels "
            "must be classes, not measurements or identifiers"
        )
    require_one_spelling(names, source)
    numbers = {name: at for at, name in enumerate(names)}
    return np.array([numbers[spelt[value]] for value in values], np.int64), names
