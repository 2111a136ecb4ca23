"""From a graph to stages. Each pointwise node joins the stage that finishes its last input."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from boldsam.engine._graph import Graph, Node, Shape, as_floats, as_three, is_binary, sign_values
from boldsam.engine._native.epilogue import Step
from boldsam.engine._native.products import MatrixProduct
from boldsam.engine._native.rows import LayerNorm, Pool, Softmax
from boldsam.engine._native.targets import Target
from boldsam.engine._operands import (
    WORD,
    Buffer,
    Job,
    Operand,
    PackedImage,
    binary_convolution,
    gather,
    real_convolution,
)
from boldsam.engine._shapes import value_shapes

_POINTWISE = ("affine", "prelu", "sign", "threshold", "clamp", "apply", "add", "mul")


@dataclass(eq=False)
class _Value:
    """Slot `slot` of stage `stage`. It reaches memory only if another stage asks for it."""

    shape: Shape
    stage: int = -1
    slot: int = 0
    floats: Buffer | None = None
    packed: dict[PackedImage, Buffer] = field(default_factory=dict)
    origin: "tuple[_Value, np.ndarray] | None" = None  # If it only moves another: from where.


class Plan:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.stages: list[Job] = []
        self._target, self._signs = target, sign_values(graph.nodes)
        shapes = value_shapes(graph)
        self.input = Buffer(4 * math.prod(shapes[0]))
        values = [_Value(shapes[0], floats=self.input)]
        for node, shape in zip(graph.nodes, shapes[1:], strict=True):
            self._name = node.name
            values.append(self._lower(node, shape, *(values[index] for index in node.inputs)))
        self.output = self._floats(values[-1])
        self.stages = [stage for stage in self.stages if stage.steps]

    def _lower(self, node: Node, shape: Shape, *inputs: _Value) -> _Value:
        if node.op in _POINTWISE:
            return self._pointwise(node, shape, *inputs)
        if node.op in ("take", "gather", "remap"):
            return self._moved(inputs[0], _taken(node, inputs[0].shape))
        if node.op in ("conv", "concat"):
            return (self._conv if node.op == "conv" else self._concat)(node, shape, *inputs)
        return self._start(self._job(node, shape, *inputs), shape)

    def _job(self, node: Node, shape: Shape, *inputs: _Value) -> Job:
        """For the nodes that are one stage each, on floats."""
        sizes, settings = (self._target, shape[0] * shape[1], shape[2]), node.settings
        floats: list[Operand] = [self._floats(x) for x in inputs]
        match node.op:
            case "matmul":
                return Job(MatrixProduct(*sizes, 1, *inputs[0].shape[1:]), floats)
            case "layer_norm":
                return Job(LayerNorm(*sizes, settings["eps"]), floats)
            case "softmax":
                spare = Buffer(4 * math.prod(shape))
                return Job(Softmax(*sizes, settings["log"]), [*floats, spare])
            case "pool":
                windows = np.empty((*shape[:2], 4), np.int32)
                windows[..., :2] = np.array(settings["rows"])[:, None]
                windows[..., 2:] = settings["columns"]
                return Job(Pool(*sizes, *inputs[0].shape[:2], settings["kind"]), [*floats, windows])
        return gather(self._target, node.tensors["value"], 0, _positions(shape))

    def _start(self, job: Job, shape: Shape) -> _Value:
        self.stages.append(replace(job, name=self._name))
        return _Value(shape, len(self.stages) - 1)

    def _floats(self, x: _Value) -> Buffer:
        if x.floats is None:
            x.floats = Buffer(4 * math.prod(x.shape))
            self.stages[x.stage].append(Step("store", (x.slot,)), x.floats)
        return x.floats

    def _packed(self, x: _Value, image: PackedImage) -> Buffer:
        if image not in x.packed:
            source = self.stages[x.stage].source
            groups = getattr(source, "groups", 1)
            # A group that starts in the middle of a byte cannot pack its own signs.
            own = self._copy(x) if groups > 1 and source.channels // groups % 8 else x
            x.packed[image] = Buffer(image.example_bytes, reusable=False)
            step = Step("pack", (own.slot,), (image.example_bytes, image.nibbles))
            self.stages[own.stage].append(step, x.packed[image], image.pixel_starts())
        return x.packed[image]

    def _moved(self, x: _Value, positions: np.ndarray) -> _Value:
        if x.origin is not None:  # Two moves in a row are one.
            x, earlier = x.origin
            positions = np.where(positions < 0, -1, earlier.ravel()[positions])
        job = gather(self._target, self._floats(x), math.prod(x.shape), positions)
        moved = self._start(job, as_three(positions.shape))
        moved.origin = x, positions
        return moved

    def _copy(self, x: _Value) -> _Value:
        return self._moved(x, _positions(x.shape))

    def _pointwise(self, node: Node, shape: Shape, *inputs: _Value) -> _Value:
        if all(x.stage < 0 for x in inputs):
            inputs = (self._copy(inputs[0]), *inputs[1:])
        last = max(x.stage for x in inputs)
        stage = self.stages[last]
        slots = tuple(
            x.slot if x.stage == last else stage.append(Step("load"), self._floats(x))
            for x in inputs
        )
        roles = sorted(node.tensors)
        settings = (*roles, *(value for _, value in sorted(node.settings.items())))
        tensors = (as_floats(node.tensors[role]) for role in roles)
        return _Value(shape, last, stage.append(Step(node.op, slots, settings), *tensors))

    def _conv(self, node: Node, shape: Shape, x: _Value) -> _Value:
        padding = tuple(node.settings["padding"])
        # Groups that share a word go as floats, which count exactly too.
        whole_words = node.settings["groups"] == 1 or node.tensors["weight"].shape[3] % WORD == 0
        if is_binary(node, self._signs) and whole_words:
            image = PackedImage(x.shape, padding, bool(self._target.shuffle))
            job = binary_convolution(self._target, node, self._packed(x, image), image, shape)
            return self._start(job, shape)
        if any(padding):
            widths = [padding[0::2], padding[1::2], (0, 0)]
            x = self._moved(x, np.pad(_positions(x.shape), widths, constant_values=-1))
        job = real_convolution(self._target, node, self._floats(x), x.shape, shape)
        return self._start(job, shape)

    def _concat(self, node: Node, shape: Shape, *parts: _Value) -> _Value:
        """The sum of the parts, each with zeros where the others go."""
        axis, start, total = node.settings["axis"], 0, None
        for part in parts:
            widths = [(0, 0)] * 3
            widths[axis] = (start, shape[axis] - start - part.shape[axis])
            placed = self._moved(part, np.pad(_positions(part.shape), widths, constant_values=-1))
            total = placed if total is None else self._pointwise(Node("add"), shape, total, placed)
            start += part.shape[axis]
        assert total is not None
        return total


def _positions(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _taken(node: Node, x: Shape) -> np.ndarray:
    """Where each element of the result lies in the input, both row-major. −1 stands for 0."""
    if node.op == "gather":
        return node.tensors["positions"]
    if node.op == "remap":
        with_zeros = np.pad(_positions(x), [(0, 1), (0, 1), (0, 0)], constant_values=-1)
        return with_zeros[np.ix_(node.settings["rows"], node.settings["columns"])]
    positions = np.array(node.settings["offset"], np.int32)
    for size, stride in zip(node.settings["sizes"], node.settings["strides"], strict=True):
        positions = positions[..., None] + np.arange(size, dtype=np.int32) * stride
    return positions.reshape(node.settings["shape"])
