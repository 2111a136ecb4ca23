"""Works out the least and the greatest that each value of an integer graph can be, for any input.

A file is opened only if these prove that nothing overflows, so no kernel has to check.
"""

from typing import NamedTuple

import numpy as np

from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import GraphError, require

# The operations whose results each come from one number of each input.
ELEMENTWISE = ("affine", "prelu", "sign", "levels", "threshold", "clamp", "add")


class Bounds(NamedTuple):
    """The least and the greatest value, as one number each or as one for each channel."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_bits(cls, bits: int) -> "Bounds":
        return cls.between(-(1 << bits - 1), (1 << bits - 1) - 1)

    @classmethod
    def between(cls, *ends: np.ndarray | int) -> "Bounds":
        both = np.array(np.broadcast_arrays(*ends), np.int64)
        return cls(both.min(axis=0), both.max(axis=0))

    @property
    def size(self) -> int:
        """The largest absolute value."""
        return max(-int(self.low.min()), int(self.high.max()))

    @property
    def bits(self) -> int:
        """The width of the narrowest signed number that holds every value."""
        return max(~int(self.low.min()), int(self.high.max()), 0).bit_length() + 1


STORED_BITS, SUM_BITS = 16, 32
OUTPUT_BITS = 25  # Float32 holds such a number exactly.


def gains_of(weight: np.ndarray) -> np.ndarray:
    """Return the sum of the absolute weights of each filter."""
    if weight.dtype == bool:
        return np.full(len(weight), weight[0].size, np.int64)
    return np.abs(weight).sum(axis=(1, 2, 3), dtype=np.int64)


def result_bounds(node: Node, *inputs: Bounds) -> tuple[Bounds, Bounds]:
    """Return the bounds of a node's result, and those of the widest number on the way to it."""
    x, settings, tensors = inputs[0], node.settings, node.tensors
    if node.op in ("affine", "prelu"):
        factor = tensors.get("scale", tensors.get("slope", 1))
        scaled = x if node.op == "affine" else Bounds(*(np.minimum(end, 0) for end in x))
        product = Bounds.between(*(end * factor for end in scaled))
        ends = [(end >> settings["shift"]) + tensors.get("bias", 0) for end in product]
        ends += [np.maximum(x.high, 0)] * (node.op == "prelu")
        return Bounds.between(*ends), Bounds.between(*ends, *product)
    if node.op in ("sign", "threshold", "levels"):
        found = Bounds.between(-(top := 3 if node.op == "levels" else 1), top)
    elif node.op == "clamp":
        found = Bounds.between(*(end.clip(settings["min"], settings["max"]) for end in x))
    elif node.op == "add":
        found = Bounds(x.low + inputs[1].low, x.high + inputs[1].high)
    elif node.op == "conv":
        sizes = gains_of(tensors["weight"]) * x.size
        found = Bounds(-sizes, sizes)
    else:  # Padding and a `gather` can give 0.
        ends = [0, *(int(f(end)) for own in inputs for end in own for f in (np.min, np.max))]
        found = Bounds.between(*ends)
    if node.op != "pool" or settings["kind"] == "max":
        return found, found
    area = int(np.diff(settings["rows"]).max() * np.diff(settings["columns"]).max())
    sums = Bounds(found.low * area, found.high * area + area // 2 * (settings["kind"] == "mean"))
    return sums if settings["kind"] == "sum" else found, sums


def value_bounds(graph: Graph, checks: bool = False) -> list[Bounds]:
    """Return the bounds of an integer graph's input, and of each node's result.

    With `checks`, it raises `GraphError` if a number may be too wide. Without, such a number wraps
    round, as it does on a chip whose memory has flipped a bit.
    """
    found = [Bounds.of_bits(STORED_BITS)]
    for index, node in enumerate(graph.nodes):
        inputs = [found[value] for value in node.inputs]
        result, widest = result_bounds(node, *inputs)
        if checks and (flaw := _flaw(node, inputs, widest)):
            raise GraphError(f"node {index} ({node.op!r}): {flaw}")
        found.append(result if widest.bits <= SUM_BITS else Bounds.of_bits(SUM_BITS))
    require(not checks or found[-1].bits <= OUTPUT_BITS, f"its output may pass {OUTPUT_BITS} bits")
    return found


def _flaw(node: Node, inputs: list[Bounds], widest: Bounds) -> str | None:
    if node.op not in ELEMENTWISE and max(own.bits for own in inputs) > STORED_BITS:
        return f"its input may pass {STORED_BITS} bits"
    return f"its result may pass {SUM_BITS} bits" if widest.bits > SUM_BITS else None
