"""`evaluate --corruptions` and `--bit-flips`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, write_release

import boldsam
from boldsam.data import CORRUPTIONS, corrupt


@pytest.fixture
def run(trained):
    return trained(epochs=4, width=64)


@pytest.fixture(scope="module")
def digits():
    return boldsam.data.load()


def error_on(run, images, labels):
    guesses = boldsam.load(run)(run.preprocess(images)).argmax(dim=1).numpy()
    return (guesses != labels).mean()


def test_generated_corruptions_are_scored_one_by_one(cli, run, digits):
    found = json.loads(cli(f"evaluate {run.path} --corruptions --json").out)["corruptions"]
    assert found["source"] == "generated" and tuple(found["errors"]) == CORRUPTIONS
    for name, severity in [("fog", 5), ("impulse_noise", 2)]:
        expected = error_on(run, corrupt(digits.test.inputs, name, severity), digits.test.labels)
        assert found["errors"][name][severity - 1] == pytest.approx(expected, abs=0.003)
    errors = np.array(list(found["errors"].values()))
    assert found["by_severity"] == pytest.approx(errors.mean(axis=0))
    assert found["mean_error"] == pytest.approx(errors.mean())
    packed = boldsam.evaluate(run.export("model.safetensors"), corruptions=True)
    assert packed["corruptions"]["mean_error"] == pytest.approx(errors.mean(), abs=0.002)


def test_the_release_is_scored_with_its_own_labels(cli, run, digits):
    images, labels = digits.test.inputs[::-1], digits.test.labels[::-1]
    stored = write_release(Path("release"), images, labels)
    found = boldsam.evaluate(run, corruptions="release")["corruptions"]
    expected = [error_on(run, part, labels) for part in np.split(stored["snow"], 5)]
    assert found["source"] == "release"
    assert found["errors"]["snow"] == pytest.approx(expected, abs=0.003)
    printed = cli(f"evaluate {run.path} --corruption-source release --examples 20").out
    assert "on the released images, 20 examples each" in printed


def test_chosen_flips_do_far_more_harm_than_random_ones(cli, run):
    found = boldsam.evaluate(run, bit_flips=True)
    flips, clean = found["bit_flips"], found["accuracy"]
    by_rate = {point["rate"]: point["accuracy"] for point in flips["random"]}
    assert by_rate[0] == flips["chosen"][0]["accuracy"] == pytest.approx(clean)
    assert by_rate[0.2] < by_rate[0.05] < clean
    assert flips["flips_to_halve"] < 0.05 * flips["bits"] and by_rate[0.05] > 0.8 * clean
    printed = cli(f"evaluate {run.path} --bit-flips").out
    assert f"{flips['flips_to_halve']:,} chosen flips halve it" in printed


@pytest.mark.parametrize(
    "line, cause",
    [
        ("{run} --examples 5", "ask for one of them"),
        ("{run} --corruption-source nowhere", "no corrupted images at nowhere"),
        ("{run} --corruption-source two", "has 2 classes, and the model has 10"),
        ("{run} --device cuda:63", "is not available here: use cpu"),
        ("{fixtures}/packed-v1.safetensors --bit-flips --restarts 1", "has no gradients"),
        ("{fixtures}/table-run-v1 --data {fixtures}/table-v1.csv --corruptions", "for images"),
    ],
)
def test_a_mistake_is_named(cli, run, digits, line, cause):
    write_release(Path("two"), digits.test.inputs[:2], [0, 1])
    outcome = cli(f"evaluate {line.format(run=run.path, fixtures=FIXTURES)}")
    assert outcome.status and cause in outcome.err
