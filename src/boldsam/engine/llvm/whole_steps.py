"""Rewrites the steps of an integer stage as the cheapest vector operations that give the same bits.

A value is computed in lanes of 16 bits where its bounds allow, since twice as many of those fit a
register. Whatever training has set, such as a shift, becomes an operand, and a 16-bit result
saturates whether it needs to or not. So models of one shape mostly share their machine code.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from boldsam.engine.format.bounds import STORED_BITS, SUM_BITS
from boldsam.engine.format.graph import as_floats
from boldsam.engine.plan.stages import Job, Step

# Adds a step to the epilogue, and returns its number. It takes the operation, the inputs, the
# settings and then the operands.
Append = Callable[..., int]

_SHORT_LIMITS = (1 << STORED_BITS - 1) - 1, -(1 << STORED_BITS - 1)
_RESULT = Step("result")


def _fits(values: np.ndarray, bits: int) -> bool:
    return bool(-(1 << bits - 1) <= values.min() and values.max() < 1 << bits - 1)


def _tensors(step: Any) -> dict[str, np.ndarray]:
    own = (tensor.values for tensor in step.operands)
    wide = ((as_floats(one) if one.dtype == bool else one).astype(np.int64) for one in own)
    return dict(zip(step.settings, wide, strict=False))


class WholeSteps:
    """Adds the steps that compute a stage's values, each in the form in which it is asked for.

    A method takes the number of a value in the plan's `job`, and returns its number in the
    epilogue. `load` adds the step that reads a buffer.
    """

    def __init__(self, job: Job, append: Append, load: Callable[[Any], int]) -> None:
        self._append, self._channels = append, job.shape[2]
        self._load: Callable[[Any], int] = cache(load)
        self._steps = [_RESULT._replace(bits=job.bits), *job.steps]
        self.short, self.wide, self.mask = cache(self._short), cache(self._wide), cache(self._mask)

    def _is_short(self, *values: int) -> bool:
        return all(self._steps[value].bits <= STORED_BITS for value in values)

    def _is_saturation(self, step: Step) -> bool:
        return step.op == "clamp" and step.settings == _SHORT_LIMITS

    def _short(self, value: int) -> int:
        """Compute a value in 16 bits. Only a fault in memory makes it wider, and then it wraps."""
        step = self._steps[value]
        if not self._is_short(value):
            return self._append("resize", [self.wide(value)], [STORED_BITS])
        if self._is_saturation(step):
            return self._saturated(step.inputs[0])
        if (
            step.op == "affine"
            and self._is_short(*step.inputs)
            and step.settings[-1] <= STORED_BITS
        ):
            return self._short_affine(step)
        return self._saturated(value)

    def _saturated(self, value: int) -> int:
        step = self._steps[value]
        if step.op == "add" and self._is_short(*step.inputs):
            return self._append("saturated_add", [*map(self.short, step.inputs)])
        return self._append("saturate", [self._exact(value)])

    def _short_affine(self, step: Step) -> int:
        """Split the scale over 2^shift into a whole part and a fraction of 16 bits, of either sign.

        The product with each is one instruction. Only the fraction's has bits to drop.
        """
        tensors, shift = _tensors(step), step.settings[-1]
        scale, bias = tensors.get("scale", 1), tensors.get("bias", 0)
        whole = scale + (1 << shift >> 1) >> shift
        parts = whole, scale - (whole << shift) << STORED_BITS - shift, bias
        operands = (self._by_channel(part, np.int16) for part in parts)
        return self._append("short_affine", [self.short(step.inputs[0])], [], *operands)

    def _by_channel(self, values: np.ndarray | int, dtype: Any) -> np.ndarray:
        return np.broadcast_to(values, self._channels).astype(dtype)

    def _exact(self, value: int) -> int:
        """Return a value in whatever width it comes in."""
        step = self._steps[value]
        if step.op in ("result", "load"):
            return self._load(step.operands[0]) if step.operands else 0
        return self.wide(value)

    def _wide(self, value: int) -> int:
        """Compute a value in 32 bits."""
        step, append = self._steps[value], self._append
        if step.op in ("result", "load"):
            return append("resize", [self._exact(value)], [SUM_BITS])
        if self._is_saturation(step):
            return append("resize", [self.short(value)], [SUM_BITS])
        if step.op in ("sign", "low", "threshold"):
            return append("signs", [self.mask(value)])
        inputs = [*map(self.wide, step.inputs)]
        if step.op in ("add", "join"):
            return append(step.op, inputs)
        if step.op == "clamp":
            ends = zip(step.settings, (np.iinfo(np.int32).max, np.iinfo(np.int32).min), strict=True)
            limits = np.array([widest if own is None else own for own, widest in ends], np.int32)
            return append("clamp", inputs, [], limits)
        tensors, shift = _tensors(step), np.array(step.settings[-1:], np.int32)
        operands = (tensor.astype(np.int32) for tensor in tensors.values())
        return append(step.op, inputs, [*tensors], *operands, shift)

    def _mask(self, value: int) -> int:
        """Compute where a value is at least 0."""
        step = self._steps[value]
        if step.op == "sign":
            return self._at_least(step.inputs[0], 0)
        if step.op == "low":
            return self._append("parity", self._edges(step.inputs[0], *step.settings))
        if step.op != "threshold":
            return self._at_least(value, 0)
        tensors = _tensors(step)
        is_turned = tensors["direction"] < 0
        level = np.where(is_turned, 1 - tensors["level"], tensors["level"])
        mask = self._at_least(step.inputs[0], level)
        return self._append("turn", [mask], [], -is_turned.astype(np.int16))

    def ranks(self, value: int) -> int:
        """Compute 0, 1, 2 or 3 for a value that is −3, −1, 1 or 3."""
        step = self._steps[value]
        if step.op != "join" or (low := self._steps[step.inputs[1]]).op != "low":
            return self._append("count", self._edges(value, 2))
        (edge,), (value, bias) = low.settings, self._unbiased(*low.inputs)
        start = self._by_channel(bias + 2 * edge, np.int64)
        is_shift = edge.bit_count() == 1 and 1 << 2 <= edge <= 1 << STORED_BITS - 3
        if not (is_shift and self._is_short(value) and _fits(start, STORED_BITS)):
            return self._append("count", self._edges(low.inputs[0], edge))
        operands = start.astype(np.int16), np.array([(1 << STORED_BITS) // edge], np.int16)
        return self._append("ranks", [self.short(value)], [], *operands)

    def _unbiased(self, value: int) -> tuple[int, np.ndarray | int]:
        """Return the value to which a bias was added to give this one, and that bias."""
        step = self._steps[value]
        if step.op == "affine" and step.settings == ("bias", 0):
            return step.inputs[0], _tensors(step)["bias"]
        return value, 0

    def _edges(self, value: int, edge: int) -> list[int]:
        return [self._at_least(value, side * edge) for side in (-1, 0, 1)]

    def _at_least(self, value: int, level: np.ndarray | int) -> int:
        """Compare a value with a level. A bias that was added to it moves to the level instead."""
        value, bias = self._unbiased(value)
        below = self._by_channel(level - bias - 1, np.int64)
        if self._is_short(value) and _fits(below, STORED_BITS):
            return self._append("exceeds", [self.short(value)], [], below.astype(np.int16))
        if _fits(below, SUM_BITS):
            return self._append("exceeds", [self.wide(value)], [], below.astype(np.int32))
        return self._append(
            "exceeds", [self._append("resize", [self.wide(value)], [64])], [], below
        )
