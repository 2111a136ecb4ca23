"""Chooses the kernel for each stage of a plan, and lays out the operands that the kernel needs."""

import math
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.format.graph import as_floats
from boldsam.engine.llvm import operands as layouts
from boldsam.engine.llvm import tile_operands as tiled
from boldsam.engine.llvm.epilogue import Step
from boldsam.engine.llvm.operands import Image, Memory, Operand
from boldsam.engine.llvm.pixels import Standardize
from boldsam.engine.llvm.products import MatrixProduct
from boldsam.engine.llvm.rows import LayerNorm, Pool, Softmax
from boldsam.engine.llvm.stage import Source, Stage
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import ROWS
from boldsam.engine.plan.stages import Buffer, Job, Plan, is_depthwise, pixel_terms


class Bound(NamedTuple):
    """A stage together with its layer's name, and the buffers and tensors that it works on."""

    name: str
    stage: Stage
    operands: list[Operand]
    overwrites: dict[Memory, Memory]  # For a result, the input whose memory it may reuse.


class Lowering:
    """A plan translated for one target: its stages, with their kernels and operands.

    `input` and `output` are the memory of the model's input and output.
    """

    def __init__(self, plan: Plan, target: Target, preprocessing: Any = None) -> None:
        self._target, self._preprocessing = target, preprocessing
        self._memory: dict[Buffer, Memory] = {}
        self.stages: list[Bound] = []
        self._untiled = {own for j in plan.stages if not tiled.suits(target, j) for own in j.inputs}
        self.input, self.output = self._held(plan.input), self._held(plan.output)
        for job in plan.stages:
            source, operands = self._source(job)
            steps = []
            for step in job.steps:
                op, settings, own = self._step(step)
                steps.append(Step(op, step.inputs, settings, len(own)))
                operands += own
            stage = Stage(source, tuple(steps), len(operands))
            self.stages.append(Bound(job.node.name, stage, operands, self._overwrites(job)))

    def _overwrites(self, job: Job) -> dict[Memory, Memory]:
        """Map each buffer that a stage stores to a buffer that it loads, whose memory it may reuse.

        An epilogue reads each place only once, so a sum can be written over the shortcut that was
        added to it.
        """
        loaded: list[Buffer] = []
        pairs, reads = {}, [*job.inputs, *job.buffers("load")]
        for step in (step for step in job.steps if step.op in ("load", "store")):
            buffer: Any = step.operands[0]
            if step.op == "load" and reads.count(buffer) == 1:
                loaded.append(buffer)
            elif step.op == "store" and loaded and not self._held(buffer).layout:
                pairs[self._held(buffer)] = self._held(loaded.pop())
        return pairs

    def _image(self, buffer: Buffer) -> Image:
        """Return the layout of a buffer on this target, which decides how signs are packed."""
        packed = "nibbles" if self._target.shuffle else "words"
        signs = packed if buffer in self._untiled else "bytes"
        return Image(buffer.shape, buffer.padding, signs if buffer.kind == "signs" else buffer.kind)

    def _held(self, buffer: Buffer) -> Memory:
        """Return the memory of a buffer, which is the same object on every call."""
        image = self._image(buffer)
        layout = image if buffer.kind == "signs" or any(buffer.padding) else None
        return self._memory.setdefault(buffer, Memory(image.example_bytes, layout))

    def _step(self, step: Any) -> tuple[str, tuple[Any, ...], list[Operand]]:
        """Return a step's operation, settings and operands, as the epilogue takes them."""
        if step.op not in ("load", "store"):
            return step.op, step.settings, [as_floats(own.values) for own in step.operands]
        held, image = self._held(step.operands[0]), self._image(step.operands[0])
        if not held.layout:
            return step.op, (), [held]
        return "place", (image.example_bytes, image.form), [held, image.pixel_starts()]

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
        is_tiled = tiled.suits(target, job)
        match job.op:
            case "conv" if is_tiled:
                return tiled.real_convolution(target, job.node, inputs[0], x, shape)
            case "binary" if x.form == "bytes":
                return tiled.binary_convolution(target, job.node, inputs[0], x, shape)
            case "conv":
                depthwise = is_depthwise(job)
                return layouts.real_convolution(target, job.node, inputs[0], x, shape, depthwise)
            case "binary":
                return layouts.binary_convolution(target, job.node, inputs[0], x, shape)
            case "pixels":
                copy, planes = layouts.planes(target, job.node, x.shape)
                self.stages.append(Bound(job.node.name, Stage(copy, (), 2), [*inputs, planes], {}))
                terms = pixel_terms(self._preprocessing)
                if is_tiled:
                    planes.read_together = ROWS
                    return tiled.pixel_linear(job.node, planes, copy, *terms)
                return layouts.pixel_convolution(job.node, planes, copy, shape, *terms)
            case "preprocess":
                moments = self._preprocessing.mean, self._preprocessing.std
                return Standardize(*sizes), [*inputs, *(255 * np.array(v, "f") for v in moments)]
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
