"""Bringing a packed file of format 1 to the layout of format 2."""

import math
from typing import Any

import numpy as np


def in_one_stream(content: dict[str, Any]) -> dict[str, Any]:
    """Lay the tensors end to end, and count each node's inputs back from the node.

    Format 1 stored each tensor under a name of its own, and counted inputs from the start.
    """
    graph, arrays, values = content["graph"], content["tensors"], [b""]
    for draw, nodes in enumerate([graph["nodes"], *graph.get("further_draws", [])]):
        for index, node in enumerate(nodes):
            node["inputs"] = [index + 1 - source for source in node["inputs"]]
            for role, described in node["tensors"].items():
                key = f"{draw}/" * bool(draw) + f"{index}.{role}"
                if key not in arrays:  # A further draw shares it with the first.
                    continue
                kind, shape, array = described["type"], tuple(described["shape"]), arrays[key]
                bits = "uint8", (-(-math.prod(shape) // 8),)
                if (array.dtype.name, array.shape) != (bits if kind == "bits" else (kind, shape)):
                    raise ValueError(f"the tensor {key!r:.40} is not what the graph says")
                described["form"] = kind
                values.append(array.tobytes())
    return {"graph": graph, "tensors": {"values": np.frombuffer(b"".join(values), np.uint8)}}
