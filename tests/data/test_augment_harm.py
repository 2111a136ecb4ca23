"""No default augmentation destroys the label."""

import numpy as np
import pytest
import torch
from support import full_recipe

from boldsam import Recipe
from boldsam.data import Data, Examples
from boldsam.inputs.series.augmentation import augmented_series
from boldsam.inputs.series.kind import Series
from boldsam.runs.plan import plan_for

LABELS, TIME = np.arange(160) % 2, np.arange(64)
CLASS = LABELS[:, None]


def noise(deviation, *shape):
    return np.random.default_rng(0).normal(0, deviation, (len(LABELS), *shape))


def tones(cycles=8, size=1):
    return size * np.sin(2 * np.pi * cycles * TIME / 64 + noise(9, 1)) + noise(0.05, 64)


def planned(inputs, labels=LABELS, rate=None, **given):
    classes = ["size"] if labels.dtype.kind == "f" else ["a", "b"]
    parts = (Examples(inputs[part], labels[part]) for part in (np.s_[8:], np.s_[:8]))
    return full_recipe(Recipe(**given), Data(*parts, classes, sample_rate=rate))


@pytest.mark.parametrize(
    ("series", "labels", "dropped"),
    [
        (tones(cycles=16 + CLASS), LABELS, {"stretch"}),
        (tones(size=1 + 0.1 * CLASS), LABELS, {"gain"}),
        (tones(size=1 + 0.1 * CLASS), LABELS.astype("f"), {"gain"}),
        (np.exp(-np.square(TIME - 30 - 4 * CLASS) / 4) + noise(0.05, 64), LABELS, {"shift"}),
        (tones(cycles=4 + 12 * CLASS), LABELS, set()),
        (tones(), LABELS, set()),
    ],
)
def test_a_series_loses_only_what_would_change_its_label(series, labels, dropped):
    kept = planned(series[..., None].astype("f"), labels).augment
    assert {"gain", "noise", "shift", "stretch"} - {*kept} == dropped


def test_a_sound_whose_pitch_is_its_class_is_not_stretched():
    time, pitch = np.arange(2400), np.arange(len(LABELS)) % 3
    beeps = np.sin(2 * np.pi * (1000 + 90 * pitch[:, None]) * time / 8000) * np.hanning(2400) ** 4
    kept = planned((9000 * beeps + noise(30, 2400)).astype(np.int16), pitch % 2, 8000).augment
    assert "stretch" not in kept and "shift" in kept


@pytest.mark.parametrize(("axis", "flip"), [(1, False), (0, True)])
def test_only_wedges_that_point_left_or_right_lose_the_mirror_unless_it_is_named(axis, flip):
    images = (60 + noise(9, 16, 16, 3)).astype(np.uint8)
    wedge = np.moveaxis(abs(np.arange(7) - 3) <= np.arange(7)[:, None] // 2, 0, axis)
    for at, (top, left) in enumerate(np.random.default_rng(0).integers(1, 9, (len(LABELS), 2))):
        images[at, top : top + 7, left : left + 7][np.flip(wedge, axis) if at % 2 else wedge] = 230
    recipe = planned(images, model="resnet20")
    assert (recipe.crop, recipe.flip) == (2, flip)
    assert planned(images, augment="flip").flip and planned(images, flip=True).flip


def test_train_says_what_it_left_out():
    part = Examples(tones(cycles=16 + CLASS)[..., None].astype("f"), LABELS)
    plan = plan_for(Recipe(), Data(part.take(np.s_[8:]), part.take(np.s_[:8]), ["a", "b"]))
    assert "Not augmenting with stretch: that would change labels." in plan.in_words()


@pytest.mark.parametrize(("reader", "is_straight"), [(2, True), (3, False)])
def test_an_older_run_still_shifts_along_straight_lines(reader, is_straight):
    x, recipe = torch.zeros(1, 64, 1), Recipe(reader=reader, augment="shift", time_axis=1)
    x[0, 32] = 1
    moved = Series().batches(x, None, recipe, lambda _: x)(None, torch.Generator().manual_seed(0))
    assert (moved.count_nonzero() == 2) == is_straight


@pytest.mark.parametrize("name", ["shift", "stretch"])
def test_a_fast_vibration_keeps_its_strength(name):
    x = torch.tensor(tones(cycles=25)[..., None], dtype=torch.float32)
    moved = augmented_series(x, [name], torch.Generator().manual_seed(0))
    assert moved[:, 12:-12].std() / x.std() == pytest.approx(1, abs=0.05)
