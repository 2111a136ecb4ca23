"""Turns a graph into C: a function for each stage, and the loop that calls them row by row."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c import costs
from boldsam.engine.c.body import buffer_of
from boldsam.engine.c.entries import Entries
from boldsam.engine.c.functions import functions_of
from boldsam.engine.c.memory import Layout, laid_out
from boldsam.engine.c.names import names_bytes
from boldsam.engine.c.sources import SOURCES
from boldsam.engine.c.stage import POINTER_BYTES, Stage, in_flash, index_bytes, row_bytes, size_type
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.stages import Buffer, Job, Plan
from boldsam.errors import InputError

_MOST_ROWS = 20_000
_SPARE_BYTES = 32  # For the gaps between sections, and small constants that a compiler adds.
_COMPUTE = """\
static void bs_compute(const bs_input *input, bs_output *outputs, uint8_t *memory) {{
    uint16_t rows[{stages}]; /* Each stage's next one. */
    int32_t at;
    memset(rows, 0, sizeof rows);
    for (at = 0; at < {calls}; at++) {{
        const int32_t stage = stage_of[at];
        uint8_t *scratch = memory + scratch_of[at], *kept = memory + {kept};
        stages[stage](input, outputs, memory, scratch, kept, rows[stage]++);
        BS_AFTER_STAGE(stage);
    }}
}}"""
_TYPES = """\
typedef {offset}_t bs_offset;
typedef {size}_t bs_size;
typedef uint{index}_t bs_index;
typedef int{index}_t bs_total;
typedef {value} bs_value;
typedef {sum} bs_sum;
typedef {input} bs_input;
typedef bs_sum bs_output;

#define BS_STAGE_ARGUMENTS \\
    const bs_input *input, bs_output *outputs, uint8_t *arena, uint8_t *scratch, uint8_t *kept, \\
    int32_t y
#ifndef BS_AFTER_STAGE /* `boldsam check` defines this, to count each stage's instructions. */
#define BS_AFTER_STAGE(stage)
#endif"""


def kernel_text(name: str) -> str:
    return c_text.source(__package__, f"kernels/{name}.c")


