"""Rounds a graph's real values to fewer bits, so that its file is smaller."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.storage import MOST_PROTECTED_BITS, as_fixed_point, as_float16
from boldsam.engine.plan.simplify import line_of, merge_affine, rewritten
from boldsam.errors import InputError

REALS = ("float32", "float16", "int8", "protected")
# The bits of a protected value: a weight of an inner 1×1 layer, any other real weight, and a
# per-channel value such as a scale or a bias.
INNER_BITS, WEIGHT_BITS, CHANNEL_BITS = 5, 8, 12

# A threshold beyond this many steps of its scale is as good as never reached.
_FARTHEST_THRESHOLD = 2.0**15
# CHANNEL_BITS are enough while the largest value is under this many times a typical one.
_WIDEST_SPREAD = 64


def narrowed(graph: Graph, reals: str) -> Graph:
    """Return the graph with its real values rounded to the form that `reals` names."""
    if reals == "float32":
        return graph
    first, *others = (_narrowed(draw.nodes, reals) for draw in graph.draws())
    return replace(graph, nodes=first, further_draws=tuple(others))


def as_whole(weight: np.ndarray, bits: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Round each filter's weights to signed whole numbers of `bits` bits.

    Returns those numbers, and the scale by which to multiply each filter to get its weights back.
    """
    peaks = np.abs(weight).reshape(len(weight), -1).max(axis=1)
    most = (1 << bits - 1) - 1
    if peaks.max() <= most and not (weight % 1).any():
        return weight, np.ones_like(peaks)
    steps = np.maximum(peaks / most, np.finfo("f").tiny)
    return (weight.T / steps).T.round(), steps


def sign_divisors(scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return a positive divisor for each channel that turns its scale into ±1.

    Dividing the scale and the bias by it does not change sign(x·scale + bias). Where the bias
    dwarfs the scale, the divisor is larger, so that the bias still fits in float16.
    """
    divisors = np.maximum(np.abs(scale), np.abs(bias) / _FARTHEST_THRESHOLD)
    return np.where(divisors > 0, divisors, 1)


def merged(nodes: list[Node], reals: str) -> list[Node]:
    """Round the weights as `reals` asks, and merge the per-channel steps without rounding them."""
    nodes, protects = [replace(node, protected={}) for node in nodes], reals == "protected"
    nodes = nodes if reals == "float16" else _with_whole_weights(nodes, protects)
    nodes = rewritten(nodes, "affine", partial(merge_affine, exactly=False))
    nodes, readers = list(nodes), Counter(value for node in nodes for value in node.inputs)
    for node in nodes:
        own = [v - 1 for v in node.inputs if v and readers[v] == 1 and nodes[v - 1].op == "affine"]
        if node.op == "sign" and own and not protects:
            nodes[own[0]] = _as_threshold(nodes[own[0]])
        elif node.op == "add" and len(own) == 2:
            nodes[own[0]], nodes[own[1]] = _with_one_bias(nodes[own[0]], nodes[own[1]])
    return nodes


def _narrowed(nodes: list[Node], reals: str) -> list[Node]:
    nodes = merged(nodes, reals)
    if reals == "protected":
        return list(map(_protected, nodes))
    return [
        replace(node, tensors={role: _rounded(role, t) for role, t in node.tensors.items()})
        for node in nodes
    ]


def _with_whole_weights(nodes: list[Node], protects: bool) -> list[Node]:
    """Round each real convolution's weights to whole numbers, and add a node that scales back."""
    found: list[Node] = []
    values, inner = [0], [node for node in nodes if node.op == "conv"][1:-1]
    for node in nodes:
        found.append(replace(node, inputs=tuple(values[value] for value in node.inputs)))
        if node.op == "conv" and node.tensors["weight"].dtype != bool:
            weight = node.tensors["weight"]
            is_coarse = protects and node in inner and weight.shape[1:3] == (1, 1)
            whole, steps = as_whole(weight, INNER_BITS if is_coarse else WEIGHT_BITS)
            found[-1] = replace(found[-1], tensors={"weight": whole})
            if (steps != 1).any():
                found.append(Node("affine", (len(found),), {}, {"scale": steps}, node.name))
        values.append(len(found))
    return found


def _as_threshold(node: Node) -> Node:
    """Rescale an `affine` node that only a sign reads, so that its scales are ±1 and compress."""
    divisors = sign_divisors(*line_of(node))
    tensors = {role: part / divisors for role, part in node.tensors.items()}
    return replace(node, tensors=tensors) if "scale" in tensors else node


def _with_one_bias(first: Node, second: Node) -> tuple[Node, Node]:
    """Given two `affine` nodes whose results are added, move the second's bias into the first."""
    if "bias" not in first.tensors or len(second.tensors) < 2:
        return first, second
    both = first.tensors | {"bias": first.tensors["bias"] + second.tensors["bias"]}
    return replace(first, tensors=both), replace(second, tensors={"scale": second.tensors["scale"]})


def _protected(node: Node) -> Node:
    """Round a node's real values to fixed point, and mark its tensors to get check bits.

    One-bit weights and a gather's positions get none.
    """
    tensors, widths = dict(node.tensors), {}
    for role, tensor in node.tensors.items():
        if role == "positions" or (role == "weight" and tensor.dtype == bool):
            continue
        if tensor.dtype == bool:
            widths[role] = 1
        elif role == "weight" or tensor.dtype.kind == "i":
            widths[role] = int(np.abs(tensor).max()).bit_length() + 1
        elif _are_counts(tensor) and np.abs(tensor).max() >= 1 << CHANNEL_BITS - 1:
            widths[role] = MOST_PROTECTED_BITS
        else:
            widths[role] = channel_bits(tensor, node.name)
            tensors[role] = as_fixed_point(tensor, widths[role])
    return replace(node, tensors=tensors, protected=widths)


def channel_bits(values: np.ndarray, name: str = "") -> int:
    """Return how many bits each value of a per-channel tensor gets in a protected file.

    That is more than usual if a few values dwarf the others. If no width is enough, it raises
    `InputError`, which names the layer `name`.
    """
    sizes = np.abs(values[values != 0])
    spread = sizes.max() / np.quantile(sizes, 0.75, method="lower") if len(sizes) else 1
    if not spread < _WIDEST_SPREAD * 2 ** (MOST_PROTECTED_BITS - CHANNEL_BITS):
        raise InputError(
            f"the values of {name or 'a layer'} span too wide a range to be protected: export "
            "with other reals"
        )
    return CHANNEL_BITS if spread < _WIDEST_SPREAD and values.size > 1 else MOST_PROTECTED_BITS


def _are_counts(tensor: np.ndarray) -> bool:
    return bool(np.abs(tensor).max() < 1 << MOST_PROTECTED_BITS - 1 and not (tensor % 1).any())


def _rounded(role: str, tensor: np.ndarray) -> np.ndarray:
    """Round a float tensor to float16 precision, or return it unchanged if that would harm it.

    Three kinds stay unchanged. One has a range that float16 cannot span, such as a mask of −10³⁸
    beside a bias. One is a single value, which may be the large offset of a measurement. And whole
    numbers may be meant to cancel, as the squares in a distance are.
    """
    if tensor.dtype.kind != "f" or tensor.size == 1 or _are_counts(tensor):
        return tensor
    rounded = as_float16(tensor)
    negligible = 2.0**-24 * min(1, np.abs(tensor).max())
    is_near = role == "weight" or np.allclose(rounded, tensor, 2.0**-10, negligible)
    return rounded if is_near else tensor
