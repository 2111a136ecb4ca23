"""Writes each stage as a C function that computes one row of the stage's result."""

import math
import re
import textwrap
from collections import Counter

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.stage import PACKINGS, Stage
from boldsam.engine.plan.stages import Buffer, Constant, Step

_NAME = re.compile(r"\w+")
_MOVED_EDGE = 2.0  # It lies between the sizes of levels that are already whole numbers.


def functions_of(stages: list[Stage]) -> list[str]:
    """Return each stage's C function. Call this once, after the sources have been added.

    Stages whose code differs only in its constants share one copy, which saves flash.
    """
    bodies = [_Body(stage).text() for stage in stages]
    patterns = [_pattern(stage, body) for stage, body in zip(stages, bodies, strict=True)]
    uses, firsts, found = Counter(text for text, _ in patterns), dict[str, int](), []
    for stage, body, (pattern, symbols) in zip(stages, bodies, patterns, strict=True):
        shape, shared = " x ".join(map(str, stage.job.shape)), ""
        title = f"/* {c_text.in_comment(stage.job.node.name) or 'A layer'}: {shape} */\n"
        if uses[pattern] > 1 and symbols:
            first = firsts.setdefault(pattern, stage.index)
            shared = f"{pattern}\n\n".replace("@", str(first)) * (first == stage.index)
            body = f"static const layer{first} own = {c_text.braced(symbols)};\n"
            body += f"alike{first}(input, outputs, arena, scratch, kept, y, &own);"
            stage.flash += 4 * len(symbols)
        function = _block(f"static void stage{stage.index}(BS_STAGE_ARGUMENTS)", [body])
        found.append(shared + title + _replaced(function, stage.numbers))
    return found


def _replaced(text: str, names: dict[str, str]) -> str:
    return _NAME.sub(lambda name: names.get(name[0], name[0]), text)


def _pattern(stage: Stage, body: str) -> tuple[str, list[str]]:
    """Return a function like `body` that takes the stage's symbols in a struct, and the symbols.

    An @ stands for the number in the names of the function and the struct.
    """
    symbols = [name for name in dict.fromkeys(_NAME.findall(body)) if name in stage.symbols]
    fields = [f"{stage.symbols[name]}part{at};" for at, name in enumerate(symbols)]
    lines = [f"{field[:-1]} = layer->part{at};" for at, field in enumerate(fields)]
    lines.append(_replaced(body, {name: f"part{at}" for at, name in enumerate(symbols)}))
    function = _block("BS_KERNEL void alike@(BS_STAGE_ARGUMENTS, const layer@ *layer)", lines)
    return f"{_block('typedef struct', fields)} layer@;\n\n{function}", symbols


def _stored_steps(steps: list[Step]) -> dict[int, Step]:
    """Return, by their numbers, the steps that store a value and those that they depend on.

    A store of signs or levels takes the float that they come from, and for levels their edge.
    """
    found, used = {}, set()
    for at, step in reversed(list(enumerate(steps, 1))):
        if step.op == "store" and step.inputs[0] and _buffer(step).kind in PACKINGS:
            maker = steps[step.inputs[0] - 1]
            low = steps[maker.inputs[1] - 1] if maker.op == "join" and maker.inputs[1] else maker
            if maker.op == "sign" or (maker.op == "join" and low.op == "low"):
                step = step._replace(inputs=low.inputs, settings=low.settings)
        if step.op == "store" or at in used:
            found[at] = step
            used.update(step.inputs)
    return dict(reversed(found.items()))


def _buffer(step: Step) -> Buffer:
    assert isinstance(step.operands[0], Buffer)
    return step.operands[0]


