from dataclasses import asdict

import numpy as np
import pytest
import torch
from support import preprocessing_of

from boldsam.data import Data, Examples, augment
from boldsam.errors import InputError
from boldsam.inputs.arrays.kind import Arrays
from boldsam.inputs.images.kind import Images
from boldsam.inputs.kinds import kind_of, preprocessing_from
from boldsam.inputs.tables.kind import Tables
from boldsam.recipe import Recipe

PIXELS = np.arange(2 * 8 * 12 * 3).reshape(2, 8, 12, 3).astype(np.uint8)
ROWS = np.array([[1, 10], [3, 10]], np.float32)


def data_of(inputs, **keys):
    examples = Examples(inputs, np.arange(2))
    return Data(examples, examples, "ab", **keys)


def fitted_to(inputs, **keys):
    return preprocessing_of(data_of(inputs, **keys))


@pytest.mark.parametrize(
    ("inputs", "kind", "shape"), [(PIXELS, Images, (3, 8, 12)), (ROWS, Tables, (2,))]
)
def test_stored_examples_pass_through_their_kind(inputs, kind, shape):
    data, own = data_of(inputs), fitted_to(inputs)
    assert type(kind_of(data)) is kind and type(own) in kind.preprocessings
    assert preprocessing_from(asdict(own)) == own
    assert data.input_shape == own(inputs).shape[1:] == shape
    assert own.checked(inputs, shape, "it") is inputs
    assert np.array_equal(list(own.examples(inputs, shape)), inputs)


def test_a_kind_that_is_named_must_be_known():
    with pytest.raises(InputError, match="tables"):
        data_of(ROWS, kind="tabels")


def test_the_wrong_type_or_shape_is_named():
    with pytest.raises(InputError, match=r"it takes uint8 images of shape \[n, 8, 12, 3\], not fl"):
        fitted_to(PIXELS).checked(PIXELS / 255, (3, 8, 12), "it")
    with pytest.raises(InputError, match=r"it takes floats of shape \[n, 3\], not .* \[2, 2\]"):
        fitted_to(ROWS).checked(ROWS, (3,), "it")


def test_floats_are_scaled_only_if_asked():
    assert fitted_to(ROWS)(ROWS).tolist() == [[-1, 0], [1, 0]]
    plain = fitted_to(ROWS, columns=("a", "b"), standardize=False)
    assert (plain(ROWS).tolist(), plain.columns) == (ROWS.tolist(), ["a", "b"])


def test_foreign_images_are_fitted():
    assert np.shape(list(fitted_to(PIXELS).examples(PIXELS, (1, 4, 4)))) == (2, 4, 4, 1)


@pytest.mark.parametrize("kind", [Images(), Arrays()])
def test_defaults_follow_the_shape(kind):
    shapes = [(3, 8, 8), (1, 33, 33), (1, 32, 32), (3,)]
    assert list(map(kind.default_model, shapes)) == ["separable"] * 2 + ["mlp"] * 2
    usual = {"crop": 4, "flip": True, "cutout": 0}
    usual |= {"exposure": 1.25} if isinstance(kind, Images) else {}
    assert kind.augmentation((3, 32, 40), {}, 1 / 8) == usual
    assert kind.augmentation((1, 32, 40), {}, 1 / 8) == {"crop": 4, "flip": False, "cutout": 0}
    named = kind.augmentation((3, 16, 16), {"augment": ["crop", "cutout"]}, 0)
    assert named == {"crop": 2, "flip": False, "cutout": 4}
    assert not any(kind.augmentation((5,), {"augment": ["none"]}, 1 / 8).values())
    for given in ({"augment": ["flip"]}, {"crop": 1}):
        with pytest.raises(InputError, match="no images to crop"):
            kind.augmentation((5,), given, 0)


def test_an_augmenter_checks_at_once_and_then_augments():
    x, settings = torch.randn(4, 3, 8, 8), {"crop": 2, "flip": True, "cutout": 3}
    one, other = (torch.Generator().manual_seed(0) for _ in range(2))

    def batches(**keys):
        return Arrays().batches(x, lambda rows: rows, Recipe(**keys), lambda rows: x)

    assert batches(**settings)(range(4), one).equal(augment(x, **settings, generator=other))
    assert batches()(range(4), one) is x
    with pytest.raises(InputError, match="crop must be from 0 to 7"):
        batches(crop=8)
