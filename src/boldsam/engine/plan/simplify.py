"""Rewrites a graph so that it gives the same results with fewer nodes and stored values."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from boldsam._core.levels import EDGE
from boldsam.engine.format.graph import Node, Shape, is_binary, sign_values
from boldsam.engine.format.shapes import result_shape

# Takes a node, the nodes before it, and each value's number of readers. Returns the node that
# replaces it, or the number of an earlier value that equals its result.
_Rewrite = Callable[[Node, list[Node], Counter[int]], Node | int]


def simplified(nodes: list[Node], output: int, input_shape: Shape) -> list[Node]:
    """Return the nodes that compute the value `output`, after every rewrite in this module."""
    nodes = rewritten(_needed(nodes, output), "affine", merge_affine)
    nodes = rewritten(nodes, "affine", _drop_identity)
    nodes = rewritten(nodes, "add", _fold_levels)
    nodes = rewritten(nodes, "conv", partial(_fold_padding, input_shape))
    nodes = rewritten(nodes, "sign", _drop_second_sign)
    return rewritten(nodes, "sign", _fold_threshold)


def _needed(nodes: list[Node], output: int) -> list[Node]:
    """Return only the nodes that the value `output` depends on, with their inputs renumbered."""
    if output == 0:  # A graph has at least one node.
        return [Node("clamp", (0,), {"min": None, "max": None})]
    live = {0, output}
    for value in range(output, 0, -1):
        if value in live:
            live.update(nodes[value - 1].inputs)
    numbers = {old: new for new, old in enumerate(sorted(live))}
    return [_renumbered(nodes[value - 1], numbers) for value in sorted(live - {0})]


def _renumbered(node: Node, numbers: dict[int, int] | list[int]) -> Node:
    inputs = tuple(numbers[value] for value in node.inputs)
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def rewritten(nodes: list[Node], op: str, rewrite: _Rewrite) -> list[Node]:
    """Apply `rewrite` to each node whose operation is `op`, and return the nodes still needed."""
    readers = Counter(value for node in nodes for value in node.inputs)
    nodes, stand_ins = list(nodes), list(range(len(nodes) + 1))
    for index, node in enumerate(nodes):
        nodes[index] = _renumbered(node, stand_ins)
        result = rewrite(nodes[index], nodes[:index], readers) if node.op == op else nodes[index]
        if isinstance(result, Node):
            nodes[index] = result
        else:
            stand_ins[index + 1] = result
    return _needed(nodes, stand_ins[-1])


def line_of(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the bias of an `affine` node, with 1 and 0 for those that it lacks."""
    return node.tensors.get("scale", np.ones(1, "f")), node.tensors.get("bias", np.zeros(1, "f"))


def merge_affine(
    node: Node, nodes: list[Node], readers: Counter[int], exactly: bool = True
) -> Node:
    """Merge an `affine` node with the `affine` node before it, if nothing else reads that one.

    With `exactly`, it leaves them apart where merging could turn an exact 0 into another number,
    since that could change a sign.
    """
    source = node.inputs[0]
    if not source or readers[source] > 1 or (first := nodes[source - 1]).op != "affine":
        return node
    (scale, bias), (next_scale, next_bias) = line_of(first), line_of(node)
    # (x + b)·s is exactly 0 at x = −b, and x·s + b·s need not be, unless s is a power of two.
    if exactly and bias.any() and not np.isin(np.frexp(next_scale)[0], (-0.5, 0.5)).all():
        return node
    merged = np.broadcast_arrays(scale * next_scale, bias * next_scale.astype(float) + next_bias)
    tensors = {role: part.astype("f") for role, part in zip(("scale", "bias"), merged, strict=True)}
    held = {role: tensors[role] for role in tensors if role in first.tensors | node.tensors}
    return Node("affine", first.inputs, {}, held, first.name)


def _drop_identity(node: Node, nodes: list[Node], readers: Counter[int]) -> Node | int:
    """Remove an `affine` node's scale if it is all 1s, and its bias if it is all 0s.

    If neither is left, this returns the node's input in its place.
    """
    neutral = {"scale": 1, "bias": 0}
    tensors = {role: part for role, part in node.tensors.items() if (part != neutral[role]).any()}
    return replace(node, tensors=tensors) if tensors else node.inputs[0]


