"""Chooses the kernel for each stage of a plan, and lays out the operands that the kernel needs."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.format.graph import Graph, as_floats
from boldsam.engine.llvm import operands as layouts
from boldsam.engine.llvm import tile_operands as tiled
from boldsam.engine.llvm.epilogue import Step
from boldsam.engine.llvm.folding import fold_depthwise_steps
from boldsam.engine.llvm.operands import Image, Memory, Operand
from boldsam.engine.llvm.pixels import Standardize
from boldsam.engine.llvm.products import MatrixProduct
from boldsam.engine.llvm.rows import LayerNorm, Pool, Softmax
from boldsam.engine.llvm.stage import Source, Stage
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import ROWS
from boldsam.engine.llvm.whole_steps import WholeSteps
from boldsam.engine.plan.stages import Buffer, Job, Plan, is_depthwise, pixel_terms


class Bound(NamedTuple):
    """A stage together with its layer's name, and the buffers and tensors that it works on."""

    name: str
    stage: Stage
    operands: list[Operand]
    overwrites: dict[Memory, Memory]  # For a result, the input whose memory it may reuse.


class _Epilogue:
    """Collects a stage's steps, and their operands after the kernel's own."""

    def __init__(self, operands: list[Operand]) -> None:
        self.steps: list[Step] = []
        self.operands = operands

    def append(self, op: str, inputs: Any = (), settings: Any = (), *operands: Operand) -> int:
        """Add a step, and return the number by which later steps name its result."""
        self.steps.append(Step(op, tuple(inputs), tuple(settings), len(operands)))
        self.operands += operands
        return len(self.steps)


def _multiplies_pixels(graph: Graph) -> bool:
    """Say whether a first layer may take raw pixels, as it may unless a standardised one wraps."""
    own: Any = graph.preprocessing
    if graph.exponents is None or not (own and own.takes_pixels):
        return True
    scales, shifts = (term.astype(np.int64) for term in own.whole_terms())
    return bool(np.abs([shifts, 255 * scales - shifts]).max() < 1 << 15)


