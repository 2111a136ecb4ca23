"""Rounding a graph's real values, so that its file is smaller."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from boldsam.engine._graph import Graph, Node
from boldsam.engine._simplify import line_of, merge_affine, rewritten
from boldsam.engine._storage import as_float16

REALS = ("float32", "float16", "int8")

# A threshold beyond this many steps of its scale is as good as never reached.
_FARTHEST_THRESHOLD = 2.0**15


def narrowed(graph: Graph, reals: str) -> Graph:
    if reals == "float32":
        return graph
    first, *others = (_narrowed(draw.nodes, reals) for draw in graph.draws())
    return replace(graph, nodes=first, further_draws=tuple(others))


def as_int8(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers from −127 to 127, and the step of each filter."""
    peaks = np.abs(weight).reshape(len(weight), -1).max(axis=1)
    steps = np.maximum(peaks / 127, np.finfo("f").tiny)
    return (weight.T / steps).T.round(), steps


def sign_divisors(scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Positive numbers that leave sign(x·scale + bias) as it is, and make the scale ±1."""
    divisors = np.maximum(np.abs(scale), np.abs(bias) / _FARTHEST_THRESHOLD)
    return np.where(divisors > 0, divisors, 1)


def _narrowed(nodes: list[Node], reals: str) -> list[Node]:
    nodes = _with_int8_weights(nodes) if reals == "int8" else nodes
    nodes = rewritten(nodes, "affine", partial(merge_affine, exactly=False))
    nodes, readers = list(nodes), Counter(value for node in nodes for value in node.inputs)
    for node in nodes:
        own = [v - 1 for v in node.inputs if v and readers[v] == 1 and nodes[v - 1].op == "affine"]
        if node.op == "sign" and own:
            nodes[own[0]] = _as_threshold(nodes[own[0]])
        elif node.op == "add" and len(own) == 2:
            nodes[own[0]], nodes[own[1]] = _with_one_bias(nodes[own[0]], nodes[own[1]])
    return [
        replace(node, tensors={role: _rounded(role, t) for role, t in node.tensors.items()})
        for node in nodes
    ]


def _with_int8_weights(nodes: list[Node]) -> list[Node]:
    found: list[Node] = []
    values = [0]
    for node in nodes:
        found.append(replace(node, inputs=tuple(values[value] for value in node.inputs)))
        if node.op == "conv" and node.tensors["weight"].dtype != bool:
            whole, steps = as_int8(node.tensors["weight"])
            found[-1] = replace(found[-1], tensors={"weight": whole})
            if (steps != 1).any():
                found.append(Node("affine", (len(found),), {}, {"scale": steps}, node.name))
        values.append(len(found))
    return found


def _as_threshold(node: Node) -> Node:
    divisors = sign_divisors(*line_of(node))
    tensors = {role: part / divisors for role, part in node.tensors.items()}
    return replace(node, tensors=tensors) if "scale" in tensors else node


def _with_one_bias(first: Node, second: Node) -> tuple[Node, Node]:
    if "bias" not in first.tensors or len(second.tensors) < 2:
        return first, second
    both = first.tensors | {"bias": first.tensors["bias"] + second.tensors["bias"]}
    return replace(first, tensors=both), replace(second, tensors={"scale": second.tensors["scale"]})


def _rounded(role: str, tensor: np.ndarray) -> np.ndarray:
    """A tensor whose range float16 cannot span, such as a mask of −10³⁸ beside a bias, stays."""
    if tensor.dtype.kind != "f":
        return tensor
    rounded = as_float16(tensor)
    negligible = 2.0**-24 * min(1, np.abs(tensor).max())
    is_near = role == "weight" or np.allclose(rounded, tensor, 2.0**-10, negligible)
    return rounded if is_near else tensor
