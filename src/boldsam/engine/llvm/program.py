"""Runs a compiled model on a batch: it lays out the memory, and shares the work among threads."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.engine.format.graph import Graph
from boldsam.engine.llvm.binary import BinaryConvolution, LevelConvolution
from boldsam.engine.llvm.driver import COUNTERS
from boldsam.engine.llvm.library import Library
from boldsam.engine.llvm.lowering import Lowering
from boldsam.engine.llvm.operands import Memory, Operand
from boldsam.engine.llvm.products import Convolution
from boldsam.engine.llvm.stage import Source
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import SCRATCH_BYTES, TiledBinaryConvolution

_LINE = 64  # Bytes in a cache line.
# Examples go through in chunks whose buffers are about this large, so that they stay in cache.
# A CPU with AMX has 2 MB of cache for each core, and so gets larger chunks.
_CHUNK_BYTES, _CHUNK_BYTES_WITH_TILES = 1 << 19, 3 << 19
_LARGEST_CHUNK = 96
# A thread must get at least this many vector operations, which take as long as waking it.
_WORK_A_THREAD = 1 << 19


def _aligned(size: int) -> np.ndarray:
    """Return `size` zeroed bytes that start on a cache line."""
    spare = np.zeros(size + _LINE, np.uint8)
    start = -spare.ctypes.data % _LINE
    return spare[start : start + size]


class _Scratch(threading.local):
    """Each thread's own scratch memory for the AMX kernels. `at` is its address."""

    def __init__(self) -> None:
        self._memory = _aligned(SCRATCH_BYTES)
        self.at = self._memory.ctypes.data


