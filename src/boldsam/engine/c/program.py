"""Turns a graph into C: a function for each stage, and the loop that calls them row by row."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c import costs
from boldsam.engine.c.alarm import alarm_defined
from boldsam.engine.c.functions import functions_of
from boldsam.engine.c.memory import Layout, laid_out
from boldsam.engine.c.sources import SOURCES
from boldsam.engine.c.stage import Stage, index_bytes, row_bytes, size_type
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.stages import Buffer, Plan
from boldsam.errors import InputError
from boldsam.inputs.kinds import NO_PREPROCESSING

_MOST_ROWS = 20_000
_RUN = """\
{function}(const {name}_input_t *input, float *outputs, void *arena) {{
    uint8_t *memory = (uint8_t *)arena;
    int32_t at, best = 0;{check}
    for (at = 0; at < {calls}; at++) {{
        const int32_t stage = stage_of[at];
        uint8_t *scratch = memory + scratch_of[at], *kept = memory + kept_at[stage];
        stages[stage](input, outputs, memory, scratch, kept, row_of[at]);
        BS_AFTER_STAGE(stage);
    }}
    for (at = 1; at < {upper}_OUTPUT_SIZE; at++)
        if (outputs[at] > outputs[best]) best = at;
    return (int)best;
}}"""
_CHECK = """
    if (!bs_accepts(input, {upper}_INPUT_SIZE, {gaps})) {{
        const uint32_t nan_bits = 0x7FC00000u;
        for (at = 0; at < {upper}_OUTPUT_SIZE; at++) memcpy(outputs + at, &nan_bits, sizeof(float));
        return {upper}_BAD_INPUT;
    }}"""
_TYPES = """\
typedef {offset}_t bs_offset;
typedef {size}_t bs_size;
typedef uint{index}_t bs_index;
typedef int{index}_t bs_total;

#define BS_STAGE_ARGUMENTS \\
    const {name}_input_t *input, float *outputs, uint8_t *arena, uint8_t *scratch, \\
    uint8_t *kept, int32_t y
#ifndef BS_AFTER_STAGE /* `boldsam check` defines this, to count each stage's instructions. */
#define BS_AFTER_STAGE(stage)
#endif"""


def kernel_text(name: str) -> str:
    return c_text.source(__package__, f"kernels/{name}.c")


class Program:
    """A graph's C source and its memory needs. Raises `InputError` for what C cannot run."""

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
            SOURCES[stage.job.op](stage, graph.preprocessing)
        own = graph.preprocessing or NO_PREPROCESSING
        self._takes_floats = own.dtype is np.float32
        self._gaps = self.stages[0].array("gaps", own.c_gaps().astype(np.uint8))
        floats = math.prod(own.stored_shape(graph.input_shape)) * self._takes_floats
        self._checking = Counter(plain=12 * floats)  # The work of `bs_accepts`.
        self._functions, self._layout = functions_of(self.stages), self._laid_out()
        self._tables = self._offset_tables()
        orders = zip(("stage_of", "row_of"), np.array(self._layout.calls).T, strict=True)
        self._calls = {name: own.astype(np.min_scalar_type(own.max())) for name, own in orders}
        self._offset = np.dtype(
            "u2" if max(t.max() for t in self._tables.values()) >> 16 == 0 else "u4"
        )

    def _planned(self, graph: Graph) -> Plan:
        # A protected model avoids the kernel for pixels, whose sums of weights have no check bits.
        is_protected = any(node.protected for node in graph.nodes)
        return Plan(graph, True, 0 if is_protected else 127, pads=False, both_planes=True)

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
        tables["kept_at"] = [offsets["kept", at] for at in range(len(self.stages))]
        return {name: np.array(table) for name, table in tables.items()}

    @property
    def arena_bytes(self) -> int:
        return self._layout.size

    @property
    def constant_bytes(self) -> int:
        """The flash that the model's constants and tables take."""
        tables = self._offset.itemsize * sum(table.size for table in self._tables.values())
        tables += sum(table.nbytes for table in self._calls.values())
        return sum(stage.flash + 4 for stage in self.stages) + tables

    def memory_by_layer(self) -> dict[str, tuple[int, int]]:
        """Return the flash of each layer's constants, and the most RAM in use while it runs."""
        layers: dict[str, tuple[int, int]] = {}
        for stage, in_use in zip(self.stages, self._layout.in_use, strict=True):
            flash, ram = layers.get(name := stage.job.node.name, (0, 0))
            layers[name] = flash + stage.flash, max(ram, in_use)
        return layers

    def instructions(self, target: str) -> Counter[str]:
        """Estimate the instructions that one input takes in each layer that starts a stage."""
        layers: Counter[str] = Counter()
        layers[self.stages[0].job.node.name] = costs.instructions(self._checking, target)
        for stage in self.stages:
            own = costs.instructions(stage.work, target)
            layers[stage.job.node.name] += round(own * self._share(stage))
        return layers

    def _share(self, stage: Stage) -> float:
        """Return how many times one input takes the work of all a stage's rows."""
        return 1

    def source(self, name: str) -> list[str]:
        """Return the C file's types, kernels, constants, stages and run function, in pieces."""
        common = ["base", *["readings"] * self._takes_floats]
        kernels = dict.fromkeys([*common, *(k for stage in self.stages for k in stage.kernels)])
        index, size = 8 * index_bytes(self._plan), size_type(self._plan)
        parts = [_TYPES.format(name=name, offset=self._offset, size=size, index=index)]
        parts += [kernel_text(kernel) if kernel.isidentifier() else kernel for kernel in kernels]
        parts += [c_text.array(own, table, "bs_offset") for own, table in self._tables.items()]
        parts += [c_text.array(own, table) for own, table in self._calls.items()]
        for stage, function in zip(self.stages, self._functions, strict=True):
            parts += [*stage.constants, function]
        functions = c_text.braced([f"stage{stage.index}" for stage in self.stages])
        parts.append(f"static void (*const stages[])(BS_STAGE_ARGUMENTS) = {functions};")
        return [*parts, *self._run(name)]

    def _check(self, name: str) -> str:
        """Return the statements with which `model_run` refuses floats that are not finite."""
        return _CHECK.format(upper=name.upper(), gaps=self._gaps) * self._takes_floats

    def _run(self, name: str) -> list[str]:
        upper, calls = name.upper(), len(self._layout.calls)
        check = self._check(name)
        function = "static int bs_run" if self._graph.alarm else f"int {name}_run"
        run = _RUN.format(function=function, name=name, upper=upper, calls=calls, check=check)
        return [run, *alarm_defined(self._graph, name)]
