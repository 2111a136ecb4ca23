"""Class weights, and a loss of the user's own."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import Interrupt, assert_same
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError

_LABELS = np.repeat([0, 1, 2], [60, 20, 10])
_PART = Examples(np.random.default_rng(0).normal(_LABELS[:, None], 1, (90, 4)), _LABELS)
SMALL = {"data": Data(_PART, _PART, ["cat", "dog", "eel"]), "validation": 0, "quiet": True}
SMALL |= {"epochs": 2, "width": 16, "batch_size": 30}


def train(**settings):
    return boldsam.train(**SMALL | settings)


def weights(**settings):
    return boldsam.load(train(**settings)).state_dict()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("balanced", [0.5, 1.5, 3]),
        ("1, 2, 8", [1, 2, 8]),
        (torch.tensor([1.0, 2, 8]), [1, 2, 8]),
        ("eel=8, dog=2", [1, 2, 8]),
        ({"eel": 8}, [1, 1, 8]),
    ],
    ids=str,
)
def test_class_weights_are_those_of_torchs_loss(given, meant):
    run = train(class_weights=given)
    found = boldsam.load(run).state_dict()
    assert_same(found, weights(loss=nn.CrossEntropyLoss(torch.tensor(meant).float())))
    assert not found["head.weight"].equal(weights()["head.weight"])
    assert train(recipe=run.path / "recipe.toml").recipe == run.recipe


def test_an_own_loss_is_mixed_as_ours_is():
    assert_same(weights(loss=F.cross_entropy, mixup=1), weights(mixup=1))


def test_an_own_loss_is_the_one_that_is_trained_and_reported():
    run = train(loss=lambda outputs, labels: 7 + 0 * outputs.sum(), method="bold")
    assert [(e["train_loss"], e["flips"]) for e in run.history] == [(7, 0), (7, 0)]


def test_a_loss_by_name_is_never_imported_from_a_run(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text("from torch.nn.functional import multi_margin_loss as hinge")
    with pytest.raises(KeyboardInterrupt):
        train(loss="mine.py:hinge", out="cut", callbacks=[Interrupt(2)])
    for again in [{"out": "cut", "resume": True}, {"recipe": "cut/recipe.toml"}]:
        with pytest.raises(InputError, match=r"pass --set loss=mine\.py:hinge again"):
            train(**again)
    found = weights(loss="mine.py:hinge", out="cut", resume=True, callbacks=[Interrupt()])
    assert_same(found, weights(loss="torch.nn:MultiMarginLoss"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_weights": [1, 2]}, "2 numbers for 3 classes"),
        ({"class_weights": "cow=2"}, "names 'cow', and the classes are cat, dog, eel"),
        ({"class_weights": [1, 0, 1]}, "numbers above 0"),
        ({"class_weights": "balanced", "balance": True}, "keep one"),
        ({"loss": F.cross_entropy, "label_smoothing": 0.1}, "your own loss replaces ours"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "one number for the batch"),
        ({"loss": lambda outputs, labels: torch.tensor(1.0)}, "computed from the outputs"),
        ({"loss": "torch.nn.functional:mse_loss"}, "cannot take the loss with"),
        ({"loss": "hinge"}, "must read package.module:factory"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_mistake_is_found_before_a_folder_is_made(settings, message):
    with pytest.raises(InputError, match=message):
        train(out="run", **settings)
    assert not Path("run").exists()
