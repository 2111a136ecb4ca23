"""Simulating a graph that is read back from memory that flips bits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import TYPE_NAMES
from boldsam.engine.format.storage import Stream, stored
from boldsam.engine.llvm.program import Program
from boldsam.engine.llvm.targets import target_named
from boldsam.tasks import softmax


def _is_boolean(role: str, tensor: np.ndarray) -> bool:
    return role == "weight" and tensor.dtype == bool


def stored_bits(graph: Graph) -> tuple[int, int]:
    """Count one draw's Boolean weights, and the bits that store its other values."""
    boolean = other = 0
    for node in graph.nodes:
        for role, tensor in node.tensors.items():
            if _is_boolean(role, tensor):
                boolean += tensor.size
            elif role != "positions":
                other += 8 * len(stored(tensor, node.protected.get(role))[1])
    return boolean, other


def faulty_outputs(graph: Graph) -> Callable[..., np.ndarray]:
    """Return a function that runs a batch through the graph with random faults.

    It takes the batch, and then the arguments of `faulty`. Several draws give the sum of their
    probabilities.
    """
    target = target_named(None)
    compiled = [Program(graph.draws()[0], target)]

    def outputs(x: np.ndarray, *faults: Any) -> np.ndarray:
        found = [Program(own, target, compiled)(x, 1) for own in faulty(graph, *faults).draws()]
        if graph.turns_away:
            return found[0][:, :-1]
        if len(found) == 1 or graph.gives_probabilities:
            return np.sum(found, axis=0)
        with np.errstate(all="ignore"):
            return np.sum(list(map(softmax, found)), axis=0)

    return outputs


def faulty(graph: Graph, rate: float, draws: np.random.Generator, strikes_reals: bool) -> Graph:
    """Return a copy of a graph in which each Boolean weight has flipped with the chance `rate`.

    With `strikes_reals` the stored bits of all other values do too. A `gather`'s positions are
    wiring, and are spared as the graph is.
    """

    def struck(node: Node, role: str, tensor: np.ndarray) -> np.ndarray:
        if not (_is_boolean(role, tensor) or (strikes_reals and role != "positions")):
            return tensor
        form, content = stored(tensor, node.protected.get(role))
        flips = np.packbits(draws.random(8 * len(content)) < rate)
        stream = Stream(np.frombuffer(content, np.uint8) ^ flips)
        return stream.take(role, TYPE_NAMES[tensor.dtype], list(tensor.shape), **form)

    first, *others = (
        [
            replace(node, tensors={role: struck(node, role, t) for role, t in node.tensors.items()})
            for node in draw.nodes
        ]
        for draw in graph.draws()
    )
    return replace(graph, nodes=first, further_draws=tuple(others))
