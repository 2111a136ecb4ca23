"""Turns a graph into a list of stages, which the LLVM and the C back ends both compile.

A stage is one pass over memory. An operation that works on each number separately, such as a norm
or an addition, joins the stage that computes its last input, so it needs no pass of its own.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from boldsam._core.levels import EDGE
from boldsam.engine.format.bounds import STORED_BITS, value_bounds
from boldsam.engine.format.graph import (
    Graph,
    Node,
    Shape,
    as_floats,
    as_three,
    is_binary,
    packed_values,
    sign_values,
)
from boldsam.engine.format.shapes import value_shapes

WORD = 32
NO_PADDING = (0, 0, 0, 0)

POINTWISE = ("affine", "prelu", "sign", "threshold", "clamp", "apply", "add", "mul")
MOVES = ("take", "gather", "remap")
# With no more taps in a filter than this, sums of pixels times int8 weights fit in 32 bits.
_MOST_TAPS = 1 << 16
# Levels are convolved as such where their sums fit in 16 bits, and rows have several pixels.
_MOST_LEVELS, _LEAST_WIDTH = (1 << 15) // 3, 3


@dataclass(eq=False)
class Buffer:
    """The memory that holds one value of one example, as floats, signs, levels or raw input.

    An integer graph has `shorts` of 16 bits in place of floats, and `ints` of 32 for its output and
    for what needs them. `padding` is a border of zeros round it: top, left, bottom and right.
    """

    shape: Shape
    kind: Literal["floats", "shorts", "ints", "signs", "levels", "raw"] = "floats"
    padding: tuple[int, ...] = NO_PADDING


class Constant(NamedTuple):
    """A tensor that is stored in the model, such as a norm's scales, as an operand of a step."""

    values: np.ndarray
    protected: int | None = None  # The bits of each value, if it is stored with check bits.


class Step(NamedTuple):
    """One operation that a stage applies to each of its results, such as an addition or a store.

    In `inputs`, 0 is the stage's own result, and i + 1 is the result of step i. In an integer
    graph, `bits` is the width of the narrowest signed number that holds every result.
    """

    op: str
    inputs: tuple[int, ...] = ()
    settings: tuple[Any, ...] = ()
    operands: tuple[Buffer | Constant, ...] = ()
    bits: int = 0


@dataclass
class Job:
    """One stage of a plan: a main operation, and the steps that each of its results then takes.

    `op` is a node's operation, or one of these: `binary` convolves signs, `pixels` convolves raw
    pixels, and `preprocess` turns the raw input into floats. A `gather` copies the `positions` of
    its input, and gives 0 where a position is −1. `levels` convolves levels of two bits.
    `bits` is as for a step.
    """

    op: str
    shape: Shape
    inputs: list[Buffer]
    node: Node
    positions: np.ndarray | None = None
    steps: list[Step] = field(default_factory=list)
    bits: int = 0

    def append(self, step: Step) -> int:
        """Add a step, and return the number by which later steps name its result."""
        self.steps.append(step)
        return len(self.steps)

    def buffers(self, op: str) -> list[Buffer]:
        """Return the buffers that the steps read, if `op` is "load", or write, if it is "store"."""
        operands = (step.operands[0] for step in self.steps if step.op == op)
        return [operand for operand in operands if isinstance(operand, Buffer)]


@dataclass(eq=False)
class _Value:
    """A value of the graph during planning: which stage computes it, and in which step (`slot`).

    It gets a buffer only if another stage reads it. The model's input has the stage −1.
    """

    shape: Shape
    stage: int = -1
    slot: int = 0
    bits: int = 0
    buffers: dict[tuple[str, tuple[int, ...]], Buffer] = field(default_factory=dict)
    # If it only rearranges another value: that value, and the positions that it takes from it.
    origin: "tuple[_Value, np.ndarray] | None" = None
    planes: "tuple[_Value, _Value] | None" = None  # If it is levels: their high and low signs.


