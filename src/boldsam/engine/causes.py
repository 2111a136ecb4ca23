"""Telling which of an anomaly model's inputs gave most of its score."""

import numpy as np

from boldsam.engine.format.graph import Graph, as_floats
from boldsam.engine.format.shapes import value_shapes
from boldsam.engine.llvm.program import Program
from boldsam.engine.llvm.targets import Target
from boldsam.errors import InputError
from boldsam.tasks import Row

_MOST, _LEAST_SHARE = 3, 0.1  # The largest cause is always named.


class Causes:
    """Splits the score, a sum of squares with one term for each input, by the inputs' names.

    The graph squares the whitened inputs, and multiplies them by the centres. Both are read there.
    """

    def __init__(self, graph: Graph, target: Target) -> None:
        assert graph.preprocessing is not None
        nodes, names = graph.nodes, graph.preprocessing.feature_names(graph.input_shape)
        squared = [n.inputs[0] for n in nodes if n.op == "mul" and n.inputs[0] == n.inputs[1]]
        found = [at for at, n in enumerate(nodes) if n.op == "conv" and [*n.inputs] == squared]
        if (
            len(found) != 1
            or not squared[0]
            or value_shapes(graph)[squared[0]] != (1, 1, len(names))
        ):
            raise InputError("this anomaly model measures no distance: export its run again")
        centres = as_floats(nodes[found[0]].tensors["weight"]).reshape(-1, len(names))
        for node in nodes:  # Centres of one size throughout are stored as signs and a scale.
            if node.inputs == (found[0] + 1,) and "scale" in node.tensors:
                centres = centres * node.tensors["scale"][:, None]
        whitening = Graph(graph.input_shape, nodes[: squared[0]], (len(names),))
        self._centres, self._whiten = centres, Program(whitening, target)
        self._names, numbers = np.unique(names, return_inverse=True)
        self._sums = np.eye(len(self._names))[numbers]

    def __call__(self, x: np.ndarray, threads: int) -> list[list[Row]]:
        z, centres = self._whiten(x, threads).astype(float) / 2, self._centres
        nearest = (z @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        terms = np.square(z - centres[nearest]) @ self._sums
        return list(map(self._largest, terms / terms.sum(axis=1, keepdims=True).clip(1e-30)))

    def _largest(self, shares: np.ndarray) -> list[Row]:
        first, *others = (-shares).argsort(kind="stable")[:_MOST]
        kept = [first, *(at for at in others if shares[at] >= _LEAST_SHARE)]
        return [{"name": str(self._names[at]), "share": float(shares[at])} for at in kept]
