"""Summaries of a packed model: its sizes, and the work that one example takes in each layer."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from safetensors import safe_open

from boldsam.engine.c.costs import TARGETS
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.stream import stream_of
from boldsam.engine.format.file import encode, is_shared, read
from boldsam.engine.format.graph import Graph, Node, Shape, is_binary, packed_values
from boldsam.engine.format.shapes import value_shapes
from boldsam.engine.format.storage import stored
from boldsam.errors import InputError

COLUMNS = ("bits", "real_parameters", "bytes", "binary_operations", "real_operations")

_ON_A_DEVICE = (
    "flash_bytes",
    "ram_bytes",
    "instructions",
    "instructions_on",
    "instructions_by_layer",
)
_MOVES = ("take", "gather", "remap", "concat", "constant")


def describe(path: Path) -> dict[str, Any]:
    """Read a packed file, and return `describe_graph` of it with its path, format and size."""
    graph = read(path)
    with safe_open(path, "np") as file:
        version = int(file.metadata()["version"])
    file_facts = {"file": str(path), "format": version}
    size, parts = path.stat().st_size, bytes_by_part(graph)
    sizes = {"bytes": size, "bytes_of": {"header": size - sum(parts.values())} | parts}
    return file_facts | describe_graph(graph) | sizes


def bytes_by_part(graph: Graph) -> dict[str, int]:
    """Count the bytes that each kind of tensor takes in a graph's file, over all its draws."""
    counts = dict.fromkeys(("boolean_weights", "real_weights", "per_channel_values", "other"), 0)
    for draw in graph.draws():
        for index, node in enumerate(draw.nodes):
            for role, tensor in node.tensors.items():
                kind = "other" if role in ("positions", "value") else "per_channel_values"
                if role == "weight":
                    kind = "boolean_weights" if tensor.dtype == bool else "real_weights"
                if draw.nodes is graph.nodes or not is_shared(node, role, index, graph.nodes):
                    counts[kind] += len(stored(tensor, node.protected.get(role))[1])
    return counts


def describe_graph(graph: Graph) -> dict[str, Any]:
    """Return a model's interface, and its weights, bytes and operations by layer and in total."""
    shapes, signs = value_shapes(graph), packed_values(graph.nodes)
    layers: dict[str, dict[str, Any]] = {}
    for node, shape in zip(graph.nodes, shapes[1:], strict=True):
        layer = layers.setdefault(node.name, {"name": node.name} | dict.fromkeys(COLUMNS, 0))
        for role, tensor in node.tensors.items():
            layer["bytes"] += len(stored(tensor, node.protected.get(role))[1])
            if role == "weight" and tensor.dtype == bool:
                layer["bits"] += tensor.size
            elif role not in ("direction", "positions"):
                layer["real_parameters"] += tensor.size
        kind = "binary_operations" if is_binary(node, signs) else "real_operations"
        layer[kind] += _operations(node, shape, shapes)
        layer["output_shape"] = list(shape)
    totals = {key: sum(layer[key] for layer in layers.values()) for key in COLUMNS}
    binary, real = multiply_adds(graph)
    device = on_a_device(graph)
    by_layer = device.pop("instructions_by_layer")
    for name, layer in layers.items():
        layer["instructions"] = by_layer and by_layer[name]
    shown = (*COLUMNS, "instructions")
    return {
        "draws": len(graph.draws()),
        "arithmetic": "integer" if graph.exponents else "float",
        **graph.interface(),
        **totals,
        "boolean_share_of_multiply_adds": binary / (binary + real or 1),
        **device,
        "layers": [layer for layer in layers.values() if any(layer[key] for key in shown)],
    }


def multiply_adds(graph: Graph) -> tuple[int, int]:
    """Count the binary and the real multiply-adds of one example."""
    shapes, signs, counts = value_shapes(graph), packed_values(graph.nodes), [0, 0]
    for node, shape in zip(graph.nodes, shapes[1:], strict=True):
        if node.op in ("conv", "matmul"):
            counts[not is_binary(node, signs)] += _operations(node, shape, shapes)
    return counts[0], counts[1]


def on_a_device(graph: Graph, chosen: str = "cortex-m4") -> dict[str, Any]:
    """Return the bytes of constants (flash) and of working memory (RAM) of a model's C export.

    It also estimates the instructions for an input: on the `chosen` target in all and by layer, and
    on each target. For a model that listens for words, the estimate is for a second of sound.
    All are None if the model cannot be exported to C.
    """
    try:
        program = program_for(graph)
    except InputError:
        return dict.fromkeys(_ON_A_DEVICE)
    # A model that listens is of use only in its stream.
    stream = stream_of(graph, program) if graph.events else None
    ram = stream.bytes if stream else program.arena_bytes
    own: Any = graph.preprocessing
    runs = own.rate / stream.run_length if stream else 1
    each = {target: program.instructions(target, stream is not None) for target in TARGETS}
    counts = {t: Counter({name: round(runs * n) for name, n in each[t].items()}) for t in TARGETS}
    by_layer, totals = counts[chosen], {target: counts[target].total() for target in TARGETS}
    found = program.constant_bytes, ram, by_layer.total(), totals, by_layer
    return dict(zip(_ON_A_DEVICE, found, strict=True))


def room_for(graph: Graph) -> int:
    """Return the bytes that a model takes as a file or in flash, whichever are more."""
    return max(len(encode(graph)), on_a_device(graph)["flash_bytes"] or 0)


def _operations(node: Node, shape: Shape, shapes: list[Shape]) -> int:
    """Count a node's operations for one example, given its result's shape and all values' shapes.

    A multiply-add counts as one operation, and so does any other step on one number. Moving numbers
    counts as none.
    """
    if node.op == "conv":
        return math.prod(shape) * node.tensors["weight"][0].size
    if node.op == "matmul":
        return math.prod(shape) * shapes[node.inputs[0]][2]
    if node.op == "pool":
        sides = (sum(b - a for a, b in node.settings[key]) for key in ("rows", "columns"))
        return math.prod(sides) * shape[2]
    return 0 if node.op in _MOVES else math.prod(shape)