class Plan:
    """The stages that compute a graph, in order, with the buffers of its input and its output.

    With `is_raw`, the input is not yet preprocessed. A first layer then multiplies the raw pixels
    directly, if its weights are whole numbers no larger than `pixel_weights`. With `pads`, each
    convolution's input buffer includes the padding. With `both_planes`, one stage may convolve
    two-bit levels. Otherwise each of their two planes of signs has its own.
    """

    def __init__(
        self,
        graph: Graph,
        is_raw: bool = False,
        pixel_weights: int = 0,
        pads: bool = True,
        both_planes: bool = False,
    ) -> None:
        self.stages: list[Job] = []
        self._packed, self._both_planes = packed_values(graph.nodes), both_planes
        self._signs, self._pixel_weights, self._pads = sign_values(graph.nodes), pixel_weights, pads
        self._node = Node("preprocess", name="input")
        self._pixels: _Value | None = None
        shapes = value_shapes(graph)
        self.is_integer = graph.exponents is not None
        widths = [own.bits for own in value_bounds(graph)] if self.is_integer else [0] * len(shapes)
        self._bits = widths[0]  # Those of the current node's result.
        values = [self._input(graph, shapes[0], is_raw)]
        for self._node, shape, self._bits in zip(graph.nodes, shapes[1:], widths[1:], strict=True):
            values.append(self._lower(shape, *(values[index] for index in self._node.inputs)))
        last = values[-1] if values[-1].stage >= 0 else self._copy(values[-1])
        self.output = self._stored(last, "ints" if self.is_integer else "floats")
        self._drop_unread()

    def _input(self, graph: Graph, shape: Shape, is_raw: bool) -> _Value:
        if not (is_raw and graph.preprocessing):
            self.input = Buffer(shape, "shorts" if self.is_integer else "floats")
            return _Value(
                shape, bits=self._bits, buffers={(self.input.kind, NO_PADDING): self.input}
            )
        if not graph.preprocessing.takes_pixels:
            self.input = Buffer(shape, "raw")
            return self._start("preprocess", shape, self.input)
        self.input = Buffer(image := (*shape[1:], shape[0]), "raw")
        self._pixels = self._start("preprocess", image, self.input)
        return self._moved(self._pixels, _positions(image).transpose(2, 0, 1))

    def _drop_unread(self) -> None:
        """Remove the stages whose results nothing reads."""
        read, kept = {self.output}, []
        for job in reversed(self.stages):
            if read.intersection(job.buffers("store")):
                read.update(job.inputs, job.buffers("load"))
                kept.append(job)
        self.stages = kept[::-1]

    def _lower(self, shape: Shape, *inputs: _Value) -> _Value:
        """Add the current node to the plan, and return its result."""
        node = self._node
        if node.op in POINTWISE:
            return self._pointwise(node, shape, *inputs)
        if node.op == "levels":
            return self._joined(*self._planes(inputs[0], node.settings.get("edge", EDGE)))
        if node.op in MOVES:
            return self._moved(inputs[0], taken(node, inputs[0].shape))
        if node.op in ("conv", "concat"):
            return (self._conv if node.op == "conv" else self._concat)(node, shape, *inputs)
        return self._start(node.op, shape, *map(self._stored, inputs))

    def _start(self, op: str, shape: Shape, *inputs: Buffer, **fields: Any) -> _Value:
        """Begin a new stage, and return its result. `fields` are further fields of its `Job`."""
        fields.setdefault("node", self._node)
        bits = fields.setdefault("bits", self._bits)
        self.stages.append(Job(op, shape, list(inputs), **fields))
        return _Value(shape, len(self.stages) - 1, bits=bits)

    def _stored(self, x: _Value, kind: Any = None, padding: tuple[int, ...] = NO_PADDING) -> Buffer:
        """Return a buffer that holds `x` in this form. If it is new, add a step that fills it."""
        kind = kind or ("shorts" if self.is_integer else "floats")
        if (key := (kind, padding if self._pads else NO_PADDING)) not in x.buffers:
            must_copy = x.stage < 0 or (kind in ("signs", "levels") and self._splits_bytes(x))
            own = self._copy(x) if must_copy else x
            x.buffers[key] = Buffer(x.shape, *key)
            self.stages[own.stage].append(Step("store", (own.slot,), (), (x.buffers[key],)))
        return x.buffers[key]

    def _splits_bytes(self, x: _Value) -> bool:
        """Return whether `x` comes from a convolution whose groups would share a byte of signs.

        Each group is computed separately, so such a stage cannot pack its own signs.
        """
        job = self.stages[x.stage]
        if job.op not in ("conv", "binary", "levels") or is_depthwise(job):
            return False
        return (groups := job.node.settings["groups"]) > 1 and x.shape[2] // groups % 8 > 0

    def _moved(self, x: _Value, positions: np.ndarray, must_copy: bool = False) -> _Value:
        """Return a value made of the elements of `x` at `positions`, where −1 gives 0."""
        if x.origin is not None:  # Two moves in a row are one.
            x, earlier = x.origin
            positions = np.where(positions < 0, -1, earlier.ravel()[positions])
        if not must_copy and np.array_equal(positions, _positions(x.shape)):
            return x
        shape = as_three(positions.shape)
        moved = self._start("gather", shape, self._stored(x), positions=positions, bits=x.bits)
        moved.origin = x, positions
        return moved

    def _copy(self, x: _Value) -> _Value:
        return self._moved(x, _positions(x.shape), must_copy=True)

    def _pointwise(self, node: Node, shape: Shape, *inputs: _Value) -> _Value:
        """Add an elementwise node as a step of the stage that computes its last input."""
        if all(x.stage < 0 for x in inputs):
            inputs = (self._copy(inputs[0]), *inputs[1:])
        last = max(x.stage for x in inputs)
        stage = self.stages[last]
        slots = tuple(x.slot if x.stage == last else stage.append(self._load(x)) for x in inputs)
        roles = sorted(node.tensors)
        settings = (*roles, *(value for _, value in sorted(node.settings.items())))
        tensors = tuple(Constant(node.tensors[role], node.protected.get(role)) for role in roles)
        bits = min(self._bits, 2) if node.op in ("sign", "low") else self._bits
        return _Value(
            shape, last, stage.append(Step(node.op, slots, settings, tensors, bits)), bits
        )

    def _load(self, x: _Value) -> Step:
        return Step("load", (), (), (self._stored(x, x.bits > STORED_BITS and "ints"),), x.bits)

    def _planes(self, x: _Value, edge: float) -> tuple[_Value, _Value]:
        """Return the sign of `x`, and the sign of x − edge·sign(x): the planes of its levels."""
        x, low = self._copy(x) if x.stage < 0 else x, Node("low", settings={"edge": edge})
        return self._pointwise(Node("sign"), x.shape, x), self._pointwise(low, x.shape, x)

    def _joined(self, high: _Value, low: _Value) -> _Value:
        """Return 2·high + low, which remembers its two parts."""
        return replace(self._pointwise(Node("join"), high.shape, high, low), planes=(high, low))

    def _conv(self, node: Node, shape: Shape, x: _Value) -> _Value:
        if (on_pixels := self._on_pixels(node, x)) is not None:
            return self._start("pixels", shape, self.input, node=on_pixels)
        # If groups would share a word of signs, the layer runs in floats, which count exactly too.
        whole_words = node.settings["groups"] == 1 or node.tensors["weight"].shape[3] % WORD == 0
        padding = tuple(node.settings["padding"])
        if not (is_binary(node, self._packed) and whole_words):
            return self._start("conv", shape, self._stored(x, padding=padding))
        if node.inputs[0] in self._signs:
            return self._start("binary", shape, self._stored(x, "signs", padding))
        suits = node.tensors["weight"][0].size <= _MOST_LEVELS and shape[1] >= _LEAST_WIDTH
        if self._both_planes and suits:
            return self._start("levels", shape, self._stored(x, "levels", padding))
        # Levels that were moved are split again, and 2 lies between the sizes 1 and 3.
        buffers = [self._stored(own, "signs", padding) for own in x.planes or self._planes(x, 2)]
        return self._joined(*(self._start("binary", shape, buffer) for buffer in buffers))

    def _on_pixels(self, node: Node, x: _Value) -> Node | None:
        """Return this convolution as one that reads the raw pixels, or None if it cannot be one.

        A linear layer that reads all the pixels, in any order, becomes a filter as large as the
        image.
        """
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
        """Plan a concatenation as the sum of its parts, each padded with zeros to full size."""
        axis, start, total = node.settings["axis"], 0, None
        sources, positions = zip(
            *(x.origin or (x, _positions(x.shape)) for x in parts), strict=True
        )
        if len(set(sources)) == 1:  # It only repeats parts of one value, which is a single move.
            return self._moved(sources[0], np.concatenate(positions, axis))
        for part in parts:
            widths = [(0, 0)] * 3
            widths[axis] = (start, shape[axis] - start - part.shape[axis])
            placed = self._moved(part, np.pad(_positions(part.shape), widths, constant_values=-1))
            total = placed if total is None else self._pointwise(Node("add"), shape, total, placed)
            start += part.shape[axis]
        assert total is not None
        return total


def is_depthwise(job: Job) -> bool:
    groups = job.node.settings["groups"] if job.op == "conv" else 1
    return groups > 1 and groups == job.inputs[0].shape[2] == job.shape[2]


def pixel_terms(preprocessing: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and shift of each channel, such that pixel·scale − shift is standardised."""
    mean, std = (255 * np.array(v, np.float32) for v in (preprocessing.mean, preprocessing.std))
    return 1 / std.astype(float), mean.astype(float) / std


def _positions(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def taken(node: Node, x: Shape) -> np.ndarray:
    """Return the input position that each result of a `take`, `gather` or `remap` node copies.

    Positions count row-major through an input of shape `x`. A position of −1 gives 0.
    """
    if node.op == "gather":
        return node.tensors["positions"]
    if node.op == "remap":
        with_zeros = np.pad(_positions(x), [(0, 1), (0, 1), (0, 0)], constant_values=-1)
        return with_zeros[np.ix_(node.settings["rows"], node.settings["columns"])]
    positions = np.array(node.settings["offset"], np.int32)
    for size, stride in zip(node.settings["sizes"], node.settings["strides"], strict=True):
        positions = positions[..., None] + np.arange(size, dtype=np.int32) * stride
    return positions.reshape(node.settings["shape"])
