"""Checks a graph, and computes the shape of each of its values.

The kernels check nothing, so every graph must pass these checks before it runs.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.format.graph import Graph, Node, Shape, as_three
from boldsam.inputs.preprocessing import is_float32

MAX_DRAWS = 256
MAX_NODES = 10_000
MAX_VALUE = 1 << 26
MAX_ALL_VALUES = 1 << 29
# Up to this many weights in a filter, float32 holds every count, and twice that, exactly.
MAX_FAN_IN = 1 << 22
MOST_SHIFT = 31
_MOST_EXPONENT = 100
_MAX_DIMENSIONS = 16
_MOST_ANSWERS = 1000

FUNCTIONS = ("gelu", "gelu_tanh", "sigmoid", "silu", "tanh")
TYPE_NAMES = {np.dtype(bool): "bits", np.dtype("float32"): "float32", np.dtype("int32"): "int32"}


class GraphError(Exception):
    """The error for an invalid graph. The caller adds which file or model the graph came from."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def wholes(values: Any, what: str, count: int | None = None, least: int = 1) -> list[int]:
    """Return `values` as a list, or raise `GraphError` unless they are whole numbers in range.

    There must be `count` of them, if that is given. `what` names them in the message.
    """
    require(
        isinstance(values, list | tuple)
        and count in (None, len(values))
        and all(type(value) is int and least <= value <= MAX_VALUE for value in values),
        f"{what} must be {count or 'some'} whole numbers from {least} to {MAX_VALUE}",
    )
    return list(values)


def _within_limit(shape: tuple[int, ...] | list[int], what: str) -> None:
    require(
        len(shape) <= _MAX_DIMENSIONS and 1 <= math.prod(shape) <= MAX_VALUE,
        f"{what} must have from 1 to {MAX_VALUE} elements, in at most {_MAX_DIMENSIONS} dimensions",
    )


def _conv(node: Node, x: Shape) -> Shape:
    weight, settings = node.tensors["weight"], node.settings
    filters, *size, channels = wholes(weight.shape, "the weight's shape", 4)
    (groups,) = wholes([settings["groups"]], "groups", 1)
    stride, dilation = (wholes(settings[key], key, 2) for key in ("stride", "dilation"))
    padding = wholes(settings["padding"], "padding", 4, least=0)
    require(channels * groups == x[2] and filters % groups == 0, "the channels do not fit")
    require(weight[0].size <= MAX_FAN_IN, f"a filter may have at most {MAX_FAN_IN} weights")
    padded = [x[axis] + padding[axis] + padding[axis + 2] for axis in (0, 1)]
    _within_limit([*padded, x[2]], "the padded input")
    slack = [padded[axis] - dilation[axis] * (size[axis] - 1) - 1 for axis in (0, 1)]
    require(min(slack) >= 0, "the filter is larger than the input")
    return slack[0] // stride[0] + 1, slack[1] // stride[1] + 1, filters


def _per_channel(node: Node, x: Shape) -> Shape:
    for role, tensor in node.tensors.items():
        require(tensor.shape == x[2:], f"{role} must have one value for each of {x[2]} channels")
    return x


def _alike(node: Node, a: Shape, b: Shape) -> Shape:
    require(a == b, f"the shapes {a} and {b} differ")
    return a


def _matmul(node: Node, a: Shape, b: Shape) -> Shape:
    require((a[0], a[2]) == b[:2], f"the shapes {a} and {b} do not multiply")
    return a[0], a[1], b[2]


def _constant(node: Node) -> Shape:
    return as_three(wholes(node.tensors["value"].shape, "the constant's shape", 3))


def _pool(node: Node, x: Shape) -> Shape:
    for axis, key in enumerate(("rows", "columns")):
        require(isinstance(node.settings[key], list), f"{key} must be a list")
        for window in node.settings[key]:
            start, stop = wholes(window, "a window", 2, least=0)
            require(start < stop <= x[axis], f"a window lies outside the {key}")
    return len(node.settings["rows"]), len(node.settings["columns"]), x[2]


def _remap(node: Node, x: Shape) -> Shape:
    rows, columns = (wholes(node.settings[key], key, least=-1) for key in ("rows", "columns"))
    inside = max(rows, default=0) < x[0] and max(columns, default=0) < x[1]
    require(inside, "a position lies outside the input")
    return len(rows), len(columns), x[2]


