"""From a graph to stages, for every back end.

Each pointwise node joins the stage that finishes its last input.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from boldsam.engine._graph import Graph, Node, Shape, as_floats, as_three, is_binary, sign_values
from boldsam.engine._shapes import value_shapes
from boldsam.inputs.standardization import Standardization

WORD = 32
NO_PADDING = (0, 0, 0, 0)

_POINTWISE = ("affine", "prelu", "sign", "threshold", "clamp", "apply", "add", "mul")
# Sums of pixels times int8 weights stay within 32 bits.
_MOST_TAPS = 1 << 16


@dataclass(eq=False)
class Buffer:
    """One example's value in memory. Padding lies round it, and stays 0."""

    shape: Shape
    kind: Literal["floats", "signs", "raw"] = "floats"
    padding: tuple[int, ...] = NO_PADDING


class Constant(NamedTuple):
    values: np.ndarray
    protected: int | None = None  # As in `Node`.


class Step(NamedTuple):
    """`inputs` count the stage's own result as 0, and step i's as i + 1."""

    op: str
    inputs: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()
    operands: tuple[Buffer | Constant, ...] = ()


@dataclass
class Job:
    """A stage: what gives its values, and the steps that each then takes.

    Its `op` is a node's, or `binary` or `pixels` for a convolution of signs or of raw pixels, or
    `preprocess`. A `gather` copies `positions` of its input, with −1 for 0.
    """

    op: str
    shape: Shape
    inputs: list[Buffer]
    node: Node
    positions: np.ndarray | None = None
    steps: list[Step] = field(default_factory=list)

    def append(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps)

    def buffers(self, op: str) -> list[Buffer]:
        """Those that its steps `load`, or those that they `store`."""
        operands = (step.operands[0] for step in self.steps if step.op == op)
        return [operand for operand in operands if isinstance(operand, Buffer)]


@dataclass(eq=False)
class _Value:
    """Slot `slot` of stage `stage`. It reaches memory only if another stage asks for it."""

    shape: Shape
    stage: int = -1
    slot: int = 0
    buffers: dict[tuple[str, tuple[int, ...]], Buffer] = field(default_factory=dict)
    origin: "tuple[_Value, np.ndarray] | None" = None  # If it only moves another: from where.


