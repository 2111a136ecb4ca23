"""What the model is shown: balance, augmentation, and the same batches for every method."""

import numpy as np
import pytest
import torch
from support import assert_same, random_images
from torch import nn

import boldsam
from boldsam.data import Data, Examples


def train(**settings):
    return boldsam.train(quiet=True, **{"epochs": 1} | settings)


def test_balance_shows_each_class_equally_often_and_floats_arrive_as_given():
    labels = (np.arange(120) % 10 == 0).astype(int)
    dataset = torch.utils.data.TensorDataset(
        torch.tensor(labels)[:, None] + 7.0, torch.tensor(labels)
    )
    model, seen = nn.Linear(1, 2), []
    model.register_forward_hook(lambda layer, x, _: seen.append(x[0]) if layer.training else None)
    settings = {"epochs": 1, "batch_size": 10, "validation": 0, "method": "fp", "quiet": True}
    boldsam.train(model=model, data=(dataset, dataset), balance=True, **settings)
    assert [v.tolist() for v in torch.cat(seen).unique(return_counts=True)] == [[7, 8], [60, 60]]


@pytest.mark.parametrize(
    ("augment", "expected"),
    [("none", (0, False, 0)), ("crop", (1, False, 0)), ("Cutout, flip", (0, True, 2))],
)
def test_augment_chooses_among_the_augmentations(augment, expected):
    part = Examples(random_images(8, 8, 8, 3), np.arange(8) % 2)
    recipe = train(data=Data(part, part, "ab"), width=4, augment=augment).recipe
    assert (recipe["crop"], recipe["flip"], recipe["cutout"]) == expected


def test_methods_share_their_first_signs_split_and_batches():
    seen = []

    def record(module, inputs):
        if isinstance(module, nn.Flatten) and not (seen and torch.equal(seen[-1], inputs[0])):
            seen.append(inputs[0])

    found = []
    with nn.modules.module.register_module_forward_pre_hook(record):
        for method in ("bold-sam", "ste", "fp"):
            keys = {"lr": 0, "crop": 1, "label_noise": 0.1, "seed": 5, "arithmetic": "float"}
            run = train(method=method, epochs=2, **keys)
            found.append([seen.copy(), boldsam.load(run).state_dict()["linear2.weight"] >= 0])
            seen.clear()
    assert_same(found[1], found[0])
    assert_same(found[2], found[0])
