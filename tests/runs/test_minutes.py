"""`minutes` becomes a number of epochs, once."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Interrupt, assert_same, assert_same_run, random_images

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.training.pace import Pace, pace_of

SMALL = {"width": 8, "train_size": 256, "batch_size": 64, "quiet": True}


@pytest.fixture(autouse=True)
def a_step_takes_a_second(monkeypatch):
    """The real steps are still taken. An epoch then has 4 of them, and scores 144 examples."""

    def pace(trainer):
        assert pace_of(trainer).step > 0
        return Pace(64, 1, 1 / 144)

    monkeypatch.setattr("boldsam.runs._minutes.pace_of", pace)


def test_the_run_is_that_of_the_epochs_which_fit_and_resumes_to_it():
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(minutes=0.3, out="run", callbacks=[Interrupt(2)], **SMALL)
    run = boldsam.train(minutes=0.3, out="run", resume=True, callbacks=[Interrupt()], **SMALL)
    assert run.recipe["epochs"] == 3 and "minutes" not in run.recipe
    assert_same_run(run, boldsam.train(epochs=3, **SMALL))


def test_the_timing_leaves_a_model_of_your_own_untouched():
    models = []
    for length in ({"minutes": 0.1}, {"epochs": 1}):
        torch.manual_seed(0)
        models.append(boldsam.create_model("mlp", 10, (1, 8, 8), width=8))
        boldsam.train(model=models[-1], **length, **SMALL | {"width": None})
    assert_same(*(model.state_dict() for model in models))


def test_the_augmentation_is_that_of_the_epochs_which_fit():
    photos = Examples(random_images(60, 32, 32, 3), np.arange(60) % 3)
    data, keys = Data(photos.take(np.arange(40)), photos.take(np.arange(40, 60)), [*"abc"]), {}
    for minutes in (0.1, 1):
        stop = [Interrupt(2)]
        with pytest.raises(KeyboardInterrupt):
            boldsam.train(data=data, width=16, minutes=minutes, out=f"{minutes}", callbacks=stop)
        keys[minutes] = tomllib.loads(Path(f"{minutes}/recipe.toml").read_text())
    assert [(own["epochs"], own["crop"]) for own in keys.values()] == [(5, 2), (58, 4)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"minutes": 0.05}, "would take 0.083 minutes"), ({"minutes": 1, "epochs": 2}, "keep one")],
)
def test_a_time_that_cannot_be_kept_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        boldsam.train(**keys, **SMALL)
