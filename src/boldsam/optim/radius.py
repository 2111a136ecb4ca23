"""The probe's radius k, which is a count of bits, a share of them, or a schedule of either."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any

from torch import Tensor

from boldsam._core.checks import chance, check_non_negative, positive
from boldsam.errors import InputError

Radius = int | float | Callable[[int], int | float]

_LARGEST_SHARE = 0.05


@dataclass(frozen=True)
class ExponentialDecay:
    """A schedule that shrinks the radius: k(t) = max(1, ⌊k₀·e^(−rate·t)⌋) after t steps.

    `start` is k₀, as a count or a share.
    """

    start: int | float
    rate: float

    def __post_init__(self) -> None:
        check_non_negative(rate=self.rate)
        vars(self).update(start=checked_amount(self.start), rate=float(self.rate))

    def __call__(self, step: int) -> int | float:
        value = self.start * math.exp(-self.rate * step)
        if self.start == 0:
            return 0
        if isinstance(self.start, int):
            return max(1, math.floor(value))
        return max(value, math.ulp(0))  # Any positive share is at least one bit.


@dataclass(frozen=True)
class TargetSharpness:
    """A radius that `BOLDSAM` steers, step by step, toward a batch sharpness of `target`.

    Each step multiplies k by exp(gain·e), where e = 1 − sharpness/goal is clipped to [−1, 1]. k
    stays between one bit and a twentieth of them. It needs the fresh probe, and a closure that
    returns the loss.

    Args:
        target: The goal for the sharpness.
        relative: Whether the goal is `target` times the batch loss, or `target` itself.
        start: The first radius, as a share of the bits.
        gain: The most that log k changes in a step.
    """

    target: float = 0.15
    _: KW_ONLY
    relative: bool = True
    start: float = 0.001
    gain: float = 0.02

    def __post_init__(self) -> None:
        check_non_negative(gain=self.gain)
        vars(self).update(
            target=positive("the target sharpness", self.target),
            gain=float(self.gain),
            start=chance("start", self.start),
            relative=bool(self.relative),
        )

    def __call__(self, step: int) -> float:
        return self.start

    def _steered(self, loss: float, probed_loss: float, n: int) -> "TargetSharpness":
        goal = self.target * abs(loss) if self.relative else self.target
        if not (goal and math.isfinite(probed_loss - loss)):
            return self
        error = min(1, max(-1, 1 - (probed_loss - loss) / goal))
        share = max(1 / n, self.start * math.exp(self.gain * error))
        return replace(self, start=min(share, _LARGEST_SHARE))


def trainable_bits(weights: Iterable[Tensor]) -> int:
    return sum(weight.numel() for weight in weights if weight.requires_grad)


def checked_amount(k: Any) -> int | float:
    if isinstance(k, Integral) and not isinstance(k, bool) and int(k) >= 0:
        return int(k)
    if isinstance(k, Real) and not isinstance(k, Integral) and 0 <= float(k) < 1:
        return float(k)
    raise InputError(
        f"k must be a whole number of bits from 0, or a share of them below 1.0, not {k!r}"
    )


def bits_in(amount: Any, n: int) -> int:
    """Convert a count, or a share of n bits, to a count. A share above 0 is at least one bit."""
    k = checked_amount(amount)
    if isinstance(k, float):
        # 0.29 × 100 is 28.999999999999996.
        return max(1, math.floor(k * n + 1e-9)) if k and n else 0
    if k > n:
        raise InputError(
            f"k = {k} is above the model's {n} bits that can flip: give fewer, or a share below 1"
        )
    return k


def to_plain_data(radius: Radius) -> Any:
    """Convert a radius to a number or dict for storing. A user's function becomes None."""
    if isinstance(radius, ExponentialDecay | TargetSharpness):
        return asdict(radius)
    return None if callable(radius) else checked_amount(radius)


def from_plain_data(stored: Any, current: Radius) -> Radius:
    if stored is None and not callable(current):
        raise InputError("this state was saved with a function for k: pass that function again")
    if stored is None:
        return current
    if isinstance(stored, dict):
        return (TargetSharpness if "target" in stored else ExponentialDecay)(**stored)
    return stored
