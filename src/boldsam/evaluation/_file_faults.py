"""Measure a packed model's test accuracy when faults strike its bits, or its real values too."""

from typing import Any

import numpy as np

from boldsam.data import Examples
from boldsam.engine.faults import faulty_outputs, stored_bits
from boldsam.engine.format.graph import Graph
from boldsam.evaluation._bit_flips import LEAST_DRAWS, RATES
from boldsam.splits.dealing import stratified_rows

_LARGEST_BATCH = 500


def measure_file_faults(graph: Graph, test: Examples, examples: int | None) -> dict[str, Any]:
    """Return a packed model's accuracy at each fault rate, without and with faults in its reals.

    An answer that is not finite counts as wrong.
    """
    rows = stratified_rows(test.labels)[:examples]
    draws = min(len(rows), max(LEAST_DRAWS, -(-len(rows) // _LARGEST_BATCH)))
    outputs_under = faulty_outputs(graph)
    cases = [(rate, reals) for reals in (False, True) for rate in (0.0, *RATES)]
    hits = dict.fromkeys(cases, 0)
    for draw, part in enumerate(map(test.take, np.array_split(rows, draws))):
        x = graph.preprocessed(part.inputs)
        for rate, reals in cases:
            outputs = outputs_under(x, rate, np.random.default_rng(draw), reals)
            is_right = (outputs.argmax(axis=1) == part.labels) & np.isfinite(outputs).all(axis=1)
            hits[rate, reals] += int(is_right.sum())

    def curve(reals: bool) -> list[dict[str, float]]:
        return [{"rate": r, "accuracy": hits[r, reals] / len(rows)} for r in (0.0, *RATES)]

    sizes = dict(zip(("bits", "real_bits"), stored_bits(graph), strict=True))
    found = {"examples": len(rows), "draws": draws, "random": curve(False)}
    return sizes | found | {"random_with_reals": curve(True)}
