import numpy as np
import pytest
import torch
from support import full_recipe, random_images

from boldsam import Recipe
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.images.kind import Images
from boldsam.inputs.images.standardization import Standardization

STANDARD = Standardization([0.5, 0.4, 0.3], [0.2, 0.25, 0.3])


def planned(inputs, **keys):
    labels = np.arange(len(inputs)) % 2
    parts = (Examples(inputs[part], labels[part]) for part in (np.s_[8:], np.s_[:8]))
    return full_recipe(Recipe(**keys), Data(*parts, ["a", "b"]))


def test_each_image_gets_one_gain_and_stops_at_white():
    pixels = random_images(500, 4, 5, 3)
    pixels[:, 0, 0] = 50
    plain = torch.tensor(STANDARD(pixels))
    batch = Images().batches(pixels, STANDARD, Recipe(exposure=1), lambda rows: plain)
    x = batch(range(500), torch.Generator().manual_seed(0)).permute(0, 2, 3, 1).numpy()
    found = 255 * (x * STANDARD.std + STANDARD.mean)
    gains = found[:, :1, :1, :1] / 50
    np.testing.assert_allclose(found, np.minimum(pixels * gains, 255), atol=0.01)
    assert 0.5 <= gains.min() < 0.6 and 1.7 < gains.max() <= 2
    assert np.array_equal(plain, STANDARD(pixels))


@pytest.mark.parametrize(
    ("channels", "keys", "stops"),
    [
        (3, {}, 1.25),
        (1, {"model": "separable"}, 0),
        (3, {"model": "mlp"}, 0),
        (3, {"augment": "crop"}, 0),
        (1, {"augment": "exposure"}, 1.25),
        (3, {"exposure": 0.5}, 0.5),
    ],
)
def test_photos_get_it_by_default(channels, keys, stops):
    assert planned(random_images(24, 8, 8, channels), **keys).exposure == stops


def test_it_is_left_out_where_brightness_is_the_class():
    lamps = random_images(160, 8, 8, 3) // 16 + np.uint8([80, 110] * 80)[:, None, None, None]
    assert planned(lamps, copies="apart").exposure == 0


@pytest.mark.parametrize("keys", [{"exposure": 1}, {"augment": "exposure"}])
def test_floats_have_none(keys):
    with pytest.raises(InputError, match="exposure is for images of pixels"):
        planned(random_images(24, 3, 8, 8).astype("f"), **keys)
