"""The graph of operations that a packed model is in memory.

docs/reference/packed-format.md defines each operation.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from boldsam.inputs.preprocessing import Preprocessing
from boldsam.tasks.alarm import Alarm

# The shape of a value for one example: (height, width, channels).
Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Node:
    """One operation of a graph, with the numbers of the values that it reads.

    A tensor of ±1 is held as booleans, with true for +1.
    """

    op: str
    inputs: tuple[int, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    name: str = ""
    # For each tensor that is stored with check bits: how many bits each of its values has.
    protected: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Graph:
    """A whole model: its operations in order, its preprocessing and its class names.

    Nodes name their inputs by number. Value 0 is the model's input, value i + 1 is the result of
    node i, and the last value is the model's output.
    """

    input_shape: tuple[int, ...]
    nodes: list[Node]
    output_shape: tuple[int, ...]
    classes: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    data: dict[str, Any] | None = None  # What it was trained on, and how that was read.
    further_draws: tuple[list[Node], ...] = ()  # The `nodes` of a posterior's other draws.
    events: dict[str, Any] | None = None  # If it listens for words: how answers become events.
    alarm: Alarm | None = None
    # If it computes in whole numbers: the powers of two for which a 1 stands, in input and output.
    exponents: tuple[int, int] | None = None

    def preprocessed(self, inputs: Any) -> np.ndarray:
        """Turn a batch of stored examples into the graph's input, as the exported C does."""
        assert self.preprocessing is not None
        if self.exponents is None:
            return self.preprocessing(inputs)
        return np.ldexp(self.preprocessing.whole(inputs).astype("f"), self.exponents[0])

    @property
    def turns_away(self) -> bool:
        """Whether it is a classifier whose last value has a score after the outputs."""
        return self.alarm is not None and self.alarm.turns_away

    @property
    def computed_shape(self) -> tuple[int, ...]:
        """The shape of the last value: that of the output, with any such score."""
        return (self.output_shape[0] + 1,) if self.turns_away else self.output_shape

    @property
    def gives_probabilities(self) -> bool:
        return self.nodes[-1].op == "softmax" and not self.nodes[-1].settings["log"]

    def interface(self) -> dict[str, Any]:
        """Return every field except the nodes and the draws, as plain data for JSON."""
        plain = asdict(replace(self, nodes=[], further_draws=()))
        optional = "events", "alarm", "exponents"
        left_out = "nodes", "further_draws", *(key for key in optional if plain[key] is None)
        return {key: value for key, value in plain.items() if key not in left_out}

    def draws(self) -> list["Graph"]:
        """Return a separate graph for each draw of a posterior. A plain model has one draw."""
        return [replace(self, nodes=n, further_draws=()) for n in (self.nodes, *self.further_draws)]


def as_three(shape: Sequence[int]) -> Shape:
    """Return a shape as three dimensions, by adding leading 1s or merging the leading ones."""
    *front, width, channels = (1, 1, *shape)
    return math.prod(front), width, channels


def as_floats(tensor: np.ndarray) -> np.ndarray:
    """Return a tensor as float32. Booleans become +1 and −1."""
    return np.where(tensor, *np.array([1, -1], "f")) if tensor.dtype == bool else tensor.astype("f")


def sign_values(nodes: list[Node]) -> set[int]:
    """Return the numbers of the values that can hold only +1 and −1, whatever the input."""
    return _values_from(nodes, "sign", "threshold")


def packed_values(nodes: list[Node]) -> set[int]:
    """Return the numbers of the values that hold only signs, or only levels of two bits."""
    return sign_values(nodes) | _values_from(nodes, "levels")


def _values_from(nodes: list[Node], *ops: str) -> set[int]:
    """Return the numbers of the values that hold only results of these operations."""
    found: set[int] = set()
    for value, node in enumerate(nodes, 1):
        moves_values = (
            node.op in ("take", "concat")
            or (node.op == "gather" and node.tensors["positions"].min() >= 0)
            or (node.op == "pool" and node.settings["kind"] == "max")
            or (node.op == "remap" and -1 not in node.settings["rows"] + node.settings["columns"])
        )
        if node.op in ops or (moves_values and found.issuperset(node.inputs)):
            found.add(value)
    return found


def is_binary(node: Node, signs: set[int]) -> bool:
    """Return whether a node is a convolution with weights of ±1, whose input is among `signs`.

    `signs` is the result of `sign_values` or of `packed_values`.
    """
    return node.op == "conv" and node.tensors["weight"].dtype == bool and node.inputs[0] in signs
