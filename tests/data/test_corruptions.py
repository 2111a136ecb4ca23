import colorsys
import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import random_images, write_release

from boldsam.data import CORRUPTIONS, corrupt
from boldsam.data.corruptions import sets
from boldsam.errors import InputError

IMAGES = random_images(4, 32, 32, 3)
GREY = np.full((20, 32, 32, 3), 128, np.uint8)
FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def assert_within_rounding(actual, expected, reach=0.51):
    np.testing.assert_allclose(actual, np.clip(expected, 0, 255), rtol=0, atol=reach)


@pytest.mark.parametrize("severity, factor", list(enumerate([0.75, 0.5, 0.4, 0.3, 0.15], 1)))
def test_contrast_shrinks_each_channel_to_its_mean(severity, factor):
    mean = IMAGES.mean(axis=(1, 2), keepdims=True)
    assert_within_rounding(corrupt(IMAGES, "contrast", severity), (IMAGES - mean) * factor + mean)


@pytest.mark.parametrize("severity, added", list(enumerate([0.05, 0.1, 0.15, 0.2, 0.3], 1)))
def test_brightness_adds_to_the_value_in_hsv(severity, added):
    row = np.concatenate([IMAGES[0, 0], [[0, 0, 0], [255, 255, 255]]]).astype(np.uint8)
    colours = [colorsys.rgb_to_hsv(*pixel / 255) for pixel in row]
    expected = [colorsys.hsv_to_rgb(h, s, min(v + added, 1)) for h, s, v in colours]
    found = corrupt(row[None, None], "brightness", severity)[0, 0]
    assert_within_rounding(found, 255 * np.array(expected))


@pytest.mark.parametrize("severity, side", list(enumerate([30, 28, 27, 24, 20], 1)))
def test_pixelate_is_pillows_box_filter(severity, side):
    small = Image.fromarray(IMAGES[0]).resize((side, side), Image.Resampling.BOX)
    expected = np.asarray(small.resize((32, 32), Image.Resampling.BOX))
    assert_within_rounding(corrupt(IMAGES, "pixelate", severity)[0], 1.0 * expected, reach=1)


@pytest.mark.parametrize("severity, quality", list(enumerate([80, 65, 58, 50, 40], 1)))
def test_jpeg_is_pillows(severity, quality):
    Image.fromarray(IMAGES[1]).save(file := io.BytesIO(), "JPEG", quality=quality)
    np.testing.assert_array_equal(
        corrupt(IMAGES, "jpeg_compression", severity)[1], Image.open(file)
    )


def test_the_noises_have_their_distributions():
    level = 128 / 255
    for name, severity, std in [
        ("gaussian_noise", 1, 0.04),
        ("gaussian_noise", 5, 0.1),
        ("shot_noise", 1, (level / 500) ** 0.5),
        ("shot_noise", 5, (level / 50) ** 0.5),
    ]:
        values = corrupt(GREY, name, severity) / 255
        assert values.mean() == pytest.approx(level, abs=0.002)
        assert values.std() == pytest.approx(std, rel=0.02)
    values, counts = np.unique(corrupt(GREY, "impulse_noise", 5), return_counts=True)
    assert values.tolist() == [0, 128, 255]
    assert counts / GREY.size == pytest.approx([0.035, 0.93, 0.035], abs=0.003)


def test_defocus_spreads_a_point_over_its_disk():
    point, expected = np.zeros((1, 9, 9, 1), np.uint8), np.zeros((9, 9))
    point[0, 4, 4], expected[3:6, 3:6] = 252, 28
    np.testing.assert_array_equal(corrupt(point, "defocus_blur", 5)[0, ..., 0], expected)


