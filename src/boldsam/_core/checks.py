"""Checks of arguments, which raise `InputError` or return the value as a plain Python number."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any

from boldsam.errors import InputError


def _number(value: Any) -> Any:
    """Return `value` as a plain number, or NaN, which fails every range, if it is no number."""
    value = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    return value if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def whole(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    number = _number(value)
    if not (least <= number <= most and number % 1 == 0):
        limit = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name} must be a whole number {limit}, not {value!r}")
    return int(number)


def real(name: str, value: Any, most: float = math.inf) -> float:
    if not 0 <= (number := _number(value)) <= most:
        limit = f"from 0 to {most:g}" if most < math.inf else "of at least 0"
        raise InputError(f"{name} must be a number {limit}, not {value!r}")
    return float(number)


def positive(name: str, value: Any) -> float:
    if not 0 < (number := _number(value)) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")
    return float(number)


def chance(name: str, value: Any) -> float:
    if not 0 < (number := _number(value)) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.05, not {value!r}")
    return float(number)


def confidence(delta: Any) -> float:
    return chance("delta", delta)


def below_one(name: str, value: Any) -> float:
    if not 0 <= (number := _number(value)) < 1:
        raise InputError(f"{name} must be from 0 to below 1, not {value!r}")
    return float(number)


def check_non_negative(**values: Any) -> None:
    for name, value in values.items():
        if not 0 <= _number(value) < math.inf:
            raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")


def check_name(kind: str, name: object, known: Iterable[str]) -> None:
    choices = list(known)
    if name in choices:
        return
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    raise InputError(f"unknown {kind} {name!r}: {hint}Choose from {', '.join(choices)}")
