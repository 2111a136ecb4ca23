"""Collects what one stage needs in C: its constants, its memory, its kernels and their call."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.memory import ALIGNMENT, Needs
from boldsam.engine.format.graph import as_floats
from boldsam.engine.format.storage import stored
from boldsam.engine.plan.stages import Buffer, Constant, Job, Plan

# How a buffer holds its channels: the type of a unit, and the bits of each channel in it.
UNITS: dict[str, tuple[np.dtype, int]] = {
    "floats": (np.dtype("f"), 32),
    "shorts": (np.dtype("i2"), 16),
    "ints": (np.dtype("i4"), 32),
    "signs": (np.dtype("u4"), 1),
    "levels": (np.dtype("u2"), 2),
}
_WIDEST_TILE = 8  # Of sums that need scratch memory.
# What the work of a kernel on floats becomes if it computes in whole numbers.
_IN_WHOLE_NUMBERS = dict.fromkeys(("convert", "multiply"), "") | {
    "add": "sum",
    "compare": "larger",
    "multiply_add": "scale",
    "divide": "quotient",
}
_BLOCK_OF_SUMS = 256
POINTER_BYTES = 4  # On the chips. Each constant may also start at a multiple of this.


def in_flash(size: int) -> int:
    """Return the most flash that a constant of so many bytes takes, with its padding."""
    return size + -size % POINTER_BYTES


def row_bytes(buffer: Buffer) -> int:
    _, width, channels = buffer.shape
    unit, bits = UNITS[buffer.kind]
    return width * unit.itemsize * -(-channels * bits // (8 * unit.itemsize))


def size_type(plan: Plan) -> np.dtype:
    """Return the type of an integer that holds any side of a value, or any size of a layer."""
    sizes = [n for job in plan.stages for n in job.shape]
    sizes += [n for job in plan.stages for buffer in job.inputs for n in buffer.shape]
    for job in (job for job in plan.stages if job.node.op == "conv"):
        sizes += job.node.tensors["weight"].shape
        sizes += [n for key in ("stride", "dilation", "padding") for n in job.node.settings[key]]
    return np.dtype("i2" if max(sizes) < 1 << 15 else "i4")


def index_bytes(plan: Plan) -> int:
    """Return the bytes of an integer that can index or sum the weights of any binary filter."""
    sizes = [job.node.tensors["weight"][0].size for job in plan.stages if job.op == "binary"]
    return 2 if max(sizes, default=0) < 1 << 15 else 4


class Stage:
    """The C code of one stage: a source such as a convolution, and then steps on each value.

    A function of `SOURCES` adds the source's constants, memory, kernels and code.
    `call` computes `tile` pixels from x on, and `value` is that of pixel p of those, at channel c.
    With a `block`, it computes only so many channels, from `first` to before `end`. Without a call,
    `value` is that of pixel x. In an integer model, `value` is too large by `excess`.
    `symbols` has the C type of each name that is the stage's own, so that stages which differ only
    in those can share their code.
    """

    def __init__(self, index: int, job: Job, plan: Plan, names: dict[Buffer, str]) -> None:
        self.index, self.job, self._plan, self._names = index, job, plan, names
        self.index_bytes, self.size_type = index_bytes(plan), size_type(plan)
        self.is_streamed = False  # If so, it always computes its last row.
        self.is_integer, self.block, self.excess = plan.is_integer, 0, 0
        self.tile, self.call, self.value = 1, "", "sums[c]"
        self.rows_read: Callable[[int], Iterable[int]] = lambda y: [y]
        self.kernels: list[str] = []
        self.constants: list[str] = []
        self.symbols: dict[str, str] = {}
        self.numbers: dict[str, str] = {}  # The literals for which some of the symbols stand.
        self.flash = 0
        self.common: dict[str, int] = {}  # The flash of constants that other stages may have too.
        self.work: Counter[str] = Counter()
        self.setup: Counter[str] = Counter()  # The work that a stream does only when it starts.
        self.in_place: Buffer | None = None  # The result in whose row the kernel leaves its sums.
        self.overwritten: dict[Buffer, Buffer] = {}  # By the result that takes its place.
        self.first_row: list[str] = []  # Statements that run once, before row 0.
        self.locals: list[str] = []
        self.each_channel: list[str] = []  # Statements that run before the pixels of channel c.
        self.sizes = {"scratch": 0, "kept": 0}

    def array(self, role: str, values: np.ndarray) -> str:
        """Store values in flash, and return the C name of the array, or a null pointer if empty."""
        if not values.size:
            return "0"
        name = f"{role}{self.index}_{len(self.constants)}"
        self.constants.append(c_text.array(name, values))
        self.symbols[name] = f"const {c_text.type_of(values)} *"
        self.flash += in_flash(values.nbytes)
        return name

    def record(self, kind: str, name: str, fields: list[str]) -> str:
        """Store a struct of numbers and pointers in flash, and return its address in C."""
        self.constants.append(f"static const {kind} {name} = {c_text.braced(fields)};")
        self.flash += POINTER_BYTES * len(fields)
        return f"&{name}"

    def number(self, literal: str, kind: str) -> str:
        """Return a name for a literal of this C type, in which stages with one code may differ."""
        name = f"number{self.index}_{len(self.numbers)}"
        self.symbols[name], self.numbers[name] = f"{kind} ", literal
        return name

    def spend(self, times: float, **work: float) -> None:
        """Count some work, in the units of `costs.PRICES`, so many times for each input."""
        for unit, each in work.items():
            own = _IN_WHOLE_NUMBERS.get(unit, unit) if self.is_integer else unit
            if own:
                self.work.update({own: times * each})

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
        self.room("sums", "bs_sum", 4 * self.job.shape[2])
        return self.job.shape[2]

    def tiled_sums(self, pixels: int, spare: int = 0) -> int:
        """Make `sums` for a kernel that takes so many pixels at once, and return their pitch.

        The kernel may write `spare` channels too many. Where they fit, the sums of a whole row go
        where the result will, which takes no memory.
        """
        _, width, channels = self.job.shape
        results = [own for own in self.job.buffers("store") if own.kind == "floats"]
        results = [own for own in results if self.base(own) == "arena"]
        if results and not width % pixels and not spare:
            self.tile, self.in_place = width, results[0]
            self.locals.append(f"float *sums = (float *)(void *)({self.row(results[0])});")
        else:
            self.tile = pixels * -(-min(width, _WIDEST_TILE) // pixels)
            self.room("sums", "bs_sum", 4 * self.tile * (channels + spare))
        self.value = f"sums[c * {self.tile} + p]"
        return self.tile

    def row_sums(self) -> str:
        """Make `sums` for a kernel that takes whole rows, and return its range of channels in C.

        Whole sums are wider than their results. To save memory, they come a few channels at a time.
        """
        _, width, channels = self.job.shape
        if not self.is_integer:
            self.tiled_sums(width)
            return f"0, {channels}"
        self.tile, self.block = width, min(channels, max(1, _BLOCK_OF_SUMS // width))
        self.room("sums", "bs_sum", 4 * width * self.block)
        self.value = f"sums[(c - first) * {width} + p]"
        return "first, end"

    def each(self, pixels: int, call: str) -> str:
        """Return a statement that makes a call for every so many pixels of a tile, from p on."""
        return f"for (p = 0; p < count; p += {pixels}) {call}"

    @property
    def passes(self) -> int:
        """How often the steps start on a channel's pixels, for one input."""
        height, width, channels = self.job.shape
        return height * channels * (-(-width // self.tile) if self.call else 1)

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
        self.spend(len(content) / 3, plain=150)
        self.spend(values.size, plain=35, convert=dtype != np.int8, multiply=dtype != np.int8)
        return name

    def base(self, buffer: Buffer) -> str:
        """Return the C name of the memory in which a buffer lies."""
        return {self._plan.input: "input", self._plan.output: "outputs"}.get(buffer, "arena")

    def rows(self, buffer: Buffer) -> str:
        """Return the C expression for a buffer's `bs_rows`."""
        return f"bs_rows_at({self.base(buffer)}, {self._offsets(buffer)})"

    def row(self, buffer: Buffer) -> str:
        """Return the C expression for the bytes of a buffer's row y."""
        kind = "const uint8_t" if buffer is self._plan.input else "uint8_t"
        return f"({kind} *){self.base(buffer)} + {self._offsets(buffer)}[y]"

    def _offsets(self, buffer: Buffer) -> str:
        self.symbols[self._names[buffer]] = "const bs_offset *"
        return self._names[buffer]

    def steps_of(self, buffer: Buffer) -> tuple[int, int]:
        """Return how far it is in a buffer's row to the next pixel, and to the next channel."""
        _, width, channels = buffer.shape
        return (1, width) if self.base(buffer) == "arena" else (channels, 1)

    def needs(self, sizes: dict[Hashable, int]) -> Needs:
        """Return the blocks that each row reads and writes, and add their sizes to `sizes`."""
        job, rows = self.job, range(self.job.shape[0])

        def blocks(buffers: list[Buffer], own: Iterable[int]) -> list[Hashable]:
            held = [buffer for buffer in buffers if self.base(buffer) == "arena"]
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
        over: dict[Hashable, Hashable] = {
            (new, y): (old, y) for new, old in self.overwritten.items() for y in rows
        }
        return Needs(reads, writes, over)
