"""Build the engine's graph from torch's tensors, whose views and layouts it does not share.

A model is traced on two examples. Each traced tensor carries, for every element, where that element
lies in a value of the graph. A view only rearranges those positions, so it costs nothing until an
operation needs another layout, and two examples are enough to see an operation that mixes them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.engine.format.graph import Node, Shape, as_three
from boldsam.engine.format.shapes import require, result_shape

EXAMPLES = 2
MIXES_EXAMPLES = "it mixes the examples of a batch, or treats them differently"


class Builder:
    def __init__(self, input_shape: tuple[int, ...]) -> None:
        self.nodes: list[Node] = []
        self.shapes = [as_three(input_shape)]
        self.name = ""

    def add(self, op: str, *inputs: int, **parts: Any) -> int:
        """Append a node that applies `op` to the values `inputs`, and return its value's number.

        Tensors among `parts` become the node's tensors, and the rest its settings.
        """
        tensors = {key: _stored(part) for key, part in parts.items() if isinstance(part, Tensor)}
        settings = {key: part for key, part in parts.items() if key not in tensors}
        node = Node(op, inputs, settings, tensors, self.name)
        self.shapes.append(result_shape(node, self.shapes))
        self.nodes.append(node)
        return len(self.nodes)

    def size(self, value: int) -> int:
        return math.prod(self.shapes[value])

    def is_all_of(self, value: int, positions: Tensor) -> bool:
        """Say whether `positions` lists every element of the graph's value, in order."""
        return torch.equal(positions.flatten(), torch.arange(self.size(value)))

    def traced(self, value: int, *shape: int) -> "Traced":
        """Return a traced tensor that shows a value of the graph in its own order, batch first."""
        index = torch.arange(EXAMPLES * self.size(value))
        return Traced(self, value, index.reshape(EXAMPLES, *(shape or self.shapes[value])))

    def taken(self, value: int, positions: Tensor, shape: Shape | None = None) -> int:
        """Return a value that holds the elements of `value` at `positions`, with a node if needed.

        With no `shape`, any shape will do whose channels are the last dimension of `positions`.
        """
        found = self.shapes[value]
        fits = found == shape if shape else found[2] == positions.shape[-1]
        if fits and self.is_all_of(value, positions):
            return value
        shape = shape or as_three(tuple(positions.shape))
        if strided := _as_strides(positions.flatten().numpy()):
            return self.add("take", value, shape=list(shape), **strided)
        return self.add("gather", value, positions=positions.reshape(shape).int())


def _stored(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).contiguous().numpy()


def _as_strides(positions: np.ndarray) -> dict[str, Any] | None:
    sizes, strides, offset = [], [], int(positions[0])
    while len(positions) > 1:
        steps = np.diff(positions)
        size = int(np.gcd.reduce(np.append(np.flatnonzero(steps != steps[0]) + 1, len(positions))))
        if size == 1:
            return None
        sizes.append(size)
        strides.append(int(steps[0]))
        positions = positions[::size]
    strided = {"offset": offset, "sizes": sizes[::-1], "strides": strides[::-1]}
    return strided if len(sizes) < 16 else None


@dataclass(frozen=True, eq=False)
class Traced:
    """A stand-in for a tensor that depends on the model's input, while the graph is built.

    For each element, `index` says where it lies in the graph's `value`, example after example.
    """

    builder: Builder
    value: int
    index: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.index.shape)

    def moved(self, method: str, *arguments: Any) -> "Traced":
        return replace(self, index=getattr(self.index, method)(*arguments))

    def then(self, op: str, *others: int, **parts: Any) -> "Traced":
        """Add a node that applies `op` to this tensor, and return its result, laid out alike."""
        return replace(self, value=self.builder.add(op, self.value, *others, **parts))

    def is_whole(self) -> bool:
        """Say whether this tensor shows each element of its graph value exactly once."""
        size = EXAMPLES * self.builder.size(self.value)
        return self.index.numel() == size and bool(self.index.flatten().bincount().max() == 1)

    def whole(self) -> "Traced":
        if self.is_whole():
            return self
        if self.varies_by_row():
            return self.in_rows()
        return self.moved("unsqueeze", -1).in_rows().moved("squeeze", -1)

    def varies_by_row(self) -> bool:
        owners = self.index // self.builder.size(self.value)
        return bool((owners == owners[..., :1]).all())

    def in_rows(self) -> "Traced":
        """Return this tensor, backed by a graph value whose channels are its last dimension."""
        groups = Groups(self, 1)
        return groups.result(self.builder.taken(self.value, groups.positions(self)), self.shape[-1])

    def laid_out(self, tensor: Tensor) -> Tensor:
        """Rearrange a tensor of this one's shape into the layout of its graph value.

        The result is [examples, *the value's shape]. This tensor must be whole.
        """
        placed = torch.empty(self.index.numel(), dtype=tensor.dtype)
        placed[self.index.flatten()] = tensor.expand(self.shape).flatten()
        return placed.reshape(EXAMPLES, *self.builder.shapes[self.value])

    def per_example(self, index: Tensor) -> Tensor:
        """Return one example's positions in the value, from an `index` with the examples first.

        It raises unless both traced examples have the same positions.
        """
        size = self.builder.size(self.value)
        alike = len(index) == EXAMPLES and torch.equal(index[0] + size, index[1])
        require(alike, MIXES_EXAMPLES)
        return index[0]


class Groups:
    """A view of a traced tensor as a stack of its last `core` dimensions, such as its rows.

    Each group lies within one example.

    The groups are sorted as they lie in the value, so that most operations need no copy.
    """

    def __init__(self, x: Traced, core: int) -> None:
        self._builder, self._core, self._front = x.builder, core, x.shape[: len(x.shape) - core]
        firsts = x.index.reshape(math.prod(self._front), -1)[:, 0]
        require(len(firsts) % EXAMPLES == 0, MIXES_EXAMPLES)
        self._order = firsts.argsort(stable=True)

    def positions(self, x: Traced) -> Tensor:
        """Return where one example's groups lie in the value of `x`, as [groups, *core].

        `x` must have the same leading dimensions as the tensor that was grouped.
        """
        core = x.shape[len(x.shape) - self._core :]
        return x.per_example(x.index.reshape(-1, *core)[self._order].reshape(EXAMPLES, -1, *core))

    def result(self, value: int, *core: int) -> Traced:
        """Return the traced tensor for a graph value with one `core` result for each group."""
        index = self._builder.traced(value).index.reshape(-1, *core)[self._order.argsort()]
        return Traced(self._builder, value, index.reshape(*self._front, *core))


def image_value(x: Traced) -> int:
    """Return a graph value that holds traced NCHW images as [height, width, channels]."""
    require(len(x.shape) == 4, "it needs [batch, channels, height, width]")
    require(x.shape[0] == EXAMPLES, "the first dimension of its input is not the batch alone")
    positions = x.per_example(x.index.movedim(1, -1))
    return x.builder.taken(x.value, positions, as_three(tuple(positions.shape)))


def as_image(builder: Builder, value: int) -> Traced:
    return builder.traced(value).moved("movedim", -1, 1)


def constant(part: Any, what: str) -> Tensor:
    require(not isinstance(part, Traced), f"{what} depends on the input")
    return torch.as_tensor(part).double()
