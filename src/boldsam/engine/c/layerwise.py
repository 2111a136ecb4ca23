"""The C of a model that runs along a stream, where each layer computes only its newest row."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from boldsam.engine.c import costs
from boldsam.engine.c.memory import ALIGNMENT, Layout, Needs, laid_out
from boldsam.engine.c.program import Program
from boldsam.engine.c.stage import Stage, row_bytes
from boldsam.engine.format.bounds import STORED_BITS
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.plan.stages import Buffer, Job, Plan, Step
from boldsam.engine.plan.streaming import Streamed, streamed

_CALL = """\
/* Runs a stage. All but the first find the model's input, which is frames, in the memory. */
static void bs_call(int32_t at, const bs_input *frame, bs_output *outputs, uint8_t *memory,
                    int32_t y) {{
    const bs_input *input = at ? (const bs_input *)(const void *)memory : frame;
    stages[stage_of[at]](input, outputs, memory, memory + scratch_of[at], memory + {kept_at}, y);
    BS_AFTER_STAGE(at);
}}

/* Forgets all that was heard. Each layer computes its row 0, as some set up their memory then, and
 * fills its history with copies, since not all bytes make a valid row. */
static void bs_begin(bs_output *outputs, uint8_t *memory) {{
    int32_t at;
    memset(memory, 0, {kept});
{begin}
    (void)at;
}}

/* Takes a frame that comes `until` frames before an answer. Each layer that is due drops its oldest
 * row, and computes a new one. */
static void bs_advance(const bs_input *frame, bs_output *outputs, uint8_t *memory, int32_t until) {{
{advance}
}}

static void bs_compute(const bs_input *input, bs_output *outputs, uint8_t *memory) {{
    int32_t at;
    bs_begin(outputs, memory);
    for (at = 0; at < {frames}; at++)
        bs_advance(input + at * {apart}, outputs, memory, {frames} - 1 - at);
}}"""


def program_for(graph: Graph) -> Program:
    """Return a graph's C, which runs layer by layer along a stream if the graph allows that."""
    along = streamed(graph)
    return Layerwise(graph, along) if along else Program(graph)