def _take(node: Node, x: Shape) -> Shape:
    shape = wholes(node.settings["shape"], "shape", 3)
    sizes = wholes(node.settings["sizes"], "sizes")
    strides = wholes(node.settings["strides"], "strides", len(sizes), least=-MAX_VALUE)
    (offset,) = wholes([node.settings["offset"]], "offset", 1, least=0)
    _within_limit(sizes, "sizes")
    require(math.prod(sizes) == math.prod(shape), "sizes and shape disagree")
    reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    first, last = (offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    require(first >= 0 and last < math.prod(x), "a position lies outside the input")
    return as_three(shape)


def _gather(node: Node, x: Shape) -> Shape:
    positions = node.tensors["positions"]
    shape = wholes(positions.shape, "the shape of positions", 3)
    inside = positions.min() >= -1 and positions.max() < math.prod(x)
    require(inside, "a position lies outside the input")
    return as_three(shape)


def _concat(node: Node, *parts: Shape) -> Shape:
    (axis,) = wholes([node.settings["axis"]], "axis", 1, least=0)
    rests = {part[:axis] + part[axis + 1 :] for part in parts}
    require(axis < 3 and len(rests) == 1, "the parts do not line up")
    return as_three((*parts[0][:axis], sum(p[axis] for p in parts), *parts[0][axis + 1 :]))


# A test and a message for each setting that the shape functions above do not check.
_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "min": (lambda limit: limit is None or is_float32(limit), "a limit is no number"),
    "max": (lambda limit: limit is None or is_float32(limit), "a limit is no number"),
    "function": (lambda name: name in FUNCTIONS, "the function is unknown"),
    "eps": (lambda eps: is_float32(eps) and eps >= 0, "eps must be at least 0"),
    "log": (lambda log: type(log) is bool, "log must be true or false"),
    "kind": (lambda kind: kind in ("max", "mean", "sum"), "the kind of pooling is unknown"),
}
_WHOLE_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "min": (lambda limit: limit is None or _is_whole(limit), "a limit is no whole number"),
    "max": (lambda limit: limit is None or _is_whole(limit), "a limit is no whole number"),
    "shift": (lambda bits: _is_whole(bits) and 0 <= bits <= MOST_SHIFT, "the shift is not valid"),
    "edge": (lambda edge: _is_whole(edge) and edge > 0, "the edge is not valid"),
}


def _is_whole(number: Any, most: int = 1 << 30) -> bool:
    return type(number) is int and abs(number) <= most


class _Rule(NamedTuple):
    """What a valid node of one operation has: its number of inputs, its settings and its tensors.

    `shape` checks the rest, and returns the shape of the node's result.
    """

    shape: Callable[..., Shape]
    inputs: int | None = 1
    settings: str = ""
    tensors: tuple[str, ...] = ()  # Each allowed set of tensors, as sorted "role:type" words.


_RULES = {
    "conv": _Rule(_conv, 1, "dilation groups padding stride", ("weight:bits", "weight:float32")),
    "matmul": _Rule(_matmul, 2),
    "affine": _Rule(
        _per_channel, tensors=("bias:float32", "scale:float32", "bias:float32 scale:float32")
    ),
    "prelu": _Rule(_per_channel, tensors=("slope:float32",)),
    "sign": _Rule(_per_channel),
    "levels": _Rule(_per_channel),
    "threshold": _Rule(_per_channel, tensors=("direction:bits level:int32",)),
    "clamp": _Rule(_per_channel, 1, "max min"),
    "apply": _Rule(_per_channel, 1, "function"),
    "add": _Rule(_alike, 2),
    "mul": _Rule(_alike, 2),
    "layer_norm": _Rule(_per_channel, 1, "eps"),
    "softmax": _Rule(_per_channel, 1, "log"),
    "pool": _Rule(_pool, 1, "columns kind rows"),
    "remap": _Rule(_remap, 1, "columns rows"),
    "take": _Rule(_take, 1, "offset shape sizes strides"),
    "gather": _Rule(_gather, tensors=("positions:int32",)),
    "concat": _Rule(_concat, None, "axis"),
    "constant": _Rule(_constant, 0, tensors=("value:float32",)),
}


def _whole_conv(node: Node, x: Shape) -> Shape:
    weight = node.tensors["weight"]
    is_whole = weight.dtype == bool or np.isin(weight, np.arange(-128, 128)).all()
    require(is_whole, "its weights must be whole numbers from -128 to 127")
    return _conv(node, x)


_AS_FOR_FLOATS = "sign threshold clamp add pool remap take gather concat"
_WHOLE_RULES = {op: _RULES[op] for op in _AS_FOR_FLOATS.split()} | {
    "conv": _RULES["conv"]._replace(shape=_whole_conv),
    "affine": _Rule(
        _per_channel, 1, "shift", ("", "bias:int32", "scale:int32", "bias:int32 scale:int32")
    ),
    "prelu": _Rule(_per_channel, 1, "shift", ("slope:int32",)),
    "levels": _Rule(_per_channel, 1, "edge"),
}


