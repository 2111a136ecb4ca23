"""A packed model in memory. docs/reference/packed-format.md defines each operation."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from boldsam.inputs.preprocessing import Preprocessing

# One example's value: (height, width, channels).
Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. A tensor of ±1 is held as booleans, true for +1."""

    op: str
    inputs: tuple[int, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    name: str = ""
    # For each tensor that is stored with check bits: the bits of a value.
    protected: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Graph:
    """Value 0 is the input, value i + 1 is what node i gives, and the last value is the output."""

    input_shape: tuple[int, ...]
    nodes: list[Node]
    output_shape: tuple[int, ...]
    classes: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    data: dict[str, Any] | None = None  # What it was trained on, and how that was read.
    further_draws: tuple[list[Node], ...] = ()  # Other `nodes`, whose probabilities are averaged.

    @property
    def gives_probabilities(self) -> bool:
        return self.nodes[-1].op == "softmax" and not self.nodes[-1].settings["log"]

    def interface(self) -> dict[str, Any]:
        """All but the nodes, as JSON holds it."""
        plain = asdict(replace(self, nodes=[], further_draws=()))
        return {key: value for key, value in plain.items() if key not in ("nodes", "further_draws")}

    def draws(self) -> list["Graph"]:
        return [replace(self, nodes=n, further_draws=()) for n in (self.nodes, *self.further_draws)]


def as_three(shape: tuple[int, ...]) -> Shape:
    *front, width, channels = (1, 1, *shape)
    return math.prod(front), width, channels


def as_floats(tensor: np.ndarray) -> np.ndarray:
    return np.where(tensor, *np.array([1, -1], "f")) if tensor.dtype == bool else tensor.astype("f")


def sign_values(nodes: list[Node]) -> set[int]:
    """The values that hold ±1 alone, whatever the input."""
    signs: set[int] = set()
    for value, node in enumerate(nodes, 1):
        moves_values = (
            node.op in ("take", "concat")
            or (node.op == "gather" and node.tensors["positions"].min() >= 0)
            or (node.op == "pool" and node.settings["kind"] == "max")
            or (node.op == "remap" and -1 not in node.settings["rows"] + node.settings["columns"])
        )
        if node.op in ("sign", "threshold") or (moves_values and signs.issuperset(node.inputs)):
            signs.add(value)
    return signs


def is_binary(node: Node, signs: set[int]) -> bool:
    """Whether this is a convolution with ±1 on both sides, whose results are whole counts."""
    return node.op == "conv" and node.tensors["weight"].dtype == bool and node.inputs[0] in signs
