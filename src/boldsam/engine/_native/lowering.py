"""From a plan's jobs to stages that LLVM compiles, each with what it reads and writes."""

import math
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine._graph import as_floats
from boldsam.engine._native import operands as layouts
from boldsam.engine._native.epilogue import Step
from boldsam.engine._native.operands import Image, Memory, Operand
from boldsam.engine._native.pixels import Standardize
from boldsam.engine._native.products import MatrixProduct
from boldsam.engine._native.rows import LayerNorm, Pool, Softmax
from boldsam.engine._native.stage import Source, Stage
from boldsam.engine._native.targets import Target
from boldsam.engine._plan import Buffer, Job, Plan, is_depthwise, pixel_terms


class Bound(NamedTuple):
    name: str
    stage: Stage
    operands: list[Operand]


class Lowering:
    def __init__(self, plan: Plan, target: Target, preprocessing: Any = None) -> None:
        self._target, self._preprocessing = target, preprocessing
        self._memory: dict[Buffer, Memory] = {}
        self.stages: list[Bound] = []
        self.input, self.output = self._held(plan.input), self._held(plan.output)
        for job in plan.stages:
            source, operands = self._source(job)
            steps = []
            for step in job.steps:
                op, settings, own = self._step(step)
                steps.append(Step(op, step.inputs, settings, len(own)))
                operands += own
            self._add(job, source, operands, tuple(steps))

    def _add(self, job: Job, source: Source, own: list[Operand], steps: tuple[Step, ...]) -> None:
        self.stages.append(Bound(job.node.name, Stage(source, steps, len(own)), own))

    def _image(self, buffer: Buffer) -> Image:
        return Image(buffer.shape, buffer.padding, buffer.kind, bool(self._target.shuffle))

    def _held(self, buffer: Buffer) -> Memory:
        is_plain = buffer.kind != "signs" and not any(buffer.padding)
        return self._memory.setdefault(buffer, Memory(self._image(buffer).example_bytes, is_plain))

    def _step(self, step: Any) -> tuple[str, tuple[Any, ...], list[Operand]]:
        if step.op not in ("load", "store"):
            return step.op, step.settings, [as_floats(own.values) for own in step.operands]
        held, image = self._held(step.operands[0]), self._image(step.operands[0])
        if held.reusable:
            return step.op, (), [held]
        form = "nibbles" if image.kind == "signs" and image.nibbles else image.kind
        return "place", (image.example_bytes, form), [held, image.pixel_starts()]

    def _source(self, job: Job) -> tuple[Source, list[Operand]]:
        target, shape, settings = self._target, job.shape, job.node.settings
        sizes = target, shape[0] * shape[1], shape[2]
        inputs: list[Operand] = list(map(self._held, job.inputs))
        if job.op == "constant":
            positions = np.arange(math.prod(shape)).reshape(shape)
            return layouts.gather(target, job.node.tensors["value"], 0, positions)
        x = self._image(job.inputs[0])
        match job.op:
            case "conv":
                depthwise = is_depthwise(job)
                return layouts.real_convolution(target, job.node, inputs[0], x, shape, depthwise)
            case "binary":
                return layouts.binary_convolution(target, job.node, inputs[0], x, shape)
            case "pixels":
                copy, planes = layouts.planes(target, job.node, x.shape)
                self._add(job, copy, [inputs[0], planes], ())
                terms = pixel_terms(self._preprocessing)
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
                return Pool(*sizes, *x.shape[:2], settings["kind"]), [*inputs, windows]
        assert job.positions is not None
        return layouts.gather(target, inputs[0], math.prod(x.shape), job.positions)
