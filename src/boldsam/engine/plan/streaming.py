"""Rewrites a graph that is causal in time so that it runs along a stream.

In the result, time runs down the rows of every value, and each layer's newest row ends at the
newest frame. A layer then needs only its input's last few rows, and computes each of its own once.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boldsam.engine.format.graph import Graph, Node, Shape
from boldsam.engine.format.shapes import value_shapes
from boldsam.engine.plan.stages import MOVES, POINTWISE, taken

_BY_PIXEL = (*POINTWISE, "levels", "softmax", "layer_norm")


class Streamed(NamedTuple):
    """A graph that takes consecutive frames, and has a row of outputs for `every` so many.

    A row equals the original graph's answer for the `frames` that end with it. The first rows have
    fewer frames before them, and mean nothing.
    """

    graph: Graph
    frames: int
    every: int


class _Reach(NamedTuple):
    """How many rows of its input one row of a node's result reads, and how far the next is on."""

    span: int = 1
    stride: int = 1


def streamed(graph: Graph, answers: int = 1) -> Streamed | None:
    """Return the graph as it runs along a stream, long enough for so many `answers` at once.

    It returns None unless the front end works frame by frame, and every node treats all times
    alike. Padding in time breaks that, since a stream has no edges.
    """
    framing = graph.preprocessing and graph.preprocessing.framing(graph.input_shape)
    if not framing or graph.further_draws or graph.alarm:
        return None
    shapes, frames = value_shapes(graph), math.prod(graph.input_shape) // framing.values
    if any(0 in node.inputs and node.op not in MOVES for node in graph.nodes) or shapes[-1][0] > 1:
        return None
    is_frame = math.prod(shapes[1][1:]) == framing.values
    shapes[0] = (frames, *(shapes[1][1:] if is_frame else (1, framing.values)))
    periods, reaches = [1], []
    for node, shape in zip(graph.nodes, shapes[1:], strict=True):
        if len({periods[value] for value in node.inputs}) != 1:
            return None
        if (reach := _reach(node, shapes[node.inputs[0]], shape)) is None:
            return None
        reaches.append(reach)
        periods.append(periods[node.inputs[0]] * reach.stride)
    every = periods[-1]
    length = frames + -frames % every + (answers - 1) * every
    nodes, values = list[Node](), [0]
    for at, (node, reach) in enumerate(zip(graph.nodes, reaches, strict=True)):
        own = _along(node, reach, shapes[node.inputs[0]], length // periods[at + 1])
        if own is not None:
            nodes.append(replace(own, inputs=tuple(values[value] for value in node.inputs)))
        values.append(values[node.inputs[0]] if own is None else len(nodes))
    if not nodes or any(every % period for period in periods):
        return None
    outputs = length // every, math.prod(graph.output_shape)
    along = Graph((length, *shapes[0][1:]), nodes, outputs, exponents=graph.exponents)
    return Streamed(along, frames, every)


def _reach(node: Node, x: Shape, result: Shape) -> _Reach | None:
    """Return a node's reach, or None unless its rows are evenly spaced and end with its input's."""
    settings, rows = node.settings, np.arange(result[0])
    if node.op in _BY_PIXEL or (node.op == "concat" and settings["axis"]):
        return _Reach()
    if node.op == "conv" and not any(settings["padding"][::2]):
        span = (node.tensors["weight"].shape[1] - 1) * settings["dilation"][0] + 1
        reach = _Reach(span, settings["stride"][0])
        is_even = reach.stride <= span and rows[-1] * reach.stride + span == x[0]
        return reach if is_even else None
    if node.op == "pool":
        starts, stops = np.array(settings["rows"]).T
        is_alike = np.ptp(stops - starts) == 0
    elif node.op in MOVES:
        positions = taken(node, x).reshape(result[0], -1)
        sources, places = np.divmod(positions, math.prod(x[1:]))
        starts, stops = sources[:, 0], sources[:, 0] + 1
        is_alike = (
            positions.min() >= 0 and (starts == sources.T).all() and (places == places[0]).all()
        )
    else:
        return None
    stride = int(starts[1] - starts[0]) if len(starts) > 1 else 1
    is_even = stride > 0 and (starts == starts[0] + rows * stride).all() and stops[-1] == x[0]
    return _Reach(int(stops[0] - starts[0]), stride) if is_alike and is_even else None


def _along(node: Node, reach: _Reach, x: Shape, rows: int) -> Node | None:
    """Return a node that gives so many rows, or None if it would only drop its input's oldest."""
    stops = reach.stride * np.arange(1, rows + 1)
    if node.op == "conv":
        top, (_, left, _, right) = reach.span - reach.stride, node.settings["padding"]
        return replace(node, settings=node.settings | {"padding": [top, left, 0, right]})
    if node.op == "pool":
        windows = np.stack([(stops - reach.span).clip(0), stops], axis=1).tolist()
        return replace(node, settings=node.settings | {"rows": windows})
    if node.op not in MOVES:
        return node
    places = taken(node, x)[0] % (size := math.prod(x[1:]))
    if reach.stride == 1 and np.array_equal(places, np.arange(size).reshape(x[1:])):
        return None
    positions = places + size * (stops - 1)[:, None, None]
    return Node("gather", tensors={"positions": positions.astype(np.int32)}, name=node.name)
