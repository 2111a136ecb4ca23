"""Writes one stage as a C function that computes one row of the stage's result."""

import textwrap
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.memory import ALIGNMENT, Needs
from boldsam.engine.format.graph import as_floats
from boldsam.engine.format.storage import stored
from boldsam.engine.plan.stages import WORD, Buffer, Constant, Job, Plan, Step


def row_bytes(buffer: Buffer) -> int:
    _, width, channels = buffer.shape
    return 4 * width * (-(-channels // WORD) if buffer.kind == "signs" else channels)


def index_bytes(plan: Plan) -> int:
    """Return the bytes of an integer that can index or sum the weights of any binary filter."""
    sizes = [job.node.tensors["weight"][0].size for job in plan.stages if job.op == "binary"]
    return 2 if max(sizes, default=0) < 1 << 15 else 4


class Stage:
    """The C code of one stage: a source such as a convolution, and then steps on each value.

    A function of `SOURCES` adds the source's constants, memory, kernels and code.
    `call` computes `tile` pixels from x on, and `value` is that of pixel p of those, at channel c.
    """

    def __init__(self, index: int, job: Job, plan: Plan, names: dict[Buffer, str]) -> None:
        self.index, self.job, self._plan, self._names = index, job, plan, names
        self.index_bytes = index_bytes(plan)
        self.tile, self.call, self.value = 1, "", "sums[c]"
        self.rows_read: Callable[[int], Iterable[int]] = lambda y: [y]
        self.kernels: list[str] = []
        self.constants: list[str] = []
        self.flash = 0
        self.first_row: list[str] = []  # Statements that run once, before row 0.
        self.locals: list[str] = []
        self.sizes = {"scratch": 0, "kept": 0}

    def array(self, role: str, values: np.ndarray) -> str:
        """Store values in flash, and return the C name of the array, or a null pointer if empty."""
        if not values.size:
            return "0"
        name = f"{role}{self.index}_{len(self.constants)}"
        self.constants.append(c_text.array(name, values))
        self.flash += values.nbytes
        return name

    def room(self, name: str, kind: str, size: int, where: str = "scratch") -> str:
        """Reserve `size` bytes of the arena for a local pointer, and return the pointer's name.

        `scratch` memory lasts for one row, and `kept` memory for all of the stage's rows.
        """
        self.locals.append(f"{kind} *{name} = ({kind} *)(void *)({where} + {self.sizes[where]});")
        self.sizes[where] += size + -size % ALIGNMENT
        return name

    def sums(self, kernel: str) -> int:
        """Use a kernel that writes one pixel's channels to `sums`, and return their number."""
        self.kernels.append(kernel)
        self.room("sums", "float", 4 * self.job.shape[2])
        return self.job.shape[2]

    @property
    def flat_index(self) -> str:
        """The C expression for where pixel (y, x) starts, among all of the stage's values."""
        return f"(y * {self.job.shape[1]} + x) * {self.job.shape[2]}"

    def reals(self, role: str, constant: Constant, dtype: Any = np.float32) -> str:
        """Store a constant as floats or int8, and return the C name of its values.

        A protected one keeps its check bits in flash, and is mended into the arena before row 0.
        """
        values, width = as_floats(constant.values), constant.protected
        if not width:
            return self.array(role, values.astype(dtype))
        is_whole = dtype == np.int8 or constant.values.dtype.kind != "f"
        width = max(width, 2)  # ±1 needs two bits as a signed number.
        form, content = stored(values.astype(np.int32) if is_whole else values, width)
        blocks, own = self.array(role, np.frombuffer(content, np.uint8)), np.empty(0, dtype)
        name = self.room(
            f"mended_{blocks}", c_text.type_of(own), own.itemsize * values.size, "kept"
        )
        kind, step = "BS_INT8" if dtype == np.int8 else "BS_FLOATS", 2.0 ** form["exponent"]
        arguments = f"{blocks}, {values.size}, {width}, {kind}, {c_text.number(step)}, {name}"
        self.first_row.append(f"bs_mend({arguments});")
        self.kernels.append("mend")
        return name

    def _base(self, buffer: Buffer) -> str:
        """Return the C name of the memory in which a buffer lies."""
        return {self._plan.input: "input", self._plan.output: "outputs"}.get(buffer, "arena")

    def rows(self, buffer: Buffer) -> str:
        """Return the C expression for a buffer's `bs_rows`."""
        return f"bs_rows_at({self._base(buffer)}, {self._names[buffer]})"

    def needs(self, sizes: dict[Hashable, int]) -> Needs:
        """Return the blocks that each row reads and writes, and add their sizes to `sizes`."""
        job, rows = self.job, range(self.job.shape[0])

        def blocks(buffers: list[Buffer], own: Iterable[int]) -> list[Hashable]:
            held = [buffer for buffer in buffers if self._base(buffer) == "arena"]
            found: dict[Hashable, int] = {(b, y): row_bytes(b) for b in held for y in own}
            sizes.update(found)
            return list(found)

        kept = ("kept", self.index)
        sizes |= {("scratch", self.index, y): self.sizes["scratch"] for y in rows}
        sizes[kept] = self.sizes["kept"]
        reads = [
            blocks(job.inputs, list(self.rows_read(y))) + blocks(job.buffers("load"), [y])
            for y in rows
        ]
        writes = [
            [*blocks(job.buffers("store"), [y]), kept, ("scratch", self.index, y)] for y in rows
        ]
        return Needs(reads, writes)

    def _step(self, at: int, step: Step, after_pixel: list[str]) -> str:
        """Return the C statement for a step. What must follow each pixel goes to `after_pixel`."""
        name, values = f"v{at}", [f"v{slot}" for slot in step.inputs]
        if step.op not in ("load", "store"):
            constants: Any = step.operands
            values += [f"{self.reals(step.op, own)}[c]" for own in constants]
            self.kernels += ["functions"] * (step.op == "apply")
            return f"const float {name} = {_formula(step, *values)};"
        buffer: Any = step.operands[0]
        kind = "uint32_t" if buffer.kind == "signs" else "float"
        kind = f"const {kind}" if step.op == "load" else kind
        bytes_, void = ("const uint8_t", "const void") if step.op == "load" else ("uint8_t", "void")
        place = f"({bytes_} *){self._base(buffer)} + {self._names[buffer]}[y]"
        self.locals.append(f"{kind} *row{at} = ({kind} *)({void} *)({place});")
        if buffer.kind == "signs":
            return f"if ({values[0]} >= 0) signs{at} |= bit;"
        after_pixel.append(f"row{at} += {buffer.shape[2]};")
        return (
            f"const float {name} = row{at}[c];"
            if step.op == "load"
            else f"row{at}[c] = {values[0]};"
        )

    def body(self) -> str:
        """Return the stage's C function. Call this once, after the source has been added."""
        (_, width, channels), steps = self.job.shape, list(enumerate(self.job.steps, 1))
        after_pixel: list[str] = []
        used = _used_slots(self.job.steps)
        lines = [f"const float v0 = {self.value};"] * (0 in used)
        lines += [self._step(at, step, after_pixel) for at, step in steps if at in used]
        packed = [
            at
            for at, step in steps
            if any(getattr(o, "kind", "") == "signs" for o in step.operands)
        ]
        pixel = _loop(f"c = 0; c < {channels}; c++", lines)
        if packed:
            words = ", ".join(f"signs{at} = 0" for at in packed)
            stop = f"c + {WORD} < {channels} ? c + {WORD} : {channels}"
            word = [f"const int32_t stop = {stop};", f"uint32_t bit = 1, {words};"]
            word += [_loop("; c < stop; c++, bit <<= 1", lines)]
            pixel = _loop(
                f"c = 0; c < {channels};", word + [f"*row{at}++ = signs{at};" for at in packed]
            )
        tile = _loop(f"p = 0; p < {self.tile} && x + p < {width}; p++", [pixel, *after_pixel])
        lines = [
            *self.locals,
            "int32_t x, p, c;",
            "(void)input, (void)outputs, (void)arena, (void)scratch, (void)kept;",
        ]
        lines += [_block("if (y == 0)", self.first_row)] * bool(self.first_row)
        lines.append(
            _loop(f"x = 0; x < {width}; x += {self.tile}", [*filter(None, [self.call]), tile])
        )
        shape = " x ".join(map(str, self.job.shape))
        title = f"/* {c_text.in_comment(self.job.node.name) or 'A layer'}: {shape} */\n"
        return title + _block(f"static void stage{self.index}(BS_STAGE_ARGUMENTS)", lines)


def _used_slots(steps: list[Step]) -> set[int]:
    """Return the numbers of the steps that store a value, and of those that they depend on."""
    used = set()
    for at, step in reversed(list(enumerate(steps, 1))):
        if step.op == "store" or at in used:
            used |= {at, *step.inputs}
    return used


def _block(head: str, lines: list[str]) -> str:
    return f"{head} {{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def _loop(head: str, lines: list[str]) -> str:
    return _block(f"for ({head})", lines)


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
            return f"{x} < 0 ? {x} * {others[0]} : {x}"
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
