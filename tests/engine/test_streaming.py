"""Running models along streams."""

import numpy as np
import pytest
from stream_cases import SERIES, SOUND, as_int16, babble, causal_graph

from boldsam.engine import PackedModel
from boldsam.engine.describing import multiply_adds
from boldsam.engine.events.answers import Answers
from boldsam.engine.plan.streaming import streamed


def in_pieces(push, steps, seed):
    cuts = np.sort(np.random.default_rng(seed).integers(len(steps), size=40))
    return np.concatenate([push(piece) for piece in np.split(steps, [0, 1, *cuts + 1])])


@pytest.mark.parametrize(("name", "length"), [("causal", 9), ("causal", 103), ("resnet-1d", 5)])
def test_a_series_streams_to_the_answers_of_its_windows(name, length):
    graph = causal_graph(SERIES, (length, 3), name=name)
    assert bool(streamed(graph)) == (name == "causal")
    rows = np.random.default_rng(0).integers(-8, 9, (900, 3)).astype("f") / 4
    answers = Answers(graph)
    windows = [rows[end - length : end] for end in range(answers.first, 901, answers.every)]
    expected = PackedModel(graph, None, 1)(np.stack(windows))
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(in_pieces(answers.start(), rows, 0), expected, atol=1e-4)


def test_sound_streams_to_the_answers_of_its_windows_for_a_small_part_of_the_work():
    graph, samples = causal_graph(SOUND, SOUND.shape), as_int16(babble(12))
    frames, answers = SOUND(samples[None])[0], Answers(graph)
    ends = range(SOUND.shape[1], frames.shape[1] + 1, answers.frames_apart)
    expected = PackedModel(graph, None, 1)(np.stack([frames[:, :end][:, -44:] for end in ends]))
    assert len(expected) > 64 and expected.std(axis=0).min() > 0.01
    for seed in (0, 1):
        np.testing.assert_array_equal(in_pieces(answers.start(), samples, seed), expected)
    one, two = (sum(multiply_adds(streamed(graph, count).graph)) for count in (1, 2))
    assert two - one < sum(multiply_adds(graph)) / 3
