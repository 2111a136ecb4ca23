"""Writes the loops of a stage's function, and the steps in them that load and store."""

import math
import textwrap
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.stage import UNITS, Stage
from boldsam.engine.plan.stages import Buffer, Step

MOVED_EDGE = 2  # It lies between the sizes of levels that are already whole numbers.

_PACKED = ("signs", "levels")


def block(head: str, lines: list[str]) -> str:
    return f"{head} {{\n".lstrip() + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _loop(head: str, lines: list[str]) -> str:
    return block(f"for ({head})", lines)


def _stored_steps(steps: list[Step]) -> dict[int, Step]:
    """Return, by their numbers, the steps that store a value and those that they depend on.

    A store of signs or levels takes the number that they come from, and for levels their edge.
    """
    found, used = {}, set()
    for at, step in reversed(list(enumerate(steps, 1))):
        if step.op == "store" and step.inputs[0] and buffer_of(step).kind in _PACKED:
            maker = steps[step.inputs[0] - 1]
            low = steps[maker.inputs[1] - 1] if maker.op == "join" and maker.inputs[1] else maker
            if maker.op == "sign" or (maker.op == "join" and low.op == "low"):
                step = step._replace(inputs=low.inputs, settings=low.settings)
        if step.op == "store" or at in used:
            found[at] = step
            used.update(step.inputs)
    return dict(reversed(found.items()))


def buffer_of(step: Step) -> Buffer:
    assert isinstance(step.operands[0], Buffer)
    return step.operands[0]


class Body(ABC):
    """The statements of a stage's function. Its steps take one channel's pixels at a time.

    The stage's own result is v0, and that of step i is vi.

    Attributes:
        kind: The C type of those.
    """

    kind: ClassVar[str]

    def __init__(self, stage: Stage) -> None:
        self._stage, self._steps = stage, _stored_steps(stage.job.steps)
        self._pixel, self._start = ("p", " + x") if stage.call else ("x", "")
        self._each_channel = list(stage.each_channel)
        self._lines: list[str] = []
        self._at_end: list[str] = []
        self._unrolled = 1  # The pixels that one turn of the innermost loop takes.

    @abstractmethod
    def _computed(self, at: int, step: Step) -> str:
        """Return the C expression for the result of a step that neither loads nor stores."""

    @abstractmethod
    def _packed(self, step: Step, held: str) -> str:
        """Return the C expression that appends a value's sign or level to those that are held."""

    def text(self) -> str:
        stage, (height, width, channels) = self._stage, self._stage.job.shape
        stage.spend(height, row=1)
        self._take_steps()
        count, pixel = "count" if stage.call else width, self._pixel
        turn = self._lines
        if self._unrolled > 1:
            turn = [block("", self._lines), f"{pixel}++;"] * self._unrolled
        step = f" {pixel}++" * (self._unrolled == 1)
        each = [*self._each_channel, _loop(f"{pixel} = 0; {pixel} < {count};{step}", turn)]
        row = [stage.call] * bool(stage.call)
        if stage.block:
            end = f"first + {stage.block} < {channels} ? first + {stage.block} : {channels}"
            row = [f"const int32_t first = c, end = {end};", *row, _loop("; c < end; c++", each)]
            row = [_loop(f"c = 0; c < {channels};", row)]
        else:
            row.append(_loop(f"c = 0; c < {channels}; c++", each))
        if stage.call:
            last = f"x + {stage.tile} > {width} ? {width % stage.tile} : "
            count = f"const int32_t count = {last * bool(width % stage.tile)}{stage.tile};"
            row = [_loop(f"x = 0; x < {width}; x += {stage.tile}", [count, *row])]
        lines = [*stage.locals, "int32_t x, c;" if not stage.call else "int32_t x, p, c;"]
        lines.append("(void)input, (void)outputs, (void)arena, (void)scratch, (void)kept;")
        lines += [block("if (y == 0)", stage.first_row)] * bool(stage.first_row)
        return "\n".join([*lines, *row, *self._at_end])

    def _take_steps(self) -> None:
        """Add the statements that take one value through all steps."""
        stage = self._stage
        self._spend_on_loops()
        if any(0 in step.inputs for step in self._steps.values()):
            self._lines.append(f"const {self.kind} v0 = {stage.value};")
        for at, step in self._steps.items():
            if step.op == "store":
                self._store(at, step)
            else:
                value = self._place(at, step) if step.op == "load" else self._computed(at, step)
                self._lines.append(f"const {self.kind} v{at} = {value};")

    def _spend_on_loops(self) -> None:
        stage = self._stage
        stage.spend(stage.passes, plain=4 + (stage.job.shape[1] > 1) * 4)
        self._spend(plain=1 if stage.passes == math.prod(stage.job.shape) else 3)

    def _spend(self, **work: float) -> None:
        """Count work that each value takes."""
        self._stage.spend(math.prod(self._stage.job.shape), **work)

    def _for_channel(self, value: str, kind: str = "") -> str:
        """Compute something once for all of a channel's pixels, and return its C name."""
        name = f"k{len(self._each_channel)}"
        self._each_channel.append(f"const {kind or self.kind} {name} = {value};")
        return name

    def _place(self, at: int, step: Step) -> str:
        """Return the C expression for the unit of memory that a step loads or stores."""
        stage, buffer = self._stage, buffer_of(step)
        self._spend(plain=buffer.kind not in _PACKED)
        if buffer is stage.in_place and step.op == "store":
            return stage.value
        const, (pixel, channel) = "const " * (step.op == "load"), stage.steps_of(buffer)
        kind, each = const + _type_of(buffer), _in_a_unit(buffer)
        stage.locals.append(f"{kind} *row{at} = ({kind} *)({const}void *)({stage.row(buffer)});")
        stage.spend(stage.passes, plain=1 if each == 1 else 4)
        first = "c" if each == 1 else f"(c >> {each.bit_length() - 1})"
        start = self._start and f"{self._start} * {pixel}"
        self._each_channel.append(f"{kind} *own_{at} = row{at} + {first} * {channel}{start};")
        return f"own_{at}[{self._pixel}{f' * {pixel}' * (pixel > 1)}]"

    def _store(self, at: int, step: Step) -> None:
        buffer, place = buffer_of(step), self._place(at, step)
        kind, each, channel = _type_of(buffer), _in_a_unit(buffer), self._stage.steps_of(buffer)[1]
        if missing := -buffer.shape[2] % each:  # What the unit held before must all be shifted out.
            last = f"row{at}[{buffer.shape[2] // each * channel} + x]"
            fill = f" | {(1 << missing) - 1}u" * (buffer.kind == "signs")
            shifted = f"(uint32_t){last} << {missing * UNITS[buffer.kind][1]}{fill}"
            self._at_end.append(f"for (x = 0; x < {channel}; x++) {last} = ({kind})({shifted});")
        value = self._packed(step, place) if buffer.kind in _PACKED else f"v{step.inputs[0]}"
        self._lines.append(f"{place} = ({kind})({value});")


def _type_of(buffer: Buffer) -> str:
    return c_text.type_of(np.empty(0, UNITS[buffer.kind][0]))


def _in_a_unit(buffer: Buffer) -> int:
    """Count the channels that share a unit of a buffer's memory."""
    unit, bits = UNITS[buffer.kind]
    return 8 * unit.itemsize // bits
