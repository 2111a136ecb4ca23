"""Splits, label noise and augmentation."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same

from boldsam.data import Data, Examples, augment, split
from boldsam.errors import InputError

LABELS = np.repeat([0, 1, 2, 3], [2000, 1000, 600, 400])


@pytest.fixture
def data():
    """Sorted by class, and each image spells its own number."""
    everything = Examples(np.arange(4000, dtype="<u2").view(np.uint8).reshape(-1, 1, 1, 2), LABELS)
    return Data(everything, everything.take([0]), "abcd")


def numbers(examples):
    return examples.inputs.view("<u2").ravel().tolist()


def test_the_split_is_a_seeded_stratified_partition(data):
    train, validation = split(data, 0.1, seed=1)
    assert sorted(numbers(train) + numbers(validation)) == list(range(4000))
    assert np.bincount(validation.labels).tolist() == [200, 100, 60, 40]
    assert numbers(split(data, 0.1, seed=1)[1]) == numbers(validation)
    assert set(numbers(split(data, 0.1, seed=2)[1])) != set(numbers(validation))


def test_a_subset_is_stratified_and_lies_within_a_larger_one(data):
    (small, held), (large, also_held) = (split(data, train_size=size) for size in (100, 1000))
    assert np.bincount(small.labels).tolist() == [50, 25, 15, 10]
    assert set(numbers(small)) < set(numbers(large)) and numbers(held) == numbers(also_held)


def test_noise_redraws_training_labels_uniformly_and_no_others(data):
    train, validation = split(data, label_noise=0.4)
    assert (train.labels != LABELS[numbers(train)]).mean() == pytest.approx(0.4 * 3 / 4, abs=0.02)
    assert (validation.labels == LABELS[numbers(validation)]).all()
    assert (data.train.labels == LABELS).all()
    redrawn = split(data, label_noise=1)[0].labels
    assert np.bincount(redrawn) / len(redrawn) == pytest.approx([0.25] * 4, abs=0.03)


def test_a_subset_larger_than_the_data_is_refused(data):
    with pytest.raises(InputError, match="3600 examples left"):
        split(data, train_size=3601)


def test_crop_and_flip_give_every_window_of_the_padded_image_and_nothing_else():
    image = torch.randn(1, 2, 5, 4)
    padded = F.pad(image, [1] * 4, mode="reflect")[0]
    windows = [padded[:, y : y + 5, x : x + 4] for y, x in product(range(3), repeat=2)]
    expected = torch.stack(windows + [window.flip(-1) for window in windows])
    found = augment(image.expand(400, -1, -1, -1), crop=1, flip=True)
    assert_same(found.unique(dim=0), expected.unique(dim=0))


def test_cutout_zeroes_one_square_in_a_copy():
    images = torch.ones(200, 3, 8, 8)
    holes = augment(images, cutout=3) == 0
    rows, columns = holes.any(3, keepdim=True), holes.any(2, keepdim=True)
    assert_same(holes, rows & columns)
    assert set(holes.sum((2, 3)).flatten().tolist()) == {4, 6, 9} and images.all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_kernel_moves_pixels_as_other_devices_do(layout):
    images = torch.randn(9, 3, 6, 7).contiguous(memory_format=layout)
    found, expected = (
        augment(x, crop=2, flip=True, generator=torch.Generator().manual_seed(0))
        for x in (images, images.double())
    )
    assert_same(found.double(), expected)
