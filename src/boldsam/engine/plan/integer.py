"""Rewrites a graph of floats as one that computes in whole numbers alone.

Each value gets a unit, and is then held as a whole number of those units. The unit comes from the
largest that the value was in training. Beyond some multiple of that, the value saturates.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.levels import EDGE
from boldsam.engine.format.bounds import (
    ELEMENTWISE,
    OUTPUT_BITS,
    STORED_BITS,
    SUM_BITS,
    Bounds,
    gains_of,
    result_bounds,
    value_bounds,
)
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import MOST_SHIFT, require
from boldsam.engine.format.storage import as_fixed_point, stored
from boldsam.engine.plan.narrow import merged
from boldsam.engine.plan.ranges import Seen, seen_in
from boldsam.engine.plan.simplify import line_of
from boldsam.engine.plan.stages import MOVES

_HEADROOM = 4  # A value saturates at no less than so many times the largest that was seen.
_USUAL_EXPONENT = -10  # Of standardised inputs.
_OUTPUT_HEADROOM = 16
_FINEST_PEAK, _FINEST_OUTPUT = 2.0**-20, 2.0**-70  # A measurement may be in any unit.
# The significant bits of a scale or a slope, and of a bias or a level, unless all get a byte.
_FACTOR_BITS, _TERM_BITS = 12, 16
_KEEP_THEIR_UNIT = ("add", "prelu", "clamp", "pool", "concat", *MOVES)


def made_integer(graph: Graph, x: np.ndarray | None, in_bytes: bool = False) -> Graph:
    """Return a graph in whole numbers. Its ranges are those that the preprocessed `x` gives.

    Without `x` they are made up, for a graph that only has to be of the right size. With
    `in_bytes`, per-channel values get a byte each.
    """
    exponent = graph.preprocessing.exponent if graph.preprocessing else _USUAL_EXPONENT
    assert exponent is not None
    graph = replace(graph, nodes=merged(graph.nodes, "int8"))
    made_up = [Seen(*np.array([[-16.0], [0], [16]]))] * (len(graph.nodes) + 1)
    seen = made_up if x is None else seen_in(graph, x)
    require(all(math.isfinite(own.peak) for own in seen), "some of its values are not finite")
    rewriter = _Rewriter(graph, seen, in_bytes)
    output = rewriter.run(2.0**exponent)
    exponents = exponent, round(math.log2(output.unit))
    value_bounds(graph := replace(graph, nodes=rewriter.nodes, exponents=exponents), checks=True)
    return graph


def most_growth(graph: Graph, in_bytes: bool) -> int:
    """Return the most bytes that an integer graph's tensors could gain, had they other values."""
    last, growth = [node for node in graph.nodes if node.tensors][-1], 0
    for node in graph.nodes:
        for role, tensor in node.tensors.items():
            each = 1 if in_bytes and role != "level" else 2
            if node is last:
                each = 4 if role == "bias" else 2
            growth += (each * tensor.size - len(stored(tensor)[1])) * (tensor.dtype == np.int32)
    return growth


class _Whole(NamedTuple):
    """A value of the new graph: its number, what a 1 in it stands for, and its bounds."""

    value: int
    unit: float
    bounds: Bounds


def _keeps_unit(node: Node) -> bool:
    return node.op in _KEEP_THEIR_UNIT or (node.op == "affine" and "scale" not in node.tensors)


def _units(nodes: list[Node], seen: list[Seen]) -> list[float]:
    """Return the unit that suits each value. Values that are added, or only moved, share one.

    A unit is `EDGE` times a power of two, so that a shift finds a two-bit level. The output's is a
    power of two, so that it becomes a float exactly.
    """
    groups = np.arange(len(seen))
    for value, node in enumerate(nodes, 1):
        if _keeps_unit(node):
            groups[np.isin(groups, groups[list(node.inputs)])] = value
    units = []
    for group in groups:
        members = np.flatnonzero(groups == group)
        if list(members) == [len(nodes)]:
            reach, bits = _output_reach(seen[-1]), OUTPUT_BITS
        else:
            peak = max(_FINEST_PEAK, *(seen[value].peak for value in members))
            reach, bits = _HEADROOM * peak, STORED_BITS
        base = 1.0 if group == groups[-1] else EDGE
        units.append(base * 2.0 ** (math.ceil(math.log2(reach / base)) + 1 - bits))
    return units


def _output_reach(seen: Seen) -> float:
    """Return the size up to which outputs must hold.

    A measurement may vary only in its last digits, as a latitude does. Room for many times its size
    would cost it those, so it gets room for many times its spread.
    """
    spread = min(seen.peak, float(seen.highs.max() - seen.lows.min()))
    return max(seen.peak + (_OUTPUT_HEADROOM - 1) * spread, _FINEST_OUTPUT)


def _rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """Round to whole numbers, of which the largest has at most so many significant bits."""
    most = 2.0 ** (SUM_BITS - 3)
    values = values.clip(-most, most)
    is_short = np.abs(values).max() < (1 << bits - 1) - 0.5
    return (values.round() if is_short else as_fixed_point(values, bits)).astype(np.int32)


def _factors(real: np.ndarray, bits: int) -> tuple[np.ndarray, int]:
    """Return whole factors of so many bits, and the shift by which they become the `real` ones."""
    shift = min(max(bits - 1 - int(np.frexp(np.abs(real).max())[1]), 0), MOST_SHIFT)
    return _rounded(np.ldexp(real, shift), bits), shift


def _without_dead(scale: np.ndarray, seen: Seen) -> np.ndarray:
    """Limit a norm's scales to the largest that it has for a channel that varies.

    A channel that never varies has a huge scale, which would leave the others no bits.
    """
    sizes = np.abs(scale) * (seen.lows < seen.highs)
    return scale.clip(-sizes.max(), sizes.max()) if sizes.any() else scale


