"""Image files as cameras and drawing programs save them."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import random_images, write_image_folders

import boldsam
from boldsam.errors import InputError
from boldsam.inputs.images.decoding import IMAGE_FILES, read_image


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_pillow_turns_it(orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(random_images(1, 4, 6, 3)[0]).save(path := Path(f"a.{suffix}"), exif=exif)
    with Image.open(path) as image:
        assert np.array_equal(read_image(path, set()), ImageOps.exif_transpose(image))


def test_a_mistyped_exif_tag_does_no_harm():
    maker_as_a_ratio, turned = (
        struct.pack("<HHII", 271, 5, 1, 38),
        struct.pack("<HHII", 274, 3, 1, 6),
    )
    tags = (
        b"II*\0"
        + struct.pack("<IH", 8, 2)
        + maker_as_a_ratio
        + turned
        + struct.pack("<3I", 0, 1, 2)
    )
    Image.new("RGB", (6, 4)).save("a.jpg", exif=b"Exif\0\0" + tags)
    assert read_image(Path("a.jpg"), set()).shape == (6, 4, 3)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_black_drawing_on_a_transparent_ground_shows(mode):
    drawing = Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8))
    drawing.convert(mode).save("a.png")
    assert read_image(Path("a.png"), set())[0, :, 0].tolist() == [0, 255]


def test_sixteen_bits_are_read_whole():
    levels = np.array([[0, 0x8000, 0xFFFF]], np.uint16)
    Image.fromarray(levels).save("a.png")
    Path("a.pgm").write_bytes(b"P5 3 1 65535\n" + levels.astype(">u2").tobytes())
    for name in ("a.png", "a.pgm"):
        assert read_image(Path(name), set()).ravel().tolist() == [0, 0x8000, 0xFFFF]


def test_a_link_in_a_circle_finds_each_image_once():
    Path("in/deep").mkdir(parents=True)
    Path("in/deep/a.png").touch()
    Path("in/deep/back").symlink_to("..")
    assert IMAGE_FILES.at(Path("in")) == [Path("in/deep/a.png")]


def test_no_file_leaves_a_data_set_in_silence():
    write_image_folders(Path("pets"))
    Path("pets/train/cat/0.png").rename("pets/train/cat/0")
    with pytest.warns(UserWarning, match="skipped 1 of 24 files"):
        boldsam.data.load("pets")
    Path("pets/train/cat/0").unlink()
    Path("pets/train/cat/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"IMG_1\.HEIC"):
        boldsam.data.load("pets")


def test_images_that_all_decode_alike_are_refused():
    write_image_folders(Path("faint"))
    for alpha, path in enumerate(Path("faint").rglob("*.png")):
        Image.new("LA", (4, 4), (255, alpha)).save(path)
    with pytest.raises(InputError, match="the same pixels"):
        boldsam.data.load("faint")