def _fold_levels(node: Node, nodes: list[Node], readers: Counter[int]) -> Node:
    """Replace sign(x + EDGE) + sign(x) + sign(x − EDGE) by one `levels` node."""
    makers = [Node("input"), *nodes]
    parts = (makers[v].inputs if makers[v].op == "add" else (v,) for v in node.inputs)
    terms = [makers[value] for part in parts for value in part]
    if [term.op for term in terms] != ["sign"] * 3:
        return node
    x, *shifted = sorted(term.inputs[0] for term in terms)
    for value, edge in zip(shifted, (EDGE, -EDGE), strict=True):
        scale, bias = line_of(shift := makers[value])
        if (shift.op, shift.inputs) != ("affine", (x,)) or ((scale != 1) | (bias != edge)).any():
            return node
    return Node("levels", (x,), name=node.name)


def _fold_padding(input_shape: Shape, node: Node, nodes: list[Node], readers: Counter[int]) -> Node:
    """Merge a node that pads with zeros into the padding of the convolution that reads it.

    Signs with zeros round them would have to be floats. With the convolution's own padding they
    stay bits.
    """
    if not node.inputs[0] or (pad := nodes[node.inputs[0] - 1]).op != "remap":
        return node
    shapes, padding = [input_shape], list(node.settings["padding"])
    for earlier in nodes[: pad.inputs[0]]:
        shapes.append(result_shape(earlier, shapes))
    for axis, key in enumerate(("rows", "columns")):
        positions, inner = pad.settings[key], list(range(shapes[-1][axis]))
        before = positions.index(0) if 0 in positions else 0
        after = len(positions) - before - len(inner)
        if positions != [-1] * before + inner + [-1] * after:
            return node
        padding[axis] += before
        padding[axis + 2] += after
    return replace(node, inputs=pad.inputs, settings=node.settings | {"padding": padding})


def _drop_second_sign(node: Node, nodes: list[Node], readers: Counter[int]) -> Node | int:
    return node.inputs[0] if node.inputs[0] in sign_values(nodes) else node


def _fold_threshold(node: Node, nodes: list[Node], readers: Counter[int]) -> Node:
    """Replace the norm, activation and sign after a binary convolution by one `threshold` node.

    It finds each channel's threshold by trying every count that the convolution can give, so it is
    right for any scale. If no single threshold gives the same signs, the sign node stays.
    """
    source, chain = node.inputs[0], []
    while source and nodes[source - 1].op in ("affine", "clamp", "prelu") and readers[source] == 1:
        chain.append(nodes[source - 1])
        source = chain[-1].inputs[0]
    product = source
    while product and nodes[product - 1].settings.get("kind") == "max":
        product = nodes[product - 1].inputs[0]
    if not (chain and product and is_binary(nodes[product - 1], sign_values(nodes))):
        return node
    weight = nodes[product - 1].tensors["weight"]
    fan_in = weight[0].size
    values = np.arange(-fan_in, fan_in + 1, dtype="f")[:, None].repeat(len(weight), axis=1)
    for step in reversed(chain):
        values = computed(step, values)
    positive = values >= 0
    rises, falls = ((positive[1:] >= positive[:-1]).all(0), (positive[1:] <= positive[:-1]).all(0))
    if not (rises | falls).all():
        return node
    level = (fan_in + 1 - positive.sum(axis=0)).astype(np.int32)
    tensors = {"direction": np.asarray(rises), "level": level}
    return Node("threshold", (source,), {}, tensors, chain[-1].name)


def computed(node: Node, x: np.ndarray) -> np.ndarray:
    """Apply an `affine`, `prelu` or `clamp` node to an array."""
    if node.op == "affine":
        scale, bias = line_of(node)
        return (x * scale.astype(float) + bias).astype("f")
    if node.op == "prelu":
        return np.where(x >= 0, x, x * node.tensors["slope"])
    return x.clip(node.settings["min"], node.settings["max"])