@pytest.mark.parametrize(("severity", "zooms"), [(1, 7), (2, 12), (3, 16), (4, 21), (5, 26)])
def test_zoom_blur_averages_zooms_of_whole_pixels(severity, zooms):
    image = np.random.default_rng(0).integers(256, size=(32, 32)).astype(float)
    layers = [image]
    for factor in 1 + np.arange(zooms) * 0.010000001:
        side = int(np.ceil(32 / factor))
        middle = slice((32 - side) // 2, (32 + side) // 2)
        large = ndimage.zoom(image[middle, middle], factor, order=1, mode="nearest")
        layers.append(large[(len(large) - 32) // 2 :, (len(large) - 32) // 2 :][:32, :32])
    found = corrupt(image.astype(np.uint8)[None, ..., None], "zoom_blur", severity)
    assert_within_rounding(found[0, ..., 0], np.mean(layers, axis=0))


@pytest.mark.parametrize("name", [n for n in CORRUPTIONS if "blur" in n or "elastic" in n])
def test_moving_pixels_leaves_a_plain_image_alone(name):
    np.testing.assert_array_equal(corrupt(GREY[:2], name, 5), GREY[:2])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_it_follows_from_the_seed_and_grows_with_severity(name):
    found = corrupt(IMAGES, name, 5, seed=3)
    np.random.seed(1)
    np.testing.assert_array_equal(corrupt(IMAGES[:2], name, 5, seed=3), found[:2])
    assert np.array_equal(corrupt(IMAGES, name, 5, seed=4), found) == (name in FIXED)
    mild, harsh = (abs(corrupt(IMAGES, name, s) - 1.0 * IMAGES).mean() for s in (1, 5))
    assert 0 < mild < harsh or name == "elastic_transform"  # Its first level is the most skewed.


@pytest.mark.parametrize("shape", [(8, 8, 1), (5, 70, 3), (70, 66, 4), (1, 1, 1)], ids=str)
def test_any_images_keep_their_shape(shape):
    images = random_images(2, *shape)
    for name in CORRUPTIONS:
        found = corrupt(images, name)
        assert (found.shape, found.dtype) == (images.shape, np.uint8)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ((IMAGES, "gausian_noise"), "gaussian_noise"),
        ((IMAGES, "fog", 0), "from 1 to 5"),
        ((IMAGES, "fog", 1, -1), "seed"),
        ((IMAGES / 255, "fog"), "uint8"),
        ((IMAGES[0], "fog"), "height"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        corrupt(*arguments)


def test_a_set_is_generated_once_and_again_if_its_file_is_cut(monkeypatch):
    expected = [corrupt(IMAGES, "snow", severity) for severity in range(1, 6)]
    sets.generated(IMAGES, "snow")
    with monkeypatch.context() as patch:
        patch.delattr(sets, "corrupted_chunks")
        np.testing.assert_array_equal(sets.generated(IMAGES, "snow"), expected)
    os.truncate(*Path("cache/corrupted").glob("*.npy"), 200)
    (old := Path("cache/corrupted/snow-0.bytes")).touch()
    np.testing.assert_array_equal(sets.generated(IMAGES, "snow"), expected)
    assert not old.exists()
    assert not np.array_equal(sets.generated(255 - IMAGES, "snow"), expected)


@pytest.mark.parametrize("source", ["unpacked/CIFAR-10-C", "unpacked", "release.tar"])
def test_the_release_is_read_in_its_layout(source):
    stored = write_release(Path("unpacked/CIFAR-10-C"), IMAGES, [3, 1, 0, 2])
    with tarfile.open("release.tar", "w") as archive:
        archive.add("unpacked/CIFAR-10-C", "CIFAR-10-C")
    release = sets.Release(source)
    assert release.labels.tolist() == [[3, 1, 0, 2]] * 5
    for name in CORRUPTIONS:
        np.testing.assert_array_equal(release.images(name)[2], stored[name][8:12])


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda: os.remove("release/fog.npy"), "lacks fog.npy"),
        (lambda: os.truncate("release/fog.npy", 500), "cannot read fog.npy"),
        (lambda: np.save("release/fog.npy", IMAGES), "must hold 20 uint8 images"),
        (lambda: np.save("release/labels.npy", np.array([{}])), "pickled"),
        (lambda: os.rename("release", "moved"), "no corrupted images at"),
    ],
)
def test_a_damaged_release_is_refused(spoil, cause):
    write_release(Path("release"), IMAGES, [3, 1, 0, 2])
    spoil()
    with pytest.raises(InputError, match=cause):
        sets.Release("release")