_scratch = _Scratch()


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = _aligned(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _whole(x: np.ndarray, unit: float) -> np.ndarray:
    """Round floats to whole numbers of this unit, within 16 bits. NaN gives the lowest."""
    within = np.fmin(np.fmax(x, -(1 << 15) * unit, dtype=float), ((1 << 15) - 1) * unit)
    return np.rint(within / unit)


def _work(source: Source) -> int:
    """Estimate how many vector operations a stage's source takes for one example."""
    vectors = source.pixels * source.channels // source.target.floats
    if isinstance(source, TiledBinaryConvolution):
        return vectors * source.runs * 2
    if isinstance(source, BinaryConvolution) and source.target.shuffle:
        return vectors * source.runs * source.run // 4
    if isinstance(source, LevelConvolution):
        return vectors * source.runs * source.run // 4
    if isinstance(source, Convolution):
        return vectors * source.runs * source.run
    return vectors * getattr(source, "depth", 4)


def _assign_slots(plan: Lowering) -> tuple[dict[Memory, int], list[int]]:
    """Place each buffer in a slot of memory, reusing the slots of buffers that are finished with.

    Returns each buffer's slot, and each slot's size in bytes for one example.
    """
    uses: list[list[Operand]] = [[plan.input], *(j.operands for j in plan.stages), [plan.output]]
    buffers = [list(dict.fromkeys(b for b in used if isinstance(b, Memory))) for used in uses]
    last_use = {buffer: time for time, used in enumerate(buffers) for buffer in used}
    slots: dict[Memory, int] = {}
    sizes: list[int] = []
    free: dict[object, list[int]] = defaultdict(list)
    overwrites = [{}, *(job.overwrites for job in plan.stages), {}]
    for time, used in enumerate(buffers):
        for buffer in (buffer for buffer in used if buffer not in slots):
            fitting = [slot for slot in free[buffer.layout] if sizes[slot] >= buffer.example_bytes]
            if (addend := overwrites[time].get(buffer)) and last_use[addend] == time:
                slots[buffer], last_use[addend] = slots[addend], -1
            elif fitting:
                slots[buffer] = fitting[-1]  # The latest is the likeliest to be in the cache.
                free[buffer.layout].remove(fitting[-1])
            else:
                slots[buffer] = len(sizes)
                sizes.append(buffer.example_bytes)
        for buffer in (buffer for buffer in used if last_use[buffer] == time):
            free[buffer.layout].append(slots[buffer])
    return slots, sizes


class _Workspace:
    """The memory in which a program runs one chunk of examples.

    A spare cache line lies before and after each slot.
    """

    def __init__(self, program: "Program") -> None:
        room = program.chunk + -program.chunk % program.read_together
        sizes = [size * room for size in program.slot_sizes]
        starts = np.cumsum([_LINE, *(size + -size % _LINE + _LINE for size in sizes)]).tolist()
        self.memory = _aligned(starts[-1])
        self.slots = [self.memory[at : at + size] for at, size in zip(starts, sizes, strict=False)]
        self._operands: WeakKeyDictionary[Program, tuple[np.ndarray, int]] = WeakKeyDictionary()
        self.counters = _aligned(8 * COUNTERS * len(program.schedule))
        self.input, self.output = (
            np.ndarray((program.chunk, *shape), dtype, self.slots[slot])
            for slot, shape, dtype in program.ends
        )
        self.counters_at = self.counters.ctypes.data

    def serve(self, program: "Program") -> None:
        """Point `operands_at` to a table of the addresses of this program's weights and buffers."""
        if (known := self._operands.get(program)) is None:
            arrays = (self.slots[o] if isinstance(o, int) else o for o in program.operands)
            table = np.array([array.ctypes.data for array in arrays], np.uint64)
            known = self._operands[program] = table, table.ctypes.data
        self.operands_at = known[1]


class Program:
    """A graph that is compiled for one target. Calling it on a batch returns the outputs.

    Several threads may call it at once. If one of `siblings` differs from it only in its weights,
    the two share their code and workspaces. With `is_raw` it takes uint8 images, and standardises
    them itself.
    """

    def __init__(
        self, graph: Graph, target: Target, siblings: Sequence["Program"] = (), is_raw: bool = False
    ) -> None:
        plan = Lowering(graph, target, is_raw)
        slots, self.slot_sizes = _assign_slots(plan)
        self._unit = None if is_raw or graph.exponents is None else 2.0 ** graph.exponents[0]
        number = np.float32 if self._unit is None else np.int16
        taken = (plan.plan.input.shape, np.uint8) if is_raw else (graph.input_shape, number)
        self.ends: tuple[tuple[Any, ...], ...] = (
            (slots[plan.input], *taken),
            (slots[plan.output], graph.computed_shape, np.float32),
        )
        most = _CHUNK_BYTES_WITH_TILES if target.has_tiles else _CHUNK_BYTES
        if target.shuffle:  # Each chunk must fetch all the weights, which take two bits each here.
            tensors = (o for job in plan.stages for o in job.operands if not isinstance(o, Memory))
            most = max(most, sum(tensor.nbytes for tensor in tensors))
        self.chunk = min(_LARGEST_CHUNK, max(1, most // sum(self.slot_sizes)))
        self.read_together = max(buffer.read_together for buffer in slots)
        self.stages = [(job.name, job.stage) for job in plan.stages]
        used = [[slots[o] for o in s.operands if isinstance(o, Memory)] for s in plan.stages]
        self._layout: object = self.stages, self.slot_sizes, self.ends, used
        twin = next((other for other in siblings if other._layout == self._layout), None)
        stages = [stage for _, stage in self.stages]
        self._library: Library = twin._library if twin else Library(stages, target)
        self._work = sum(_work(stage.source) for _, stage in self.stages)
        if target.shuffle:  # With look-ups, a second thread already pays at half the usual work.
            self._work *= 2
        self._idle: deque[_Workspace] = twin._idle if twin else deque()

        self.operands: list[int | np.ndarray] = []
        schedule = []
        for job, address in zip(plan.stages, self._library.addresses, strict=True):
            source = job.stage.source
            sizes = source.blocks, source.pixels, source.tile
            schedule.append((address, len(self.operands), *sizes))
            self.operands += [
                slots[operand] if isinstance(operand, Memory) else _aligned_copy(operand)
                for operand in job.operands
            ]
        self.schedule = np.array(schedule, np.uint64)
        self._schedule_at = self.schedule.ctypes.data

    def workspace(self) -> _Workspace:
        """Return an idle or a new workspace, which only the caller uses until `give_back`."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self)
        space.serve(self)
        return space

    def give_back(self, space: _Workspace) -> None:
        self._idle.append(space)

    def run_stages(self, space: _Workspace, stages: range, examples: int, workers: int = 1) -> None:
        """Run some stages on the examples in a workspace, with `workers` threads on each stage."""
        schedule = self._schedule_at + stages.start * self.schedule.strides[0]
        arguments = schedule, len(stages), space.operands_at, examples, space.counters_at, workers
        if workers == 1:
            return self._library.run(_scratch.at, *arguments)
        space.counters.fill(0)

        # Naming `space` keeps its memory alive for as long as another thread runs.
        def help_out(*_: int, held: _Workspace = space) -> None:
            self._library.run(_scratch.at, *arguments)

        run_in_parts(help_out, workers, 1, workers)

    def _run(self, x: np.ndarray, out: np.ndarray, workers: int = 1) -> None:
        space, stages = self.workspace(), range(len(self.stages))
        for first in range(0, len(x), self.chunk):
            count = len(own := x[first : first + self.chunk])
            space.input[:count] = own if self._unit is None else _whole(own, self._unit)
            self.run_stages(space, stages, count, workers)
            out[first : first + count] = space.output[:count]
        self.give_back(space)  # An error skips this, since a thread may still be using it.

    def __call__(self, x: np.ndarray, threads: int) -> np.ndarray:
        out = np.empty((len(x), *self.ends[1][1]), np.float32)
        if threads > 1:
            threads = max(1, min(threads, len(x) * self._work // _WORK_A_THREAD))
        if 1 < threads <= len(x) // 4:
            grain = min(self.chunk, math.ceil(len(x) / threads) - 1)
            run_in_parts(lambda a, b: self._run(x[a:b], out[a:b]), len(x), grain, threads)
        else:  # Too few examples to deal out evenly, so the threads share each stage.
            self._run(x, out, threads)
        return out