class Layerwise(Program):
    """A program whose stages always compute their last row, and whose values keep a few rows.

    Its first stage is the front end, for one frame. `model_run` feeds it a window's frames.
    """

    _IS_STREAMED = True

    def __init__(self, graph: Graph, along: Streamed) -> None:
        own: Any = graph.preprocessing
        framing, hop = own.framing(graph.input_shape), own.hop_in(graph.input_shape)
        self.along = along
        self._frame = Buffer((1, 1, framing.values), "shorts" if graph.exponents else "floats")
        self.held, self.apart = framing.steps * hop.channels, framing.every * hop.channels
        super().__init__(graph)
        for stage in self.stages:
            moved = stage.job.buffers("store") if stage.index else [self._plan.input]
            size = sum(self._histories.get(buffer, (0, 0))[1] for buffer in moved)
            stage.spend(stage.job.shape[0], move=size, plain=30)
            stage.setup.update(plain=4 * size + stage.sizes["kept"] // 4)

    def _planned(self, graph: Graph) -> Plan:
        plan = super()._planned(self.along.graph)
        steps = [Step("store", (0,), (), (self._frame,))]
        node, bits = Node("preprocess", name="input"), STORED_BITS * plan.is_integer
        plan.stages.insert(0, Job("frame", self._frame.shape, [], node, steps=steps, bits=bits))
        return plan

    def instructions(self, target: str, in_stream: bool = False) -> Counter[str]:
        own: Any = self._graph.preprocessing
        held = self.along.frames * self.held * np.dtype(own.dtype).itemsize * in_stream
        copying = costs.instructions(Counter(copy=held), target)
        (layers := super().instructions(target, in_stream))[self.stages[0].job.node.name] += copying
        return layers

    def _share(self, stage: Stage, in_stream: bool) -> float:
        if not stage.index:
            return self.along.frames
        rows = self.along.frames * stage.job.shape[0] / self.along.graph.input_shape[0]
        return (rows if in_stream else math.ceil(rows) + 1) / stage.job.shape[0]

    def _depths(self) -> dict[Buffer, int]:
        """Return how many rows of each value are needed, for those that need more than one."""
        depths = {self._plan.input: 1}
        for stage in self.stages:
            for buffer in stage.job.inputs:
                oldest = min(stage.rows_read(stage.job.shape[0] - 1))
                depths[buffer] = max(depths.get(buffer, 1), buffer.shape[0] - oldest)
        return {b: depth for b, depth in depths.items() if depth > 1 or b is self._plan.input}

    def _laid_out(self) -> Layout:
        """Place the histories first. What lives for one frame alone shares the rest."""
        offsets, end, self._histories = dict[Hashable, int](), 0, dict[Buffer, tuple[int, int]]()
        for buffer, depth in self._depths().items():
            size, rows = row_bytes(buffer), buffer.shape[0]
            offsets |= {(buffer, y): end + size * max(0, y + depth - rows) for y in range(rows)}
            self._histories[buffer] = end, size * (depth - 1)
            end += depth * size + -(depth * size) % ALIGNMENT
        offsets[self._frame, 0] = sum(self._histories[self._plan.input])
        for stage in self.stages:
            offsets["kept", stage.index], end = end, end + stage.sizes["kept"]
        output, self._kept_bytes = self._plan.output, end
        offsets |= {(output, y): 0 for y in range(output.shape[0])}

        calls = [(stage.index, stage.job.shape[0] - 1) for stage in self.stages]
        needs, sizes = [], dict[Hashable, int]()
        for stage, call in zip(self.stages, calls, strict=True):
            job, scratch = stage.job, ("scratch", *call)
            reads, writes = (
                list[Hashable](own for own in buffers if (own, 0) not in offsets)
                for buffers in (job.inputs + job.buffers("load"), job.buffers("store"))
            )
            sizes |= {own: row_bytes(own) for own in job.buffers("store")}
            # Each stage reads a block of no bytes from the one before, which keeps their order.
            sizes |= {scratch: stage.sizes["scratch"], stage.index: 0}
            reads += [stage.index - 1] * bool(stage.index)
            needs.append(Needs([reads], [[*writes, scratch, stage.index]]))
        passing = laid_out(needs, sizes)
        for block, offset in passing.offsets.items():
            keys = (
                [(block, y) for y in range(block.shape[0])]
                if isinstance(block, Buffer)
                else [block]
            )
            offsets |= dict.fromkeys(keys, end + offset)
        return Layout(calls, offsets, end + passing.size, [end + size for size in passing.in_use])

    def _begin(self) -> Iterator[str]:
        for stage in self.stages[1:]:
            yield f"    bs_call({stage.index}, 0, outputs, memory, 0);"
            for buffer in filter(self._histories.get, stage.job.buffers("store")):
                start, size = self._histories[buffer]
                copy = f"memory[at + {row_bytes(buffer)}] = memory[at];"
                yield f"    for (at = {start}; at < {start + size}; at++) {copy}"

    def _compute(self) -> str:
        length, lines = self.along.graph.input_shape[0], []
        periods = [1, *(length // stage.job.shape[0] for stage in self.stages[1:])]
        for period, stages in groupby(self.stages, lambda stage: periods[stage.index]):
            lines.append(f"    if (until % {period} == 0) {{")
            for stage in stages:
                for buffer in stage.job.buffers("store") if stage.index else [self._plan.input]:
                    start, size = self._histories.get(buffer, (0, 0))
                    older = f"memory + {start}, memory + {start + row_bytes(buffer)}, {size}"
                    lines += [f"        memmove({older});"] * bool(size)
                last = stage.job.shape[0] - 1
                lines.append(f"        bs_call({stage.index}, frame, outputs, memory, {last});")
            lines.append("    }")
        return _CALL.format(
            kept_at=self._kept_at("at"),
            kept=self._kept_bytes,
            begin="\n".join(self._begin()),
            advance="\n".join(lines),
            frames=self.along.frames,
            apart=self.apart,
        )
