"""Emits functions of vectors, such as exp and GELU. The approximations are good to about 1e-6."""

import math
from collections.abc import Callable, Sequence

from boldsam._core.llvm import F32, I32, Value

# Adding this leaves a float's nearest whole number in its low bits.
_ROUNDER = 1.5 * 2**23
# ln 2, cut to so few bits that its product with any exponent is exact.
_LOG2_HEAD = 0.693359375


def widened(x: Value, lanes: int, filler: float = 0) -> Value:
    """Return the vector `x` with `filler` appended until it has `lanes` lanes."""
    chosen = [min(lane, x.lanes) for lane in range(lanes)]
    return x.picked(chosen, x.code.constant(filler, x.element, x.lanes))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(coefficients[-1], F32, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


def exp(x: Value) -> Value:
    """Emit code that computes e^x in each lane, and return the result.

    The result is 0 for x below −80, since subnormal numbers would slow down whatever reads them.
    """
    bounded = x.at_least(-80).at_most(80)
    shifted = bounded.times_plus(1 / math.log(2), _ROUNDER)
    power = shifted - _ROUNDER
    rest = power.times_plus(_LOG2_HEAD - math.log(2), power.times_plus(-_LOG2_HEAD, bounded))
    scale = ((shifted.viewed_as(I32, x.lanes) + 127) << 23).viewed_as(F32, x.lanes)
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(7)]) * scale
    return (x < -80).choose(x.code.constant(0, F32, x.lanes), result)


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(0 - x))


def _tanh(x: Value) -> Value:
    # Near 0 the general form cancels to 0, and would lose the sign.
    near_zero = x * _polynomial(x * x, [1, -1 / 3, 2 / 15])
    return (x.intrinsic("fabs") < 0.1).choose(near_zero, 2 * _sigmoid(2 * x) - 1)


def _gelu(x: Value) -> Value:
    """Emit code that computes GELU, with Abramowitz and Stegun's formula 7.1.26 for erf."""
    z = x.intrinsic("fabs") * math.sqrt(0.5)
    terms = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    tail = 0.5 * _polynomial(1 / z.times_plus(0.3275911, 1), terms) * exp(0 - z * z)
    return x * (x < 0).choose(tail, 1 - tail)


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "gelu": _gelu,
    "gelu_tanh": lambda x: (
        x * _sigmoid(math.sqrt(8 / math.pi) * x * (x * x).times_plus(0.044715, 1))
    ),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "tanh": _tanh,
}
