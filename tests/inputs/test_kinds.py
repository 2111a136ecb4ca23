import numpy as np
import pytest
import torch

from boldsam.data import Data, Examples, augment
from boldsam.data.fitting import fitted
from boldsam.errors import InputError
from boldsam.inputs.images.augmentation import augmenter
from boldsam.inputs.kinds import FLOATS, IMAGES, kind_for, kind_of
from boldsam.recipe import Recipe

PIXELS = np.arange(2 * 8 * 12 * 3).reshape(2, 8, 12, 3).astype(np.uint8)
ROWS = np.array([[1, 10], [3, 10]], np.float32)


def fitted_to(inputs, **keys):
    examples = Examples(inputs, np.arange(2))
    return fitted(Data(examples, examples, "ab", **keys), examples, Recipe())


@pytest.mark.parametrize(
    ("inputs", "kind", "shape"), [(PIXELS, IMAGES, (3, 8, 12)), (ROWS, FLOATS, (2,))]
)
def test_stored_examples_pass_through_their_kind(inputs, kind, shape):
    preprocessing = fitted_to(inputs)
    assert kind_of(inputs) is kind_for(preprocessing) is kind
    assert kind.shape_of(inputs) == preprocessing(inputs).shape[1:] == shape
    assert kind.checked(inputs, shape, "it") is inputs
    assert np.array_equal(list(kind.examples(inputs, shape, None)), inputs)


def test_the_wrong_type_or_shape_is_named():
    with pytest.raises(InputError, match=r"it takes uint8 images of shape \[n, 8, 12, 3\], not fl"):
        IMAGES.checked(PIXELS / 255, (3, 8, 12), "it")
    with pytest.raises(InputError, match=r"it takes floats of shape \[n, 3\], not .* \[2, 2\]"):
        FLOATS.checked(ROWS, (3,), "it")


def test_floats_are_scaled_only_if_asked():
    assert fitted_to(ROWS)(ROWS).tolist() == [[-1, 0], [1, 0]]
    plain = fitted_to(ROWS, columns=("a", "b"), standardize=False)
    assert (plain(ROWS).tolist(), plain.columns) == (ROWS.tolist(), ["a", "b"])


def test_foreign_images_are_fitted():
    assert np.shape(list(IMAGES.examples(PIXELS, (1, 4, 4), None))) == (2, 4, 4, 1)


@pytest.mark.parametrize("kind", [IMAGES, FLOATS])
def test_defaults_follow_the_shape(kind):
    shapes = [(3, 8, 8), (1, 33, 33), (1, 32, 32), (3,)]
    assert list(map(kind.default_model, shapes)) == ["resnet-tiny"] * 2 + ["mlp"] * 2
    assert kind.augmentation((3, 32, 40), {}, 1 / 8) == {"crop": 4, "flip": True, "cutout": 0}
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
    assert augmenter((3, 8, 8), settings)(x, one).equal(augment(x, **settings, generator=other))
    assert augmenter((3, 8, 8), dict.fromkeys(settings, 0))(x, one) is x
    with pytest.raises(InputError, match="crop must be from 0 to 7"):
        augmenter((3, 8, 8), {"crop": 8})
