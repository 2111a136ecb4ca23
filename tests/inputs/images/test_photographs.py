import os
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import random_images, write_image_folders

import boldsam
from boldsam.data import load
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.recipe import Recipe
from boldsam.splits.division import parts_of


def write(root, images, save=lambda pixels, path, at: Image.fromarray(pixels).save(f"{path}.png")):
    for at, pixels in enumerate(images):
        Path(root, "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        save(pixels, Path(root, "ab"[at % 2], str(at)), at)


def save_messily(pixels, path, at):
    image, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    [
        lambda: image.convert("RGB").save(f"{path}.BMP"),
        lambda: image.convert("RGBA").save(f"{path}.PNG"),
        lambda: image.convert("P").save(f"{path}.gif"),
        lambda: image.convert("LA").save(f"{path}.tiff"),
        lambda: Image.fromarray(pixels.astype(np.uint16) * 257).save(f"{path}.png"),
        lambda: image.rotate(90, expand=True).save(f"{path}.png", exif=turned),
        lambda: image.save(f"{path}.webp", lossless=True),
    ][at % 7]()
    path.with_name(f"._{path.name}.png").write_text("litter")


@pytest.mark.parametrize("size", [None, 5])
def test_a_messy_copy_is_the_same_data(size):
    images = random_images(42, 9, 7)
    write("clean", images)
    write("messy", images, save_messily)
    Path("messy/.ipynb_checkpoints").mkdir()
    clean, messy = (load(name, image_size=size) for name in ("clean", "messy"))
    assert messy.input_shape == ((1, 5, 5) if size else (1, 9, 7))
    assert digest_of(messy) == digest_of(clean)


def test_one_colour_image_makes_the_earlier_grey_ones_colour():
    grey, colour = random_images(9, 4, 4), random_images(1, 4, 4, 3)
    write("set/train", [*grey, *colour])
    write("set/test", grey[:2])
    inputs = load("set").train.inputs
    np.testing.assert_array_equal(inputs[[0, -1]], [np.dstack([grey[0]] * 3), colour[0]])


def test_mixed_sizes_are_scaled_and_cropped_to_the_centre():
    def framed(height, width):
        pixels = np.zeros((height, width), np.uint8)
        pixels[:, (width - height) // 2 - 4 : (width + height) // 2 + 4] = height % 256
        return pixels

    write("set", [framed(height, 2 * height) for height in range(200, 240, 4)])
    assert load("set").input_shape == (1, 45, 90)
    data = load("set", image_size=64)
    assert not np.ptp(data.train.inputs, axis=(1, 2, 3)).any()
    assert load("set", image_size="12x8").input_shape == (1, 8, 12)


def test_with_no_test_folder_a_fifth_of_each_class_is_set_aside_at_any_size():
    write("set", [np.full((8, 8), at, np.uint8) for at in range(50)])
    large, small = load("set"), load("set", image_size=3)
    assert np.bincount(large.test.labels).tolist() == [5, 5]
    train, test = ({*part.inputs.ravel()} for part in (large.train, large.test))
    assert train | test == set(range(50)) and not train & test
    assert {*small.test.inputs.ravel()} == test


def test_a_validation_folder_stands_in_for_the_test_folder():
    write_image_folders(Path("pets"))
    expected = digest_of(load("pets"))
    os.rename("pets/test", "pets/Val")
    assert digest_of(load("pets")) == expected


def test_a_class_with_no_training_images_is_kept_with_a_warning():
    write_image_folders(Path("pets"), ["ant", "cat", "dog"])
    shutil.rmtree("pets/train/ant")
    with pytest.warns(UserWarning, match="ant has no training images"):
        data = load("pets")
    assert data.classes == ("ant", "cat", "dog") and set(data.train.labels) == {1, 2}


def test_an_empty_class_is_named():
    write_image_folders(Path("pets"))
    load("pets")
    Path("pets/train/fox").mkdir()
    with pytest.raises(InputError, match="fox is empty"):
        load("pets")


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_an_image_past_the_limit_is_named_from_its_header(side):
    write_image_folders(Path("pets"))
    content = bytearray((path := Path("pets/train/dog/2.png")).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"2\.png has over 80 million pixels"):
        load("pets")


def test_loading_and_splitting_hold_no_copy_of_the_images(monkeypatch):
    monkeypatch.setattr("boldsam.examples.rows._CHUNK_VALUES", 1 << 14)
    write("set", random_images(200, 4, 4, 3))
    load("set")
    tracemalloc.start()
    data = load("set", image_size=128)
    train, _ = parts_of(data, Recipe(holdout=0.1))
    Standardization.fit(train.inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.train.inputs.nbytes / 5


def test_data_loads_with_a_warning_if_the_cache_cannot_be_written(monkeypatch):
    write("set", random_images(10, 4, 4))
    expected = digest_of(load("set"))
    Path("file").touch()
    monkeypatch.setenv("BOLDSAM_CACHE", "file/cache")
    with pytest.warns(UserWarning, match="not cached"):
        assert digest_of(load("set")) == expected


def test_parts_are_told_from_classes():
    write("set/training_set", random_images(10, 4, 4))
    write("set/test_set", random_images(4, 4, 4, seed=1))
    assert (load("set").classes, len(load("set").test)) == (("a", "b"), 4)
    os.rename("set/training_set/a", "set/training_set/train")
    assert load("set/training_set").classes == ("b", "train")
    os.rename("set/test_set", "set/bus")
    with pytest.raises(InputError, match="may be a class"):
        load("set")


def test_copies_of_an_image_stay_on_one_side():
    write("set", [*random_images(20, 4, 4)] * 3)
    data = load("set")
    train, test = ({image.tobytes() for image in part.inputs} for part in (data.train, data.test))
    assert len(test) == 4 and not train & test


def test_runs_inside_the_folder_are_no_class():
    write("set", random_images(10, 4, 4))
    write("set/runs/first", random_images(2, 4, 4))
    Path("set/runs/first/run.json").touch()
    assert load("set").classes == ("a", "b")


def test_other_images_are_scored_at_the_size_and_in_the_colours_of_the_run():
    write("own", random_images(20, 8, 8, 3))
    write("other", random_images(6, 12, 20, 3)[..., 0])
    run = boldsam.train(data="own", model="mlp", width=8, epochs=1, out="run", quiet=True)
    with pytest.warns(UserWarning, match="in 6 of 6 images"):
        assert boldsam.evaluate(run.path, data="other")["examples"] == 6