class Lowering:
    """A graph translated for one target: its stages, with their kernels and operands.

    `input` and `output` are the memory of the model's input and output. With `is_raw`, the input
    is uint8 images.
    """

    def __init__(self, graph: Graph, target: Target, is_raw: bool = False) -> None:
        pixel_weights = target.pixel_weights * _multiplies_pixels(graph)
        self.plan = plan = Plan(graph, is_raw, pixel_weights, both_planes=target.has_tables)
        if plan.is_integer:
            fold_depthwise_steps(plan)
        self._target, self._exponents = target, graph.exponents
        self._preprocessing: Any = graph.preprocessing
        self._memory: dict[Buffer, Memory] = {}
        self.stages: list[Bound] = []
        self._untiled = {own for job in plan.stages if not self._tiles(job) for own in job.inputs}
        self.input, self.output = self._held(plan.input), self._held(plan.output)
        for job in plan.stages:
            if job.op == "preprocess" and self._only_fills(job):
                self._add_lines(job)
                continue
            source, operands = self._source(job)
            epilogue = _Epilogue(operands)
            (self._add_whole_steps if plan.is_integer else self._add_steps)(job, epilogue)
            self._add_stage(job, source, epilogue)

    def _only_fills(self, job: Job) -> bool:
        """Say whether a stage does no more than to store its results as they are."""
        is_plain = all(buffer.kind in ("floats", "shorts") for buffer in job.buffers("store"))
        return is_plain and all(step.op in ("store", "unused") for step in job.steps)

    def _add_lines(self, job: Job) -> None:
        """Add a stage that standardises whole lines of an image, as one pixel fills no register."""
        height, width, channels = job.shape
        terms = (np.tile(term, width) for term in self._standardising())
        epilogue = _Epilogue([self._held(job.inputs[0]), *terms])
        for buffer in job.buffers("store"):
            image = self._image(buffer)
            settings, starts = (image.example_bytes, image.form), image.pixel_starts()[::width]
            epilogue.append("place", [0], settings, self._held(buffer), starts)
        source = Standardize(self._target, height, width * channels)
        self._add_stage(job, source, epilogue)

    def _add_stage(self, job: Job, source: Source, epilogue: _Epilogue) -> None:
        source = replace(source, is_whole=self.plan.is_integer)
        stage = Stage(source, tuple(epilogue.steps), len(epilogue.operands))
        self.stages.append(Bound(job.node.name, stage, epilogue.operands, self._overwrites(job)))

    def _tiles(self, job: Job) -> bool:
        return tiled.suits(self._target, job, self.plan.is_integer)

    def _overwrites(self, job: Job) -> dict[Memory, Memory]:
        """Map each buffer that a stage stores to a buffer that it loads, whose memory it may reuse.

        An epilogue reads each place only once, so a sum can be written over the shortcut that was
        added to it.
        """
        loaded: list[Buffer] = []
        pairs, reads = {}, [*job.inputs, *job.buffers("load")]
        for step in (step for step in job.steps if step.op in ("load", "store")):
            buffer: Any = step.operands[0]
            is_alike = loaded and loaded[-1].kind == buffer.kind
            if step.op == "load" and reads.count(buffer) == 1:
                loaded.append(buffer)
            elif step.op == "store" and is_alike and not self._held(buffer).layout:
                pairs[self._held(buffer)] = self._held(loaded.pop())
        return pairs

    def _image(self, buffer: Buffer) -> Image:
        """Return the layout of a buffer on this target, which decides how signs are packed."""
        forms = {"signs": "bytes", "levels": "level bytes"}
        if buffer in self._untiled:
            forms = {"signs": "nibbles" if self._target.shuffle else "words", "levels": "quads"}
        return Image(buffer.shape, buffer.padding, forms.get(buffer.kind, buffer.kind))

    def _held(self, buffer: Buffer) -> Memory:
        """Return the memory of a buffer, which is the same object on every call."""
        image = self._image(buffer)
        layout = image if buffer.kind in ("signs", "levels") or any(buffer.padding) else None
        return self._memory.setdefault(buffer, Memory(image.example_bytes, layout))

    def _add_load(self, epilogue: _Epilogue, buffer: Buffer) -> int:
        return epilogue.append("load", (), [buffer.kind], self._held(buffer))

    def _add_store(self, epilogue: _Epilogue, buffer: Buffer, value: int) -> None:
        held, image = self._held(buffer), self._image(buffer)
        if held.layout:
            settings = image.example_bytes, image.form
            epilogue.append("place", [value], settings, held, image.pixel_starts())
        else:
            epilogue.append("store", [value], (), held)

    def _add_steps(self, job: Any, epilogue: _Epilogue) -> None:
        for step in job.steps:
            if step.op == "load":
                self._add_load(epilogue, *step.operands)
            elif step.op == "store":
                self._add_store(epilogue, *step.operands, *step.inputs)
            else:
                tensors = (as_floats(own.values) for own in step.operands)
                epilogue.append(step.op, step.inputs, step.settings, *tensors)

    def _add_whole_steps(self, job: Job, epilogue: _Epilogue) -> None:
        """Add the steps of an integer stage. Every store comes after every load."""
        own = WholeSteps(job, epilogue.append, partial(self._add_load, epilogue))
        forms: Any = {"shorts": own.short, "ints": own.wide, "signs": own.mask, "levels": own.ranks}
        values = (step.inputs[0] for step in job.steps if step.op == "store")
        stored = {b: forms[b.kind](v) for b, v in zip(job.buffers("store"), values, strict=True)}
        for buffer, value in stored.items():
            if buffer is self.plan.output and self._exponents:
                unit = np.array([2.0 ** self._exponents[1]], np.float32)
                value = epilogue.append("as_floats", [value], (), unit)
            self._add_store(epilogue, buffer, value)

    def _standardising(self) -> tuple[np.ndarray, ...]:
        """Return the terms with which `Standardize` treats each channel."""
        own = self._preprocessing
        if self.plan.is_integer:
            return tuple(term.astype(np.int16) for term in own.whole_terms())
        return tuple(255 * np.array(moment, "f") for moment in (own.mean, own.std))

    def _source(self, job: Job) -> tuple[Source, list[Operand]]:
        """Return the kernel that computes a stage's main operation, and that kernel's operands.

        For a layer on raw pixels, it also adds a stage that first splits the image into planes.
        """
        target, shape, settings = self._target, job.shape, job.node.settings
        sizes = target, shape[0] * shape[1], shape[2]
        inputs: list[Operand] = list(map(self._held, job.inputs))
        if job.op == "constant":
            positions = np.arange(math.prod(shape)).reshape(shape)
            return layouts.gather(target, job.node.tensors["value"], 0, positions)
        x = self._image(job.inputs[0])
        is_tiled = self._tiles(job)
        match job.op:
            case "conv" if is_tiled:
                return tiled.real_convolution(target, job.node, inputs[0], x, shape)
            case "binary" | "levels" if x.form.endswith("bytes"):
                return tiled.binary_convolution(target, job.node, inputs[0], x, shape)
            case "conv":
                depthwise = is_depthwise(job)
                return layouts.real_convolution(target, job.node, inputs[0], x, shape, depthwise)
            case "binary":
                return layouts.binary_convolution(target, job.node, inputs[0], x, shape)
            case "levels":
                return layouts.level_convolution(target, job.node, inputs[0], x, shape)
            case "pixels":
                copy, planes = layouts.planes(target, job.node, x.shape)
                self.stages.append(Bound(job.node.name, Stage(copy, (), 2), [*inputs, planes], {}))
                own = self._preprocessing
                terms = own.whole_terms() if self.plan.is_integer else pixel_terms(own)
                if is_tiled:
                    planes.read_together = ROWS
                    return tiled.pixel_linear(job.node, planes, copy, *terms)
                return layouts.pixel_convolution(job.node, planes, copy, shape, *terms)
            case "preprocess":
                return Standardize(*sizes), [*inputs, *self._standardising()]
            case "matmul":
                return MatrixProduct(*sizes, 1, *x.shape[1:]), inputs
            case "layer_norm":
                return LayerNorm(*sizes, settings["eps"]), inputs
            case "softmax":
                return Softmax(*sizes, settings["log"]), [*inputs, Memory(4 * math.prod(shape))]
            case "pool":
                windows = np.empty((*shape[:2], 4), np.int32)
                windows[..., :2] = np.array(settings["rows"])[:, None]
                windows[..., 2:] = settings["columns"]
                areas = np.unique(np.diff(windows)[..., ::2].prod(axis=2))
                area = int(areas[0]) if len(areas) == 1 else 0
                return Pool(*sizes, *x.shape[:2], settings["kind"], area), [*inputs, windows]
        assert job.positions is not None
        return layouts.gather(target, inputs[0], math.prod(x.shape), job.positions)
