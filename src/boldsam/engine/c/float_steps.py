"""Writes the steps that a stage takes each of its results through, in floats."""

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.body import MOVED_EDGE, Body, buffer_of
from boldsam.engine.format.graph import as_floats
from boldsam.engine.format.storage import as_fixed_point
from boldsam.engine.plan.stages import Constant, Step

_FARTHEST_EXPONENT = 30  # Beyond it, what a narrow value is multiplied by may overflow.
_HALF_BIAS = 112  # By how much a float32's exponent is biased further than a float16's.


class FloatBody(Body):
    kind = "float"

    def _computed(self, at: int, step: Step) -> str:
        values = [f"v{slot}" for slot in step.inputs]
        for constant in step.operands:
            assert isinstance(constant, Constant)
            values.append(self._for_channel(self._of_channel(step.op, constant)))
        self._stage.kernels += ["functions"] * (step.op == "apply")
        self._spend(**_work_of(step))
        return _formula(step, *values)

    def _of_channel(self, role: str, constant: Constant) -> str:
        """Store each channel's value in as few bytes as keep it, and return channel c's in C."""
        stage = self._stage
        values = as_floats(constant.values) + np.float32(0)  # No sum with it gives −0.
        stage.spend(stage.passes, plain=1)
        if constant.protected:
            return f"{stage.reals(role, constant)}[c]"
        exponent = int(np.frexp(np.abs(values).max())[1])
        with np.errstate(all="ignore"):
            halves = np.ldexp(values, 15 - exponent).astype(np.float16)
        is_half = np.array_equal(np.ldexp(halves.astype("f"), exponent - 15), values)
        is_half &= bool((np.abs(halves[halves != 0]) >= np.finfo(np.float16).tiny).all())
        if abs(exponent) > _FARTHEST_EXPONENT or not np.isfinite(values).all():
            return f"{stage.array(role, values)}[c]"
        if np.array_equal(as_fixed_point(values, 8), values):
            stage.spend(stage.passes, convert=1, multiply=1)
            whole = stage.array(role, np.ldexp(values, 7 - exponent).astype(np.int8))
            return f"(float){whole}[c] * {self._power_of_two(exponent - 7)}"
        if is_half:
            stage.spend(stage.passes, plain=3, multiply=1)
            step = self._power_of_two(exponent - 15 + _HALF_BIAS)
            return f"bs_half({stage.array(role, halves.view(np.int16))}[c]) * {step}"
        return f"{stage.array(role, values)}[c]"

    def _power_of_two(self, exponent: int) -> str:
        return self._stage.number(c_text.number(2.0**exponent), "float")

    def _packed(self, step: Step, held: str) -> str:
        x, maker = f"v{step.inputs[0]}", self._steps.get(step.inputs[0], Step("source"))
        is_signs = buffer_of(step).kind == "signs"
        self._spend(plain=4 if is_signs else 9)
        if maker.op in ("threshold", "low") and is_signs:
            return f"{held} * 2 + ({x} < 0)"
        bits = f"bs_bits({x})" if _is_shift(maker) else f"bs_plain_bits({x})"
        self._spend(plain=0 if _is_shift(maker) else 3)
        if is_signs:
            return f"{held} * 2 + ({bits} >> 31)"
        edge = np.float32(step.settings[0] if step.settings else MOVED_EDGE).view(np.uint32)
        return f"bs_with_level({held}, {bits}, 0x{edge:08X}u)"


def _is_shift(step: Step) -> bool:
    """Say whether a step only adds a bias. Its result is then never −0."""
    return (step.op, step.settings) == ("affine", ("bias",))


def _work_of(step: Step) -> dict[str, float]:
    """Return the work that `_formula` takes, in the units of `costs.PRICES`."""
    match step.op, step.settings:
        case ("add", _) | ("affine", ("bias",)):
            return {"add": 1}
        case ("mul", _) | ("affine", ("scale",)):
            return {"multiply": 1}
        case ("affine" | "join", _):
            return {"multiply_add": 1, "plain": 1}
        case "prelu", _:
            return {"prelu": 1}
        case "apply", _:
            return {"function": 1, "multiply_add": 1, "divide": 1}
        case "clamp", limits:
            return {"compare": sum(limit is not None for limit in limits)}
    return {"compare": 1 + (step.op == "low"), "multiply": step.op == "threshold"}


def _formula(step: Step, x: str, *others: str) -> str:
    """Return the C expression that applies a step to `x` and its other operands."""
    match step.op, step.settings:
        case ("add", _) | ("affine", ("bias",)):
            return f"{x} + {others[0]}"
        case ("mul", _) | ("affine", ("scale",)):
            return f"{x} * {others[0]}"
        case "affine", _:
            return f"BS_TIMES_PLUS({x}, {others[1]}, {others[0]})"
        case "prelu", _:
            return f"bs_prelu({x}, {others[0]})"
        case "sign", _:
            return f"{x} >= 0 ? 1.0f : -1.0f"
        case "low", (edge,):
            edge = c_text.number(edge)
            return f"{x} >= ({x} >= 0 ? {edge} : -{edge}) ? 1.0f : -1.0f"
        case "join", _:
            return f"2 * {x} + {others[0]}"
        case "threshold", _:
            return f"{x} * {others[0]} >= {others[1]} ? 1.0f : -1.0f"
        case "clamp", limits:
            pairs = zip("><", limits, strict=True)
            bounds = [(side, c_text.number(limit)) for side, limit in pairs if limit is not None]
            return "".join(f"{x} {side} {limit} ? {limit} : " for side, limit in bounds) + x
    return f"bs_{step.settings[0]}({x})"
