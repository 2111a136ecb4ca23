"""The C that is pushed samples."""

import ctypes
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_support import SANITIZED, STRICT, needs, run_graph
from stream_cases import RATE, SERIES, SOUND, as_int16, babble, causal_graph

from boldsam.engine import PackedModel
from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.stream import NO_EVENT, Stream
from boldsam.engine.c.stream_check import pushed, stream_compared
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import margins_of
from boldsam.engine.format.graph import Graph, Node
from boldsam.inputs.sound.causal_mel import CausalMel

pytestmark = [pytest.mark.slow, needs("host")]
SAMPLES = as_int16(babble(40))


@pytest.fixture(scope="module")
def listening():
    """A model with no training, whose threshold lets through a few dozen events."""
    graph = causal_graph(SOUND, SOUND.shape)
    scores = margins_of(Answers(graph).start()(SAMPLES))
    scores = (scores[1:] + scores[:-1]) / 2
    threshold = round(float(np.quantile(scores, 0.9, axis=0).min()), 2) + 1 / 3000
    return replace(graph, events={"threshold": threshold, "smoothing": 2, "rest": 2})


class Library:
    """An export that is loaded into this process, with one stream."""

    def __init__(self, graph):
        write_c(graph, Path("own.c"))
        subprocess.run(
            ["cc", *STRICT, "-O2", "-shared", "-fPIC", "own.c", "-o", "own.so"], check=True
        )
        self._library = ctypes.CDLL(str(Path("own.so").absolute()))
        self.state = np.full(Stream(graph, program_for(graph)).bytes // 8, 2**64 - 1, np.uint64)

    def events(self, pieces, starts=True):
        state, found = ctypes.c_void_p(self.state.ctypes.data), []
        if starts:
            self._library.own_start(state)
        for piece in pieces:
            place = ctypes.c_void_p(piece.ctypes.data)
            found.append(self._library.own_push(state, place, ctypes.c_size_t(piece.size)))
        while found[-1] != NO_EVENT:
            found.append(self._library.own_push(state, None, ctypes.c_size_t(0)))
        return [event for event in found if event != NO_EVENT]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_front_end_has_the_same_bits_in_c(rate):
    own, draws = CausalMel.of(rate, rate), np.random.default_rng(0)
    clips = [draws.integers(-size, size, rate) for size in (1, 40, 32768)]
    clips += [np.where(np.arange(rate) // n % 2, 32767, -32768) for n in (1, 2, 9, rate // 2, rate)]
    clips += [SAMPLES[:rate], 32767 * (draws.random(rate) < 0.003)]
    copy = Node("clamp", (0,), {"min": None, "max": None})
    graph = Graph(own.shape, [copy], (own.shape[1] * own.bands,), None, own)
    x = np.array(clips, np.int16)
    np.testing.assert_array_equal(run_graph(graph, x), own(x).reshape(len(x), -1))


def test_any_cuts_give_the_engines_events_and_nothing_drifts(listening):
    listener, library = PackedModel(listening, None, 1).listen(), Library(listening)
    expected = [listening.classes.index(event["class"]) for event in listener.push(SAMPLES)]
    assert len(expected) > 20 and set(expected) == {0, 1}
    cuts = np.sort(np.random.default_rng(0).integers(len(SAMPLES), size=500))
    for pieces in ([SAMPLES], np.split(SAMPLES, cuts), np.split(SAMPLES, range(3000))):
        assert library.events(pieces) == expected
    # The whole state comes round again, so no length of sound can make it drift or overflow.
    lap, states = SAMPLES[: 12 * RATE], []
    queue = slice(-(SOUND.frame * 2 + 4 * 128) // 8 - 2, -SOUND.frame * 2 // 8)
    for starts in (True, False, False):
        library.events([lap], starts)
        states.append(np.delete(library.state, queue))
    assert np.array_equal(states[1], states[2])


def test_a_window_and_a_stream_have_the_engines_outputs(listening):
    windows = SAMPLES[: 5 * SOUND.samples].reshape(5, -1)
    expected = PackedModel(listening, None, 1).outputs(windows)
    np.testing.assert_allclose(run_graph(listening, windows), expected, atol=1e-4)


@needs("host", "clang", "clang++")
@pytest.mark.parametrize("compiler", ["clang -std=c99", "clang++ -x c++ -std=c++11"])
def test_clang_has_no_warning(listening, compiler):
    write_c(listening, Path("sound.c"))
    write_c(causal_graph(SERIES, (41, 3)), Path("series.c"))
    subprocess.run(
        [*compiler.split(), *STRICT[1:], "-fsyntax-only", "sound.c", "series.c"], check=True
    )


@pytest.mark.parametrize(("name", "hop"), [("causal", 7), ("resnet-1d", 7), ("resnet-1d", 50)])
def test_a_series_answers_for_each_window_and_names_bad_ones(name, hop):
    graph = causal_graph(replace(SERIES, hop=hop), (41, 3), name=name)
    rows = np.random.default_rng(0).integers(-8, 9, (400, 3)).astype("f") / 4
    answers = Answers(graph)
    expected, ends = answers.start()(rows), np.arange(answers.first, 401, answers.every)
    rows[220, 1], is_bad = np.nan, (ends > 220) & (ends - 41 <= 220)
    source, stages = write_c(graph, Path("model.c")), len(program_for(graph).stages)
    ran = pushed(source, rows.reshape(-1, 2), stages, "host", STRICT + SANITIZED)
    due = np.flatnonzero(ran.best != NO_EVENT)
    assert np.array_equal(due, (3 * ends - 1) // 2) and is_bad.any()
    assert np.array_equal(ran.best[due], np.where(is_bad, -1, expected.argmax(axis=1)))
    np.testing.assert_allclose(ran.outputs[due[~is_bad], :-1], expected[~is_bad], atol=1e-4)
    assert ran.outputs[0, -1] == Stream(graph, program_for(graph)).bytes


@needs("cortex-m4")
def test_a_second_of_sound_fits_a_cortex_m4():
    own = CausalMel.of(16000, 19200)
    graph = causal_graph(
        own, own.shape, "32x2,48x3", events={"threshold": 9, "smoothing": 4, "rest": 5}
    )
    source = write_c(graph, Path("model.c"))
    found = stream_compared(source, graph, SAMPLES[:58_000], "cortex-m4", STRICT)
    assert 2e6 < found["instructions_per_second"] < 5e6 and found["ram_bytes"] + 1024 < 12_000
    assert found["events"] == found["shared_events"]
