"""Generates a stage's epilogue: the steps that its results take while they are in registers."""

from typing import Any, NamedTuple

from llvmlite import ir

from boldsam._core.llvm import F32, I1, I8, I16, I32, I64, Pointer, Value
from boldsam.engine.llvm.functions import FUNCTIONS, widened

NUMBER_TYPES = {"floats": F32, "shorts": I16, "ints": I32}
# A product with this moves the low two bits of each of a word's bytes side by side, to its top.
_GATHERS_RANKS = 1 << 24 | 1 << 18 | 1 << 12 | 1 << 6


class Step(NamedTuple):
    """One operation of an epilogue, such as an addition or a store.

    It holds only the number of its operands, so that stages with different weights compare equal
    and share their code.
    """

    op: str
    inputs: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()
    operands: int = 0


class Row(NamedTuple):
    """One pixel of one example. `number` counts through the pixels of all the examples."""

    number: Value
    example: Value
    pixel: Value


def emit_steps(
    steps: tuple[Step, ...],
    operands: list[Pointer],
    channels: int,
    row: Row,
    channel: Value,
    first: Value,
) -> None:
    """Emit the code that applies `steps` to `first`: a row's results from this channel on."""
    values, unused, at = [first], iter(operands), row.number * channels + channel
    for step in steps:
        own = [next(unused) for _ in range(step.operands)]
        x, *others = [values[index] for index in step.inputs] or [first]
        if step.op == "place":  # Its second operand holds each pixel's place in a padded image.
            example_bytes, form = step.settings
            start = (own[1].to(I32) + row.pixel).fixed().as_number(I64)
            _place(own[0].to(I8) + row.example * example_bytes + start, channel, form, x)
        elif step.op == "store":
            (own[0].to(x.element) + at).store(x)
        elif step.op == "load":
            x = (own[0].to(NUMBER_TYPES[step.settings[0]]) + at).load(first.lanes)
        elif first.element != F32:
            x = _compute_whole(step, own, channel, x, *others)
        else:
            others += [(tensor + channel).load(first.lanes) for tensor in own]
            x = _compute(step.op, step.settings, x, *others)
        values.append(x)


def _place(pixel: Pointer, channel: Value, form: str, x: Value) -> None:
    """Emit code that stores some of a pixel's channels, in one of the forms of an `Image`.

    Signs come as floats or as a mask, and levels as floats or as their ranks from 0 to 3.
    """
    if form in NUMBER_TYPES:
        return (pixel.to(x.element) + channel).store(x)
    if form in ("quads", "level bytes"):
        ranks = x.times_plus(0.5, 1.5).cast("fptosi", I32) if x.element == F32 else x
        ranks = ranks.as_number(I8)
        if form == "level bytes":
            return (pixel + channel).store(2 * ranks - 3)
        quads = widened(ranks, x.lanes + -x.lanes % 4).viewed_as(I32, -(-x.lanes // 4))
        return (pixel + channel).store(quads * _GATHERS_RANKS >> 20 & 0xFF0)
    mask = x if x.element == I1 else x >= 0
    if form == "bytes":
        return (pixel + channel).store(mask.choose(x.code.constant(1, I8, x.lanes), -1))
    nibbles = form == "nibbles"
    return (pixel + (channel >> (2 if nibbles else 3))).store(_packed(mask, nibbles))


def _compute_whole(step: Step, own: list[Pointer], at: Value, x: Value, *others: Value) -> Value:
    """Emit one of the operations that `WholeSteps` asks for, on the channels from `at` on."""

    def tensor(index: int, element: Any = x.element) -> Value:
        return (own[index].to(element) + at).fixed(x.lanes)

    def number(index: int = 0) -> Value:
        return (own[-1].to(x.element) + index).fixed()

    match step.op:
        case "resize":
            return x.as_number(ir.IntType(step.settings[0]))
        case "saturate":
            return x.at_least(-(1 << 15)).at_most((1 << 15) - 1).as_number(I16)
        case "saturated_add":
            return x.intrinsic("sadd.sat", others[0])
        case "add":
            return x + others[0]
        case "join":
            return 2 * x + others[0]
        case "short_affine":
            fraction = x.as_number(I32) * tensor(1).as_number(I32) >> 16
            return x * tensor(0) + fraction.as_number(I16) + tensor(2)
        case "affine":
            tensors = {role: tensor(index) for index, role in enumerate(step.settings)}
            return (x * tensors.get("scale", 1)).shifted_down(number()) + tensors.get("bias", 0)
        case "prelu":
            return (x < 0).choose((x * tensor(0)).shifted_down(number()), x)
        case "clamp":
            return x.at_least(number(1)).at_most(number(0))
        case "exceeds":
            return x > tensor(0)
        case "turn":
            return x ^ (tensor(0, I16) < 0)
        case "parity":
            return x ^ others[0] ^ others[1]
        case "ranks":
            moved = x.intrinsic("sadd.sat", tensor(0)).as_number(I32) * number().as_number(I32)
            return (moved >> 16).as_number(I16).at_least(0).at_most(3)
        case "count":
            return x.cast("zext", I16) + others[0].cast("zext", I16) + others[1].cast("zext", I16)
        case "signs":
            return x.choose(x.code.constant(1, I32, x.lanes), -1)
        case "as_floats":
            return x.as_number(F32) * own[0].fixed()
    raise AssertionError(step.op)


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


def _packed(mask: Value, nibbles: bool) -> Value:
    """Emit code that packs a mask of signs into bytes: 8 a byte, or 4 with `nibbles`.

    A set bit stands for +1. The vector must start at a channel that is a multiple of 8.
    """
    count = -(-mask.lanes // 8)
    packed = widened(mask, 8 * count).viewed_as(I8, count)
    if nibbles:  # Four signs go in the high half of a byte, which is their table's offset.
        low, high = packed << 4, packed & 0xF0
        packed = low.picked([lane // 2 + lane % 2 * count for lane in range(2 * count)], high)
    return packed
