"""Runs a C export and compares its answers with the engine's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.toolchains import run_c
from boldsam.engine.format.graph import Graph
from boldsam.engine.model import PackedModel
from boldsam.errors import InputError
from boldsam.inputs.kinds import NO_PREPROCESSING

# Two regression outputs agree if they differ by at most this share of the outputs' deviation.
_NEAR = 1e-3
_UNKNOWN = -2


def have_same_bits(own: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Say for each row of float32 outputs whether it equals the expected one to the bit."""
    return (own.view(np.uint32) == expected.view(np.uint32)).all(axis=1)


def compared(
    source: Path, graph: Graph, inputs: np.ndarray, target: str, flags: Sequence[str] = ()
) -> dict[str, Any]:
    """Run an export on stored examples, and report how often it agrees with the engine.

    An integer model agrees only where all its outputs have the engine's bits, and the report then
    says `exact`. On an emulated board it also has the instructions, flash and RAM.
    """
    if not len(inputs):
        raise InputError("there is no example to check the C on: name some with --data")
    program, packed = program_for(graph), PackedModel(graph, None, None)
    own = graph.preprocessing or NO_PREPROCESSING
    inputs = np.ascontiguousarray(own.as_given(inputs), own.dtype)
    ran = run_c(source, inputs, len(program.stages), target, flags)
    run = packed.outputs if graph.preprocessing else packed
    expected = run(inputs).reshape(len(inputs), -1)
    gaps = np.abs(ran.outputs - expected).max(axis=1)
    agrees = ran.best == expected.argmax(axis=1)
    if graph.exponents:
        agrees &= have_same_bits(ran.outputs, expected)
    elif expected.shape[1] == 1:
        agrees = gaps <= _NEAR * expected.std() + 1e-6 * np.abs(expected[:, 0])
    if graph.turns_away:
        is_unknown: Any = packed.uncertainty(inputs).unknown
        agrees = ran.best == np.where(is_unknown, _UNKNOWN, expected.argmax(axis=1))
    elif graph.alarm:
        is_near = gaps <= _NEAR * np.maximum(expected[:, 0], graph.alarm.threshold)
        agrees = is_near & (ran.best == (expected[:, 0] > graph.alarm.threshold))
    found = {"file": str(source), "target": target, "examples": len(inputs)}
    found |= {"agreement": float(agrees.mean()), "exact": graph.exponents is not None}
    if ran.instructions is None:
        return found
    layers: Counter[str] = Counter()
    for stage, count in zip(program.stages, ran.instructions.mean(axis=0), strict=True):
        layers[stage.job.node.name] += round(count)
    totals = ran.instructions.sum(axis=1)
    return found | {
        "instructions": round(totals.mean()),
        "most_instructions": round(totals.max()),
        "flash_bytes": ran.code_bytes + ran.constant_bytes,
        "code_bytes": ran.code_bytes,
        "data_bytes": ran.constant_bytes,
        "ram_bytes": program.arena_bytes + ran.stack_bytes,
        "arena_bytes": program.arena_bytes,
        "layers": [{"name": name, "instructions": count} for name, count in layers.items()],
    }