def result_shape(node: Node, earlier: list[Shape], is_whole: bool = False) -> Shape:
    """Check a node, and return the shape of its result, given the shapes of all earlier values."""
    rules = _WHOLE_RULES if is_whole else _RULES
    require(node.op in rules, "the operation is unknown")
    rule = rules[node.op]
    inputs = wholes(node.inputs, "inputs", least=0)
    require(rule.inputs in (None, len(inputs)), f"it takes {rule.inputs} inputs")
    require(all(value < len(earlier) for value in inputs), "an input is no earlier value")
    require(sorted(node.settings) == rule.settings.split(), f"its settings are: {rule.settings}")
    held = " ".join(f"{r}:{TYPE_NAMES.get(t.dtype)}" for r, t in sorted(node.tensors.items()))
    require(held in (rule.tensors or ("",)), f"its tensors are: {' or '.join(rule.tensors)}")
    for key, (holds, problem) in (_CHECKS | _WHOLE_CHECKS if is_whole else _CHECKS).items():
        require(key not in node.settings or holds(node.settings[key]), problem)
    shape = rule.shape(node, *(earlier[value] for value in inputs))
    _within_limit(shape, "its result")
    return shape


def value_shapes(graph: Graph) -> list[Shape]:
    """Check a graph, and return the shape of its input and of each node's result."""
    require(1 <= len(graph.nodes) <= MAX_NODES, f"it must have from 1 to {MAX_NODES} nodes")
    for what, shape in [("the input", graph.input_shape), ("the output", graph.output_shape)]:
        _within_limit(wholes(shape, f"the shape of {what}"), what)
    shapes = [as_three(graph.input_shape)]
    for index, node in enumerate(graph.nodes):
        try:
            shapes.append(result_shape(node, shapes, graph.exponents is not None))
        except GraphError as error:
            raise GraphError(f"node {index} ({node.op!r:.40}): {error}") from None
    require(sum(map(math.prod, shapes)) <= MAX_ALL_VALUES, f"it holds over {MAX_ALL_VALUES} values")
    _check_alarm(graph)
    size = math.prod(graph.computed_shape)
    require(math.prod(shapes[-1]) == size, "the output has another shape")
    check_labels(graph)
    if graph.exponents is not None:
        _check_exponents(graph, graph.exponents)
    return shapes


def _check_exponents(graph: Graph, own: tuple[Any, ...]) -> None:
    are_whole = len(own) == 2 and all(_is_whole(one, _MOST_EXPONENT) for one in own)
    require(are_whole, "exponents must be two small whole numbers")
    require(not (graph.further_draws or graph.alarm), "draws and thresholds need floats")
    is_met = not graph.preprocessing or graph.preprocessing.exponent == own[0]
    require(is_met, "its preprocessing gives other whole numbers than it takes")


def _check_alarm(graph: Graph) -> None:
    if (alarm := graph.alarm) is None:
        return
    if (own := graph.preprocessing) is None or own.flaw(shape := tuple(graph.input_shape)):
        raise GraphError("a threshold needs a valid preprocessing")
    channels = own.stored_shape(shape)[own.channel_axis - 1] if own.dtype is np.float32 else 0
    require(alarm.is_valid(channels), "its threshold is not valid")
    is_fit = len(graph.output_shape) == 1 and (graph.output_shape[0] > 1) == alarm.turns_away
    require(is_fit and not graph.further_draws, "its threshold does not fit its outputs")


def check_draws(graph: Graph) -> None:
    """Raise `GraphError` unless every draw is valid, and their probabilities can be averaged."""
    if graph.further_draws:
        require(len(graph.further_draws) < MAX_DRAWS, f"it holds over {MAX_DRAWS} draws")
        is_classifier = len(graph.output_shape) == 1 and graph.output_shape != (1,)
        require(is_classifier, "several draws need one output for each class, to be averaged")
    for draw in graph.draws():
        value_shapes(draw)
        alike = draw.gives_probabilities == graph.gives_probabilities
        require(alike, "all of the draws must end in a softmax, or none")


def check_labels(graph: Graph) -> None:
    """Raise `GraphError` unless the class names fit the output, and the preprocessing the input."""
    if graph.classes is not None:
        require(all(isinstance(name, str) for name in graph.classes), "classes must be text")
        require(
            graph.output_shape == (len(graph.classes),),
            f"{len(graph.classes)} classes do not fit outputs of shape {list(graph.output_shape)}",
        )
    if graph.preprocessing and (flaw := graph.preprocessing.flaw(tuple(graph.input_shape))):
        raise GraphError(flaw)
    if graph.events is not None:
        _check_events(graph, graph.events)


def _check_events(graph: Graph, own: Any) -> None:
    has_keys = isinstance(own, dict) and sorted(own) == ["rest", "smoothing", "threshold"]
    require(has_keys and is_float32(own["threshold"]), "events need threshold, smoothing and rest")
    counts = wholes([own["smoothing"], own["rest"]], "smoothing and rest")
    require(max(counts) <= _MOST_ANSWERS, f"smoothing and rest may be {_MOST_ANSWERS} at most")
    is_sound = hasattr(graph.preprocessing, "rate") and not graph.further_draws
    require(
        is_sound and len(graph.classes or ()) > 1, "events need one model of sound, with classes"
    )