class _Rewriter:
    """Takes a graph's nodes in their order, and collects the integer `nodes` that replace them."""

    def __init__(self, graph: Graph, seen: list[Seen], in_bytes: bool) -> None:
        self.nodes: list[Node] = []
        self._old, self._seen, self._units = graph.nodes, seen, _units(graph.nodes, seen)
        self._bits = (8, 8) if in_bytes else (_FACTOR_BITS, _TERM_BITS)
        self._readers = [[n for n in graph.nodes if v in n.inputs] for v in range(len(seen))]

    def run(self, unit: float) -> _Whole:
        """Rewrite every node, for an input in this unit, and return the output."""
        values = [_Whole(0, unit, Bounds.of_bits(STORED_BITS))]
        for value, node in enumerate(self._old, 1):
            self._value, self._node = value, node
            result = self._rewritten(*(values[own] for own in node.inputs))
            values.append(self._clamped(result, STORED_BITS) if self._is_stored() else result)
        if math.log2(values[-1].unit) % 1:
            values[-1] = self._line(values[-1], np.ones(1), None, self._units[-1])
        return self._clamped(values[-1], OUTPUT_BITS)

    def _is_stored(self) -> bool:
        """Say whether the current result has to wait in memory for a later layer."""
        return any(
            node.op not in ELEMENTWISE or self._value < max(node.inputs)
            for node in self._readers[self._value]
        )

    def _added(
        self, op: str, inputs: list[_Whole], unit: float, settings: Any, **own: Any
    ) -> _Whole:
        node = Node(op, tuple(x.value for x in inputs), settings, own, self._node.name)
        self.nodes.append(node)
        return _Whole(len(self.nodes), unit, result_bounds(node, *(x.bounds for x in inputs))[0])

    def _clamped(self, x: _Whole, bits: int) -> _Whole:
        if x.bounds.bits <= bits:
            return x
        low, high = map(int, Bounds.of_bits(bits))
        return self._added("clamp", [x], x.unit, {"min": low, "max": high})

    def _shifted(self, x: _Whole, factor: int, bits: int) -> _Whole:
        """Drop as many low bits of `x` as make its product with `factor` fit so many `bits`."""
        if (shift := (x.bounds.size * factor).bit_length() + 1 - bits) <= 0:
            return x
        return self._added("affine", [x], x.unit * 2**shift, {"shift": shift})

    def _rewritten(self, x: _Whole, *others: _Whole) -> _Whole:
        node, settings, tensors = self._node, self._node.settings, self._node.tensors
        match node.op:
            case "conv":
                x = self._shifted(x, int(gains_of(tensors["weight"]).max()), SUM_BITS)
            case "affine":
                return self._affine(x)
            case "prelu":
                slope, shift = _factors(tensors["slope"].astype(float), self._bits[0])
                x = self._clamped(x, SUM_BITS - int(np.abs(slope).max()).bit_length())
                return self._added("prelu", [x], x.unit, {"shift": shift}, slope=slope)
            case "clamp":
                settings = {k: v if v is None else round(v / x.unit) for k, v in settings.items()}
            case "levels":
                return self._added("levels", [x], 1, {"edge": math.ceil(EDGE / x.unit)})
            case "sign":
                is_sign = self.nodes and self.nodes[x.value - 1].op == "threshold"
                return x if x.value and is_sign else self._added("sign", [x], 1, {})
        require(all(y.unit == x.unit for y in others), f"{node.name} joins values of two units")
        return self._added(node.op, [x, *others], x.unit, settings, **tensors)

    def _affine(self, x: _Whole) -> _Whole:
        tensors, (source,) = self._node.tensors, self._node.inputs
        scale, bias = (part.astype(float) for part in line_of(self._node))
        if "scale" not in tensors:
            whole = _rounded(bias / x.unit, self._bits[1])
            return self._added("affine", [x], x.unit, {"shift": 0}, bias=whole)
        if [node.op for node in self._readers[self._value]] != ["sign"]:
            own = bias if "bias" in tensors else None
            return self._line(x, scale, own, self._units[self._value])
        farthest = _HEADROOM * max(self._seen[source].peak, _FINEST_PEAK)
        level = -bias / np.maximum(np.abs(scale), np.finfo("f").tiny)
        level = _rounded(np.ceil(level.clip(-farthest, farthest) / x.unit), _TERM_BITS)
        return self._added("threshold", [x], 1, {}, direction=scale >= 0, level=level)

    def _line(self, x: _Whole, scale: np.ndarray, bias: np.ndarray | None, unit: float) -> _Whole:
        """Add the nodes for x·scale + bias, with a result in this unit."""
        is_last = self._value == len(self._old)
        factor_bits, term_bits = (_FACTOR_BITS, OUTPUT_BITS) if is_last else self._bits
        x = self._shifted(x, 1 << factor_bits - 1, SUM_BITS - 1)  # A bit is left for the bias.
        seen = self._seen[self._node.inputs[0]]
        kept = scale if bias is None else _without_dead(scale, seen)
        whole, shift = _factors(kept * x.unit / unit, factor_bits)
        x = self._clamped(x, SUM_BITS - 1 - int(np.abs(whole).max()).bit_length())
        tensors = {"scale": whole}
        if bias is not None:
            # The bias makes up for the scale's error at the mean, and for what the shift drops.
            error = scale - np.ldexp(whole, -shift) * unit / x.unit
            bias = bias + error * seen.means
            tensors["bias"] = _rounded(bias / unit + (shift > 0) / 2, term_bits)
        return self._added("affine", [x], unit, {"shift": shift}, **tensors)
