"""The Hamming radius k: a count of bits, a share of them, or a schedule."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from boldsam.errors import InputError

Radius = int | float | Callable[[int], int | float]


@dataclass(frozen=True)
class ExponentialDecay:
    """k(t) = max(1, ⌊k₀·e^(−rate·t)⌋) after t steps. `start` is k₀, as a count or a share."""

    start: int | float
    rate: float

    def __post_init__(self) -> None:
        check_non_negative(rate=self.rate)
        object.__setattr__(self, "start", _amount(self.start))
        object.__setattr__(self, "rate", float(self.rate))

    def __call__(self, step: int) -> int | float:
        value = self.start * math.exp(-self.rate * step)
        if self.start == 0:
            return 0
        if isinstance(self.start, int):
            return max(1, math.floor(value))
        return max(value, math.ulp(0))  # Any positive share is at least one bit.


def check_non_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number of at least 0, not {value}")


def _amount(k: Any) -> int | float:
    if isinstance(k, Integral) and not isinstance(k, bool) and int(k) >= 0:
        return int(k)
    if isinstance(k, Real) and not isinstance(k, Integral) and 0 <= float(k) < 1:
        return float(k)
    raise InputError(
        f"k must be a whole number of bits from 0, or a share of them below 1.0, not {k!r}"
    )


def bits_at(radius: Radius, step: int, n: int) -> int:
    k = _amount(radius(step) if callable(radius) else radius)
    if isinstance(k, float):
        # 0.29 × 100 is 28.999999999999996.
        return max(1, math.floor(k * n + 1e-9)) if k and n else 0
    if k > n:
        raise InputError(
            f"k = {k} is above the model's {n} trainable Boolean weights: "
            "give a smaller count, or a share such as 0.001"
        )
    return k


def to_plain_data(radius: Radius) -> Any:
    """A user's function is not data: it is stored as None, and has to be passed again."""
    if isinstance(radius, ExponentialDecay):
        return asdict(radius)
    return None if callable(radius) else _amount(radius)


def from_plain_data(stored: Any, current: Radius) -> Radius:
    if stored is None and not callable(current):
        raise InputError("this state was saved with a function for k: pass that function again")
    if stored is None:
        return current
    return ExponentialDecay(**stored) if isinstance(stored, dict) else stored
