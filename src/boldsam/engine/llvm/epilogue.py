"""Generates a stage's epilogue: the steps that its results take while they are in registers."""

from typing import Any, NamedTuple

from boldsam._core.llvm import F32, I8, I32, Pointer, Value
from boldsam.engine.llvm.functions import FUNCTIONS, widened


class Step(NamedTuple):
    """One operation of an epilogue, such as an addition or a store.

    It is a step of the plan that holds only the number of its operands, so that stages with
    different weights compare equal and share their code.
    """

    op: str
    inputs: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()
    operands: int = 0


def emit_steps(
    steps: tuple[Step, ...], operands: list[Pointer], pixels: int, channels: int, *result: Value
) -> None:
    """Emit the code that applies `steps` to one vector of a stage's results.

    `result` is the vector's row, its first channel, and the vector. Rows count the pixels of all
    the examples, of which each has `pixels`.
    """
    (row, channel, first), unused = result, iter(operands)
    values = [first]
    for step in steps:
        own = [next(unused) for _ in range(step.operands)]
        x, *others = [values[index] for index in step.inputs] or [first]
        if step.op == "place":  # Its second operand holds each pixel's place in a padded image.
            example_bytes, form = step.settings
            pixel = own[0].to(I8) + (row // pixels * example_bytes + own[1].to(I32)[row % pixels])
            if form == "floats":
                (pixel.to(F32) + channel).store(x)
            elif form == "bytes":
                (pixel + channel).store((x >= 0).choose(x.code.constant(1, I8, x.lanes), -1))
            else:
                nibbles = form == "nibbles"
                (pixel + (channel >> (2 if nibbles else 3))).store(_packed(x, nibbles))
        elif step.op == "store":
            (own[0] + (row * channels + channel)).store(x)
        elif step.op == "load":
            x = (own[0] + (row * channels + channel)).load(first.lanes)
        else:
            others += [(tensor + channel).load(first.lanes) for tensor in own]
            x = _compute(step.op, step.settings, x, *others)
        values.append(x)


def _compute(op: str, settings: tuple[Any, ...], x: Value, *others: Value) -> Value:
    """Emit one elementwise operation on `x` and its further arguments, and return the result."""
    one = x.code.constant(1, F32, x.lanes)
    match op, settings:
        case ("add", _) | ("affine", ("bias",)):
            return x + others[0]
        case ("mul", _) | ("affine", ("scale",)):
            return x * others[0]
        case "affine", ("bias", "scale"):
            return x.times_plus(others[1], others[0])
        case "prelu", _:
            return x.at_most(0).times_plus(others[0], x.at_least(0))
        case "sign", _:
            return (x >= 0).choose(one, -1)
        case "low", (edge,):
            return (x >= (x >= 0).choose(one * edge, -edge)).choose(one, -1)
        case "join", _:
            return x.times_plus(2, others[0])
        case "threshold", ("direction", "level"):
            return (x * others[0] >= others[1]).choose(one, -1)
        case "clamp", (most, least):
            x = x if least is None else x.at_least(least)
            return x if most is None else x.at_most(most)
        case "apply", (function,):
            return FUNCTIONS[function](x)
    raise AssertionError(op)


def _packed(signs: Value, nibbles: bool) -> Value:
    """Emit code that packs the signs of a vector into bytes: 8 a byte, or 4 with `nibbles`.

    A set bit stands for +1. The vector must start at a channel that is a multiple of 8.
    """
    count = -(-signs.lanes // 8)
    packed = widened(signs >= 0, 8 * count).viewed_as(I8, count)
    if nibbles:  # Four signs go in the high half of a byte, which is their table's offset.
        low, high = packed << 4, packed & 0xF0
        packed = low.picked([lane // 2 + lane % 2 * count for lane in range(2 * count)], high)
    return packed
