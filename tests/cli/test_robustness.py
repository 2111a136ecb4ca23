"""`evaluate --corruptions` and `--bit-flips`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FIXTURES, write_release
from torch import nn

import boldsam
from boldsam.data import CORRUPTIONS, Data, Examples, corrupt
from boldsam.evaluation._bit_flips import flips_to_halve
from boldsam.landscape._attack import attack
from boldsam.nn import BoolLinear


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return boldsam.train(epochs=4, width=64, out=tmp_path_factory.mktemp("run"), quiet=True)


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


def test_the_attack_never_sees_test_data(run, digits, monkeypatch):
    seen = []

    def watched(model, loss_fn, batches, most):
        seen.extend(row.numpy().tobytes() for inputs, _ in batches for row in inputs)
        return []

    monkeypatch.setattr("boldsam.evaluation._bit_flips.attack", watched)
    boldsam.evaluate(run, bit_flips=True)
    assert seen and set(seen) <= {r.numpy().tobytes() for r in run.preprocess(digits.train.inputs)}
    seen.clear()
    other = Examples(255 - digits.train.inputs, digits.train.labels)
    boldsam.evaluate(run, Data(other, other, digits.classes), bit_flips=True)
    assert seen and set(seen) <= {r.numpy().tobytes() for r in run.preprocess(digits.train.inputs)}


def test_the_attack_on_a_linear_loss_takes_the_bits_in_order_of_harm():
    model, x = nn.Sequential(BoolLinear(12, 1, binarize_input=False)), torch.randn(1, 12)
    start = model[0].weight.detach().clone()
    lists = list(attack(model, lambda batch: model(batch).sum(), [x], 4))
    worst = (start * x).flatten().argsort().tolist()
    assert [bits.tolist() for bits in lists] == [worst[:count] for count in range(1, 5)]
    assert torch.equal(model[0].weight, start)


def test_the_halving_point_is_interpolated():
    points = [{"flips": f, "accuracy": a} for f, a in [(0, 1), (10, 0.75), (30, 0.25), (40, 0.9)]]
    assert (flips_to_halve(points), flips_to_halve(points[:2])) == (20, None)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("{run} --examples 5", "ask for one of them"),
        ("{run} --corruption-source nowhere", "no corrupted images at nowhere"),
        ("{run} --corruption-source two", "has 2 classes, and the model has 10"),
        ("{run} --device cuda:63", "is not available here: use cpu"),
        ("{fixtures}/packed-v1.safetensors --bit-flips", "has no gradients"),
        ("{fixtures}/table-run-v1 --data {fixtures}/table-v1.csv --corruptions", "for images"),
    ],
)
def test_a_mistake_is_named(cli, run, digits, line, cause):
    write_release(Path("two"), digits.test.inputs[:2], [0, 1])
    outcome = cli(f"evaluate {line.format(run=run.path, fixtures=FIXTURES)}")
    assert outcome.status and cause in outcome.err
