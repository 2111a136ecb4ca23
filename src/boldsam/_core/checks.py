"""Checks of arguments. Each check of a number returns a plain Python one."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any

from boldsam.errors import InputError


def _number(value: Any) -> Any:
    """NaN, which fails every range, for what is no number."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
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


def ball(n: Any, k: Any) -> tuple[int, int]:
    n = whole("n", n, 1)
    return n, whole("k", k, 0, n)


def confidence(delta: Any) -> float:
    if not 0 < (number := _number(delta)) < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, such as 0.05, not {delta!r}")
    return float(number)


def check_name(kind: str, name: object, known: Iterable[str]) -> None:
    choices = list(known)
    if name in choices:
        return
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    raise InputError(f"unknown {kind} {name!r}: {hint}Choose from {', '.join(choices)}")
