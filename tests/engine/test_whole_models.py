"""Integer models of every family, through each of the engine's ways in."""

from dataclasses import replace

import numpy as np
import pytest
from engine_cases import every_kernel, fenced, program_of, run_graph
from integer_cases import FAMILIES, family
from integer_reference import outputs_of

from boldsam.engine import PackedModel
from boldsam.engine.events.answers import Answers
from boldsam.engine.faults import faulty
from boldsam.errors import InputError


@every_kernel
@pytest.mark.parametrize("model", ["separable", "resnet-budget"])
def test_every_kernel_gives_the_references_bits(kernel, model):
    _, graph, raw = family(model)
    expected = outputs_of(graph, graph.preprocessed(raw[:2]))
    assert (run_graph(graph, raw[:2], kernel) == expected).all()


@pytest.mark.parametrize("model", FAMILIES)
def test_raw_inputs_give_the_references_bits(model):
    _, graph, raw = family(model)
    packed, expected = PackedModel(graph, None, 2), outputs_of(graph, graph.preprocessed(raw))
    assert len(np.unique(expected)) > len(raw) and (packed.outputs(raw) == expected).all()
    assert packed.predict(list(raw)) == [graph.classes[at] for at in expected.argmax(axis=1)]


def test_other_shifts_and_edges_need_no_other_code():
    _, graph, _ = family("separable")

    def retrained(node):
        own = {"edge": 2 * node.settings["edge"]} if node.op == "levels" else {}
        shift = {"shift": node.settings["shift"] + 1} if node.op == "prelu" else {}
        return replace(node, settings=node.settings | own | shift)

    other = replace(graph, nodes=list(map(retrained, graph.nodes)))
    first, second = (program_of(own, None, True) for own in (graph, other))
    pixels = family("separable")[2]
    assert first.stages == second.stages and (first(pixels, 1) != second(pixels, 1)).any()


def test_floats_are_rounded_once_and_saturate():
    _, graph, _ = family("mlp")
    packed, rng = PackedModel(graph, None, 1), np.random.default_rng(0)
    halves = rng.integers(-40_000, 40_000, (6, *graph.input_shape)) + 0.5
    x = np.ldexp(halves + rng.choice([-1e-9, 0, 1e-9], halves.shape), graph.exponents[0])
    for own in (x, x.astype("f"), x.astype("e"), x * 1e30):
        assert (packed(own) == outputs_of(graph, own)).all()
    for bad in (np.nan, np.inf):
        x[4, 0, 1, 2] = bad
        with pytest.raises(InputError, match=r"example 4 .* not finite"):
            packed(x)


def test_a_stream_gives_the_references_bits():
    _, graph, raw = family("causal")
    push = Answers(graph).start()
    first = np.concatenate([push(piece) for piece in np.array_split(raw[0], 3)])
    frames = graph.preprocessed(raw[:1])
    assert len(first) and (first[-1] == outputs_of(graph, frames)[0]).all()


@pytest.mark.parametrize("model", ["separable", "resnet-budget"])
def test_flipped_constants_touch_no_other_memory(model):
    _, graph, raw = family(model)
    x, draws = graph.preprocessed(raw[:2]), np.random.default_rng(0)
    for rate in (0.02, 0.5):
        program = program_of(struck := faulty(graph, rate, draws, True), None)
        space, between = fenced(program)
        found = program(x, 1)
        assert np.isfinite(found).all() and (space.memory[between] == 0xFF).all()
        assert (found != outputs_of(graph, x)).any()
        assert (found == run_graph(struck, x, "portable")).all()