class Plan:
    """With `is_raw`, the input is what the preprocessing takes. A first layer then works on whole
    pixels, if its weights are whole numbers up to `pixel_weights`. `pads` gives each convolution
    its input with the padding in place.
    """

    def __init__(
        self, graph: Graph, is_raw: bool = False, pixel_weights: int = 0, pads: bool = True
    ) -> None:
        self.stages: list[Job] = []
        self._signs, self._pixel_weights, self._pads = sign_values(graph.nodes), pixel_weights, pads
        self._node = Node("preprocess", name="input")
        self._pixels: _Value | None = None
        shapes = value_shapes(graph)
        values = [self._input(graph, shapes[0], is_raw)]
        for self._node, shape in zip(graph.nodes, shapes[1:], strict=True):
            values.append(self._lower(shape, *(values[index] for index in self._node.inputs)))
        self.output = self._stored(values[-1] if values[-1].stage >= 0 else self._copy(values[-1]))
        self._drop_unread()

    def _input(self, graph: Graph, shape: Shape, is_raw: bool) -> _Value:
        if not (is_raw and graph.preprocessing):
            self.input = Buffer(shape)
            return _Value(shape, buffers={("floats", NO_PADDING): self.input})
        if not isinstance(graph.preprocessing, Standardization):
            self.input = Buffer(shape, "raw")
            return self._start("preprocess", shape, self.input)
        self.input = Buffer(image := (*shape[1:], shape[0]), "raw")
        self._pixels = self._start("preprocess", image, self.input)
        return self._moved(self._pixels, _positions(image).transpose(2, 0, 1))

    def _drop_unread(self) -> None:
        read, kept = {self.output}, []
        for job in reversed(self.stages):
            if read.intersection(job.buffers("store")):
                read.update(job.inputs, job.buffers("load"))
                kept.append(job)
        self.stages = kept[::-1]

    def _lower(self, shape: Shape, *inputs: _Value) -> _Value:
        node = self._node
        if node.op in _POINTWISE:
            return self._pointwise(node, shape, *inputs)
        if node.op in ("take", "gather", "remap"):
            return self._moved(inputs[0], _taken(node, inputs[0].shape))
        if node.op in ("conv", "concat"):
            return (self._conv if node.op == "conv" else self._concat)(node, shape, *inputs)
        return self._start(node.op, shape, *map(self._stored, inputs))

    def _start(
        self,
        op: str,
        shape: Shape,
        *inputs: Buffer,
        node: Node | None = None,
        positions: Any = None,
    ) -> _Value:
        self.stages.append(Job(op, shape, list(inputs), node or self._node, positions))
        return _Value(shape, len(self.stages) - 1)

    def _stored(
        self, x: _Value, kind: Any = "floats", padding: tuple[int, ...] = NO_PADDING
    ) -> Buffer:
        if (key := (kind, padding if self._pads else NO_PADDING)) not in x.buffers:
            own = self._copy(x) if x.stage < 0 or (kind == "signs" and self._splits_bytes(x)) else x
            x.buffers[key] = Buffer(x.shape, *key)
            self.stages[own.stage].append(Step("store", (own.slot,), (), (x.buffers[key],)))
        return x.buffers[key]

    def _splits_bytes(self, x: _Value) -> bool:
        """A group that starts in the middle of a byte cannot pack its own signs."""
        job = self.stages[x.stage]
        if job.op not in ("conv", "binary") or is_depthwise(job):
            return False
        return (groups := job.node.settings["groups"]) > 1 and x.shape[2] // groups % 8 > 0

    def _moved(self, x: _Value, positions: np.ndarray, must_copy: bool = False) -> _Value:
        if x.origin is not None:  # Two moves in a row are one.
            x, earlier = x.origin
            positions = np.where(positions < 0, -1, earlier.ravel()[positions])
        if not must_copy and np.array_equal(positions, _positions(x.shape)):
            return x
        shape = as_three(positions.shape)
        moved = self._start("gather", shape, self._stored(x), positions=positions)
        moved.origin = x, positions
        return moved

    def _copy(self, x: _Value) -> _Value:
        return self._moved(x, _positions(x.shape), must_copy=True)

    def _pointwise(self, node: Node, shape: Shape, *inputs: _Value) -> _Value:
        if all(x.stage < 0 for x in inputs):
            inputs = (self._copy(inputs[0]), *inputs[1:])
        last = max(x.stage for x in inputs)
        stage = self.stages[last]
        slots = tuple(
            x.slot if x.stage == last else stage.append(Step("load", (), (), (self._stored(x),)))
            for x in inputs
        )
        roles = sorted(node.tensors)
        settings = (*roles, *(value for _, value in sorted(node.settings.items())))
        tensors = tuple(Constant(node.tensors[role], node.protected.get(role)) for role in roles)
        return _Value(shape, last, stage.append(Step(node.op, slots, settings, tensors)))

    def _conv(self, node: Node, shape: Shape, x: _Value) -> _Value:
        if (on_pixels := self._on_pixels(node, x)) is not None:
            return self._start("pixels", shape, self.input, node=on_pixels)
        # Groups that share a word go as floats, which count exactly too.
        whole_words = node.settings["groups"] == 1 or node.tensors["weight"].shape[3] % WORD == 0
        op, kind = (
            ("binary", "signs")
            if is_binary(node, self._signs) and whole_words
            else ("conv", "floats")
        )
        return self._start(op, shape, self._stored(x, kind, tuple(node.settings["padding"])))

    def _on_pixels(self, node: Node, x: _Value) -> Node | None:
        """A linear layer on all the pixels, in any order, is a filter as large as the image."""
        pixels, weight, settings = self._pixels, node.tensors["weight"], node.settings
        source, order = x.origin or (x, None)
        if source is not pixels or settings["groups"] > 1 or tuple(settings["dilation"]) != (1, 1):
            return None
        values = as_floats(weight)
        if (values % 1).any() or not 0 < np.abs(values).max() <= self._pixel_weights:
            return None
        if order is not None:
            is_linear = weight.shape[1:] == x.shape and not any(settings["padding"])
            takes_all = np.array_equal(np.sort(order, None), _positions(source.shape).ravel())
            if not (is_linear and takes_all):
                return None
            weight = weight.reshape(len(weight), -1)[:, order.argsort(None)]
            weight = weight.reshape(-1, *source.shape)
        is_small = math.prod(weight.shape[1:3]) <= _MOST_TAPS
        return Node("conv", (), settings, {"weight": weight}, node.name) if is_small else None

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


def is_depthwise(job: Job) -> bool:
    return (
        job.op == "conv"
        and 1 < job.node.settings["groups"] == job.inputs[0].shape[2] == job.shape[2]
    )


def pixel_terms(preprocessing: Any) -> tuple[np.ndarray, np.ndarray]:
    """A standardised pixel is pixel·scale − shift. Gives the scales, and the shifts."""
    mean, std = (255 * np.array(v, np.float32) for v in (preprocessing.mean, preprocessing.std))
    return 1 / std.astype(float), mean.astype(float) / std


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
