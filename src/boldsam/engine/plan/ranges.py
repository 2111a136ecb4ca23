"""Runs a graph of floats on some training examples, to see how large each of its values gets."""

import math
from collections import Counter
from itertools import product
from typing import NamedTuple

import numpy as np

from boldsam._core.levels import EDGE
from boldsam.engine.format.graph import Graph, Node, Shape, as_floats
from boldsam.engine.format.shapes import value_shapes
from boldsam.engine.plan.simplify import computed
from boldsam.engine.plan.stages import MOVES, taken

_ELEMENTS_AT_ONCE = 1 << 18


class Seen(NamedTuple):
    """The least, the mean and the greatest that each channel of one value of a graph was."""

    lows: np.ndarray
    means: np.ndarray
    highs: np.ndarray

    @property
    def peak(self) -> float:
        """The largest absolute value."""
        return float(max(-self.lows.min(), self.highs.max()))


def seen_in(graph: Graph, x: np.ndarray) -> list[Seen]:
    """Return what the input and each node's result were, for these preprocessed examples."""
    shapes = value_shapes(graph)
    found = [Seen(*np.repeat([[np.inf], [0], [-np.inf]], shape[2], axis=1)) for shape in shapes]
    step = max(1, _ELEMENTS_AT_ONCE // max(map(math.prod, shapes)))
    for start in range(0, len(x), step):
        values = {0: np.reshape(x[start : start + step], (-1, *shapes[0]))}
        readers = Counter(value for node in graph.nodes for value in node.inputs)
        for at, shape in enumerate(shapes):
            if at:
                node = graph.nodes[at - 1]
                values[at] = _result(node, shape, *(values[value] for value in node.inputs))
                readers.subtract(node.inputs)
                values = {v: own for v, own in values.items() if readers[v] or v == at}
            (lows, means, highs), pixels = found[at], values[at].reshape(-1, shape[2])
            np.minimum(lows, pixels.min(axis=0), out=lows)
            np.maximum(highs, pixels.max(axis=0), out=highs)
            means += pixels.sum(axis=0) / (shape[0] * shape[1] * len(x))
    return found


def _signs(is_positive: np.ndarray) -> np.ndarray:
    return 2 * is_positive.astype("f") - 1


def _result(node: Node, shape: Shape, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Compute a node for a batch of [n, height, width, channels]."""
    if node.op in MOVES:
        flat = np.pad(x.reshape(len(x), -1), [(0, 0), (0, 1)])
        return flat[:, taken(node, x.shape[1:]).reshape(shape)]
    match node.op:
        case "conv":
            return _convolved(node, shape, x)
        case "pool":
            combine = getattr(np, node.settings["kind"])
            for axis, key in [(1, "rows"), (2, "columns")]:
                parts = (x.swapaxes(0, axis)[start:stop] for start, stop in node.settings[key])
                x = np.stack([combine(part, axis=0) for part in parts]).swapaxes(0, axis)
            return x
        case "concat":
            return np.concatenate([x, *others], node.settings["axis"] + 1)
        case "add":
            return x + others[0]
        case "sign":
            return _signs(x >= 0)
        case "levels":
            return _signs(x >= -EDGE) + _signs(x >= 0) + _signs(x >= EDGE)
        case "threshold":
            return _signs(x * as_floats(node.tensors["direction"]) >= node.tensors["level"])
    return computed(node, x)


def _convolved(node: Node, shape: Shape, x: np.ndarray) -> np.ndarray:
    weight, settings = as_floats(node.tensors["weight"]), node.settings
    (top, left, bottom, right), groups = settings["padding"], settings["groups"]
    x, (down, across) = (
        np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)]),
        settings["stride"],
    )
    total = np.zeros((len(x), *shape), np.float32)
    for row, column in product(*map(range, weight.shape[1:3])):
        first = row * settings["dilation"][0], column * settings["dilation"][1]
        own = x[:, first[0] :: down, first[1] :: across][:, : shape[0], : shape[1]]
        taps = weight[:, row, column]
        if taps.shape == (groups, 1):
            total += own * taps[:, 0]
        else:
            own = own.reshape(-1, groups, taps.shape[1]).swapaxes(0, 1)
            sums = own @ taps.reshape(groups, -1, taps.shape[1]).swapaxes(1, 2)
            total += sums.swapaxes(0, 1).reshape(total.shape)
    return total
