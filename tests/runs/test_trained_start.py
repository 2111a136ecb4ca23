"""The defaults of a run that goes on from a trained model."""

import csv
import shutil

import numpy as np
import pytest
from support import Interrupt, assert_same, assert_same_run

import boldsam
from boldsam.data import Data
from boldsam.training import Callback

DIGITS = boldsam.data.load()


def train(**settings):
    return boldsam.train(quiet=True, **{"epochs": 1, "width": 32} | settings)


def digits(part, classes=DIGITS.classes):
    return Data(DIGITS.train.take(part), DIGITS.test, classes)


def rates(run):
    return run.recipe["lr"], run.recipe["real_lr"], run.recipe.get("fall_back", False)


class Ruin(Callback):
    def on_validation_start(self, state):
        state.model.head.weight.data.zero_()


def test_rates_are_gentle_unless_they_are_given_or_the_start_is_new():
    data = digits(np.s_[:300])
    first, real = train(data=data), train(data=data, method="fp")
    assert rates(first) == (0.1, 0.003, False)
    for settings, expected in [
        ({}, (0.03, 0.0009, True)),
        ({"data": digits(np.s_[300:400])}, (0.01, 0.0003, True)),
        ({"lr": 0.5}, (0.5, 0.0009, False)),
        ({"fall_back": False}, (0.03, 0.0009, False)),
        ({"init": real}, rates(first)),
        ({"fault_rate": 0.01}, rates(first)),
    ]:
        assert rates(train(**{"init": first, "data": data} | settings)) == expected
    with pytest.warns(UserWarning, match="starts anew"):
        assert rates(train(init=first, data=digits(np.s_[:300], "abcdefghij"))) == rates(first)


def test_fewer_examples_than_the_first_run_had_get_fewer_epochs():
    first = train(data=digits(np.s_[:200]), validation=0)
    for count, epochs in [(200, 40), (100, 10), (20, 3)]:
        assert (
            train(init=first, data=digits(np.s_[-count:]), epochs=None).recipe["epochs"] == epochs
        )


def test_a_run_that_got_worse_ends_on_its_start_also_after_a_resume():
    first = train(data=digits(np.s_[:700]), epochs=3, out="first")
    expected = boldsam.load(first).state_dict()
    settings = {"init": "first", "data": digits(np.s_[700:]), "epochs": 2}
    second = train(**settings, callbacks=[Ruin()])
    assert second.kept_epoch == 0
    # So it scales its inputs as the first did, too. Its integers have the new data's ranges.
    assert second.result == pytest.approx(first.result, rel=1e-3)
    assert_same(boldsam.load(second).state_dict(), expected)
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out="cut", callbacks=[Ruin(), Interrupt(2)])
    shutil.rmtree("first")
    assert_same_run(
        train(**settings, out="cut", resume=True, callbacks=[Ruin(), Interrupt()]), second
    )


def test_a_run_that_got_better_keeps_what_it_learnt():
    first = train(data=digits(np.s_[:200]))
    second = train(init=first, data=DIGITS, epochs=4)
    assert second.kept_epoch is None and second.result["accuracy"] > first.result["accuracy"] + 0.1


def test_augmentation_class_weights_and_faults_are_taken_over_unless_given():
    settings = {"crop": 1, "class_weights": "balanced", "fault_rate": 0.02}
    first = train(train_size=128, **settings)
    assert settings.items() <= train(init=first).recipe.items()
    other = train(init=first, augment="none", balance=True, fault_rate=0).recipe
    assert not any(map(other.get, settings))


@pytest.mark.parametrize("data", [["a.csv", "b.csv"], "b.csv"])
def test_more_rows_are_read_as_the_first_were(data):
    draw = np.random.default_rng(0)
    for name in ("a.csv", "b.csv"):
        with open(name, "w", newline="") as file:
            rows = [[x, y, z, "ab"[int(x > 0)]] for x, y, z in draw.normal(size=(50, 3))]
            csv.writer(file).writerows([["x", "y", "z", "kind"], *rows])
    first = train(data="a.csv", label="kind", ignore="z")
    assert train(init=first, data=data).columns == ["x", "y"]