class Program:
    """A graph's C source and its memory needs. Raises `InputError` for what C cannot run."""

    _IS_STREAMED = False

    def __init__(self, graph: Graph) -> None:
        if graph.further_draws:
            raise InputError("C holds one model, and not several draws: export with --draws 0")
        self._graph = graph
        self._plan = plan = self._planned(graph)
        if other := next((job for job in plan.stages if job.op not in SOURCES), None):
            raise InputError(
                f"cannot export {other.node.name or 'the model'} to C, which has no {other.op}: "
                "use a packed file or ONNX"
            )
        if sum(job.shape[0] for job in plan.stages) > _MOST_ROWS:
            raise InputError(f"for C, the layers' outputs may have {_MOST_ROWS:,} rows in all")
        written = [buffer for job in plan.stages for buffer in job.buffers("store")]
        self._names = {buffer: f"rows{at}" for at, buffer in enumerate([plan.input, *written])}
        self.stages = [Stage(at, job, plan, self._names) for at, job in enumerate(plan.stages)]
        for stage in self.stages:
            stage.is_streamed = self._IS_STREAMED
            stage.overwritten = {} if self._IS_STREAMED else self._overwritten(stage.job)
            self._names |= {new: self._names[old] for new, old in stage.overwritten.items()}
            SOURCES[stage.job.op](stage, graph.preprocessing)
        self.entries = Entries(graph, self.stages[0])
        self._functions, self._layout = functions_of(self.stages), self._laid_out()
        self._tables = self._offset_tables()
        order = np.array([stage for stage, _ in self._layout.calls])
        self._order = order.astype(np.min_scalar_type(order.max()))
        self._offset = np.dtype(
            "u2" if max(t.max() for t in self._tables.values()) >> 16 == 0 else "u4"
        )

    def _planned(self, graph: Graph) -> Plan:
        # A protected model avoids the kernel for pixels, whose sums of weights have no check bits.
        is_protected = any(node.protected for node in graph.nodes)
        return Plan(graph, True, 0 if is_protected else 127, pads=False, both_planes=True)

    def _overwritten(self, job: Job) -> dict[Buffer, Buffer]:
        """Return a result that can take the place of a shortcut that only its own stage reads."""
        reads = [b for own in self._plan.stages for b in own.inputs + own.buffers("load")]
        spent = None
        for step in job.steps:
            buffer = buffer_of(step) if step.op in ("load", "store") else None
            if buffer is None or buffer.kind != "shorts" or buffer is self._plan.input:
                continue
            if step.op == "store" and spent:
                return {buffer: spent}
            if step.op == "load" and reads.count(buffer) == 1:
                spent = buffer
        return {}

    def _laid_out(self) -> Layout:
        sizes: dict[Hashable, int] = {}
        return laid_out([stage.needs(sizes) for stage in self.stages], sizes)

    def _offset_tables(self) -> dict[str, np.ndarray]:
        """Return the C tables of offsets: each value's rows, and each call's and stage's memory."""
        calls, offsets = self._layout.calls, self._layout.offsets

        def rows(buffer: Buffer) -> list[int]:
            return [offsets.get((buffer, y), y * row_bytes(buffer)) for y in range(buffer.shape[0])]

        tables: dict[str, list[int]] = {
            name: rows(buffer) for buffer, name in self._names.items() if buffer.kind != "raw"
        }
        tables["scratch_of"] = [offsets["scratch", *call] for call in calls]
        if any(stage.sizes["kept"] for stage in self.stages):
            tables["kept_at"] = [offsets["kept", at] for at in range(len(self.stages))]
        return {name: np.array(table) for name, table in tables.items()}

    @property
    def arena_bytes(self) -> int:
        return self._layout.size + self.entries.arena_bytes

    @property
    def constant_bytes(self) -> int:
        """The most flash that the model's constants, tables and names take on a chip."""
        sizes = [self._offset.itemsize * table.size for table in self._tables.values()]
        sizes += [self._order.nbytes, names_bytes(self._graph), _SPARE_BYTES]
        sizes += [stage.flash + POINTER_BYTES for stage in self.stages]
        common = {name: size for stage in self.stages for name, size in stage.common.items()}
        return sum(map(in_flash, [*sizes, *common.values()]))

    def memory_by_layer(self) -> dict[str, tuple[int, int]]:
        """Return the flash of each layer's constants, and the most RAM in use while it runs."""
        layers: dict[str, tuple[int, int]] = {}
        for stage, in_use in zip(self.stages, self._layout.in_use, strict=True):
            flash, ram = layers.get(name := stage.job.node.name, (0, 0))
            layers[name] = flash + stage.flash, max(ram, in_use)
        return layers

    def instructions(self, target: str, in_stream: bool = False) -> Counter[str]:
        """Estimate the instructions that one input takes in each layer that starts a stage.

        `in_stream` leaves out the work that a stream does only when it starts.
        """
        layers: Counter[str] = Counter()
        layers[self.stages[0].job.node.name] = costs.instructions(self.entries.work, target)
        for stage in self.stages:
            own = costs.instructions(stage.work, target)
            setup = 0 if in_stream else costs.instructions(stage.setup, target)
            layers[stage.job.node.name] += round(own * self._share(stage, in_stream)) + setup
        return layers

    def _share(self, stage: Stage, in_stream: bool) -> float:
        """Return how many times one input takes the work of all a stage's rows."""
        return 1

    def source(self, name: str) -> list[str]:
        """Return the C file's types, kernels, constants, stages and run functions, in pieces."""
        is_integer = self._plan.is_integer
        common = ["base", "integers" if is_integer else "floats"]
        common += ["readings"] * self.entries.takes_floats
        kernels = dict.fromkeys([*common, *(k for stage in self.stages for k in stage.kernels)])
        types = _TYPES.format(
            offset=self._offset,
            size=size_type(self._plan),
            index=8 * index_bytes(self._plan),
            value="int16_t" if is_integer else "float",
            sum="int32_t" if is_integer else "float",
            input=f"{name}_{'int' if is_integer else 'input'}_t",
        )
        parts = [types, *self.entries.macros(self._layout.size)]
        parts += [kernel_text(own) if own.isidentifier() else own for own in kernels]
        parts += [c_text.array(own, table, "bs_offset") for own, table in self._tables.items()]
        parts.append(c_text.array("stage_of", self._order))
        for stage, function in zip(self.stages, self._functions, strict=True):
            parts += [*stage.constants, function]
        functions = c_text.braced([f"stage{stage.index}" for stage in self.stages])
        parts.append(f"static void (*const stages[])(BS_STAGE_ARGUMENTS) = {functions};")
        return [*parts, self._compute(), *self.entries.defined(name, self._layout.size)]

    def _compute(self) -> str:
        """Return `bs_compute`, which takes one input through all stages."""
        return _COMPUTE.format(
            stages=len(self.stages), calls=len(self._layout.calls), kept=self._kept_at("stage")
        )

    def _kept_at(self, stage: str) -> str:
        return f"kept_at[{stage}]" if "kept_at" in self._tables else "0"
