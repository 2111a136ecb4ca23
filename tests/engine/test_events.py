"""Events, their scores against labels, and the threshold."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from stream_cases import RATE, SOUND, as_int16, babble, causal_graph

from boldsam.engine.events.answers import Answers
from boldsam.engine.events.held_out import _choices, held_out_tracks, threshold_for
from boldsam.engine.events.scoring import Heard, Track
from boldsam.engine.events.trigger import margins_of, smoothed
from boldsam.engine.format.file import encode, read
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.sound.background import Stretch, Stretches
from boldsam.inputs.sound.labels import Label, read_labels

EVENTS = {"threshold": 2.0, "smoothing": 1, "rest": 4}


def heard(peaks, labels):
    """An hour with ten answers a second, and a score of −5 but at these (seconds, word)."""
    margins = np.full((36_000, 2), -5, "f")
    for (time, word), score in peaks.items():
        margins[round(10 * time), word] = score
    track = Track("a.wav", 100, 3600, np.arange(36_000) / 10, margins, labels)
    return Heard([track], ("up", "down", "background"), EVENTS)


def test_a_score_is_the_mean_lead_over_the_next_class():
    margins = margins_of(np.array([[5, 1, 2], [0, 4, 6], [3, 3, 0]], "f"))
    assert margins.tolist() == [[3, -4], [-6, -2], [0, 0]]
    assert smoothed(margins, 2).tolist() == [[3, -4], [-1.5, -3], [-3, -1]]


def test_an_event_counts_from_a_labels_start_to_a_second_after_its_end():
    labels = [Label(start, start + 1, 0) for start in (10, 20, 30, 40, 50, 60)]
    peaks = {(10, 0): 3, (22, 0): 4, (29.9, 0): 5, (42.1, 0): 6, (50.5, 1): 7, (60.5, 0): 1}
    peaks |= {(11, 0): 3, (70, 0): 2.5, (70.4, 0): 8}  # A repeat, and one alarm of two peaks.
    own = heard(peaks, labels)
    scores = own.scores()
    assert (scores["missed"], scores["false_per_hour"], scores["words"]) == (4 / 6, 4, 6)
    curve = {p["threshold"]: (round(6 * p["missed"]), p["false_per_hour"]) for p in scores["curve"]}
    assert [curve[at] for at in (8, 7, 5, 4, 3, 1)] == [
        (6, 1),
        (6, 2),
        (6, 4),
        (5, 4),
        (4, 4),
        (3, 4),
    ]
    assert scores["curve"][0]["false_per_hour"] == 0
    assert [(e["time"], e["class"]) for e in own.candidates(2)] == [(170.4, "up"), (150.5, "down")]


def test_one_event_serves_one_label():
    assert heard({(11.5, 0): 3}, [Label(10, 11, 0), Label(11, 12, 0)]).at(2)["missed"] == 0.5


@pytest.mark.parametrize("hours", [0.5, 4, 100])
def test_the_threshold_keeps_to_the_rate_on_new_background(hours):
    draws, rates = np.random.default_rng(0), []
    for _ in range(100):  # An hour has 1,000 peaks, of which the share e⁻ᵗ lie above t.
        peaks = np.sort(draws.exponential(size=round(1000 * hours)))[::-1][:200]
        rates.append(1000 * np.exp(-threshold_for(peaks.tolist(), hours, 1)))
    assert np.quantile(rates, 0.85) < (2 if hours < 3 else 1) and np.median(rates) > 0.1


def test_the_threshold_is_set_on_the_answers_that_a_device_would_give():
    answers, samples = Answers(causal_graph(SOUND, SOUND.shape)), as_int16(babble(3))
    words = Examples(np.empty((0, SOUND.samples), np.int16), np.arange(0))
    (track,) = held_out_tracks(answers, words, Stretches(RATE, [Stretch("a", 0, samples)]), [20])
    expected = margins_of(answers.start()(samples))
    np.testing.assert_array_equal(track.margins[: len(expected)], expected)


def test_of_several_words_only_the_one_that_leads_can_make_an_event():
    both = heard({}, [])
    one = replace(both, classes=("up", "background"))
    one = replace(one, tracks=[own._replace(margins=own.margins[:, :1]) for own in one.tracks])
    for own, threshold in [(one, -4.99), (both, 0.01)]:
        assert {choice.settings["threshold"] for _, choice in _choices(own, 10)} == {threshold}


@pytest.mark.parametrize(
    "text",
    [
        "1.500000\t2.250000\tup\n3.000000\t3.000000\tview glass\n",
        "\ufeff1,500000\t2,250000\tUp \r\n\\\t100,5\t3000,0\r\n\r\n3\t3\tView Glass",
        "1.5  2.25  up\n1.5\t2.25\tup\n3. 3. view glass\n\n",
    ],
)
def test_labels_are_read_as_audacity_and_people_save_them(text):
    Path("a.txt").write_bytes(text.encode())
    assert read_labels(Path("a.txt"), ["up", "view glass"]) == [(1.5, 2.25, 0), (3, 3, 1)]


def test_odd_labels_are_named():
    def labels(text, words=("up",)):
        Path("a.txt").write_text(text)
        return read_labels(Path("a.txt"), words)

    assert labels("1\t2\t\n") == [(1, 2, 0)] and labels("") == []
    assert labels("-0.250000\t1.000000\tup\n") == [(0, 1, 0)]
    with pytest.raises(InputError, match="line 2: the label has no name"):
        labels("1\t2\tup\n3\t4\t\n", ["up", "down"])
    with pytest.warns(UserWarning, match="'door'.*count as background"):
        assert labels("1\t2\tup\n3\t4\tdoor\n") == [(1, 2, 0)]
    for text, cause in [("2\t1\tup", "line 1"), ("1\t2\tup\nnan\t3", "line 2"), ("1\t2\tx", "'x'")]:
        with pytest.raises(InputError, match=cause):
            labels(text)
    with pytest.raises(InputError, match=r"no labels at b\.txt"):
        read_labels(Path("b.txt"), ["up"])


def test_a_file_keeps_its_events_and_wrong_ones_are_refused():
    graph, path = causal_graph(SOUND, SOUND.shape, events=EVENTS), Path("a.safetensors")
    path.write_bytes(encode(graph))
    assert read(path).events == EVENTS
    for change in ({"smoothing": 0}, {"rest": 10**6}, {"threshold": "1"}, {"more": 1}):
        with pytest.raises(Exception, match=r"smoothing|events"):
            path.write_bytes(encode(replace(graph, events=EVENTS | change)))
            read(path)