class _Body:
    """The statements of a stage's function. Its steps take one channel's pixels at a time."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._steps = stage, _stored_steps(stage.job.steps)
        self._pixel, self._start = ("p", " + x") if stage.call else ("x", "")
        self._each_channel: list[str] = []
        self._at_end: list[str] = []

    def text(self) -> str:
        stage, (_, width, channels) = self._stage, self._stage.job.shape
        stage.spend(stage.job.shape[0], plain=50)
        stage.spend(stage.passes, plain=4 + (stage.job.shape[1] > 1) * 4)
        self._spend(plain=1 if stage.passes == math.prod(stage.job.shape) else 3)
        lines = [self._step(at, step) for at, step in self._steps.items()]
        is_read = any(0 in step.inputs for step in self._steps.values())
        lines = [f"const float v0 = {stage.value};"] * is_read + lines
        pixels = f"{self._pixel} = 0; {self._pixel} < {'count' if stage.call else width}"
        each = [*self._each_channel, _loop(f"{pixels}; {self._pixel}++", lines)]
        row = _loop(f"c = 0; c < {channels}; c++", each)
        if stage.call:
            last = f"x + {stage.tile} > {width} ? {width % stage.tile} : " * bool(
                width % stage.tile
            )
            count = f"const int32_t count = {last}{stage.tile};"
            row = _loop(f"x = 0; x < {width}; x += {stage.tile}", [count, stage.call, row])
        lines = [*stage.locals, "int32_t x, c;" if not stage.call else "int32_t x, p, c;"]
        lines.append("(void)input, (void)outputs, (void)arena, (void)scratch, (void)kept;")
        lines += [_block("if (y == 0)", stage.first_row)] * bool(stage.first_row)
        return "\n".join([*lines, row, *self._at_end])

    def _spend(self, **work: float) -> None:
        """Count work that each value takes."""
        self._stage.spend(math.prod(self._stage.job.shape), **work)

    def _step(self, at: int, step: Step) -> str:
        """Return the C statement that takes one value through a step."""
        stage, values = self._stage, [f"v{slot}" for slot in step.inputs]
        if step.op in ("load", "store"):
            return self._access(at, step)
        for constant in step.operands:
            assert isinstance(constant, Constant)
            values.append(name := f"k{len(self._each_channel)}")
            self._each_channel.append(
                f"const float {name} = {stage.of_channel(step.op, constant)};"
            )
        stage.kernels += ["functions"] * (step.op == "apply")
        self._spend(**_work_of(step))
        return f"const float v{at} = {_formula(step, *values)};"

    def _access(self, at: int, step: Step) -> str:
        """Return the C statement for a step that loads or stores."""
        stage, buffer = self._stage, _buffer(step)
        self._spend(plain={"signs": 4, "levels": 9}.get(buffer.kind, 1))
        if buffer is stage.in_place and step.op == "store":
            return f"{stage.value} = v{step.inputs[0]};"
        const, (pixel, channel) = "const " * (step.op == "load"), stage.steps_of(buffer)
        unit, bits = PACKINGS.get(buffer.kind, (np.dtype("f"), 32))
        kind, each = const + c_text.type_of(np.empty(0, unit)), 8 * unit.itemsize // bits
        stage.locals.append(f"{kind} *row{at} = ({kind} *)({const}void *)({stage.row(buffer)});")
        stage.spend(stage.passes, plain=1 if each == 1 else 4)
        first = "c" if each == 1 else f"(c >> {each.bit_length() - 1})"
        start = self._start and f"{self._start} * {pixel}"
        self._each_channel.append(f"{kind} *own_{at} = row{at} + {first} * {channel}{start};")
        place = f"own_{at}[{self._pixel}{f' * {pixel}' * (pixel > 1)}]"
        if step.op == "load":
            return f"const float v{at} = {place};"
        if buffer.kind not in PACKINGS:
            return f"{place} = v{step.inputs[0]};"
        if missing := -buffer.shape[2] % each:  # What the unit held before must all be shifted out.
            last = f"row{at}[{buffer.shape[2] // each * channel} + x]"
            fill = f" | {(1 << missing) - 1}u" * (buffer.kind == "signs")
            shift = f"{last} = ({kind})((uint32_t){last} << {missing * bits}{fill});"
            self._at_end.append(f"for (x = 0; x < {channel}; x++) {shift}")
        return f"{place} = ({kind}){self._packed(step, place)};"

    def _packed(self, step: Step, held: str) -> str:
        """Return the C expression that appends a value's sign or level to those that are held."""
        x, maker = f"v{step.inputs[0]}", self._steps.get(step.inputs[0], Step("source"))
        if maker.op in ("threshold", "low") and _buffer(step).kind == "signs":
            return f"({held} * 2 + ({x} < 0))"
        bits = f"bs_bits({x})" if _is_shift(maker) else f"bs_plain_bits({x})"
        self._spend(plain=0 if _is_shift(maker) else 3)
        if _buffer(step).kind == "signs":
            return f"({held} * 2 + ({bits} >> 31))"
        edge = np.float32(step.settings[0] if step.settings else _MOVED_EDGE).view(np.uint32)
        return f"bs_with_level({held}, {bits}, 0x{edge:08X}u)"


def _is_shift(step: Step) -> bool:
    """Say whether a step only adds a bias. Its result is then never −0."""
    return (step.op, step.settings) == ("affine", ("bias",))


def _block(head: str, lines: list[str]) -> str:
    return f"{head} {{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _loop(head: str, lines: list[str]) -> str:
    return _block(f"for ({head})", lines)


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
