"""Reading keeps what tells the classes apart, or says what it dropped."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from support import FIXTURES, preprocessing_of, random_images

import boldsam
from boldsam import engine
from boldsam.data import from_dataset, load
from boldsam.data.from_recipe import loaded
from boldsam.errors import InputError
from boldsam.inputs.images.depth import range_for
from boldsam.inputs.images.standardization import Standardization

LEVELS = random_images(20, 6, 6).astype(np.int32)
PLAIN = Standardization([0], [1])


def write(images, suffix="png", root="set"):
    paths = [
        Path(root, "train" if at < 16 else "test", "ab"[at % 2], f"{at:02}.{suffix}")
        for at in range(len(images))
    ]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def in_order(data):
    """`write`'s order, from that of the folders."""
    parts = [part.inputs[..., 0] for part in (data.train, data.test)]
    return np.concatenate([np.stack(np.split(p, 2), 1).reshape(p.shape) for p in parts])


@pytest.mark.parametrize(
    ("low", "step", "dtype", "suffix"),
    [
        (0, 4, np.uint16, "png"),
        (0, 16, np.uint16, "png"),
        (0, 256, np.uint16, "tiff"),
        (30208, 2, np.uint16, "png"),
        (-1024, 16, np.int32, "tiff"),
        (0, 2**-8, np.float32, "tiff"),
    ],
)
def test_the_values_in_use_fill_the_levels_in_training_and_in_predictions(low, step, dtype, suffix):
    paths = write((low + step * LEVELS).astype(dtype), suffix)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"in 8 bits, with one level for every {step:g}"):
            data = load("set")
    assert data.pixel_range == (low, low + 256 * step) and np.array_equal(in_order(data), LEVELS)
    fitted = preprocessing_of(data)
    assert np.array_equal(list(fitted.examples(paths, (1, 6, 6))), LEVELS[..., None])


@pytest.mark.filterwarnings("ignore:the images hold")
def test_a_hot_pixel_is_clipped_and_takes_no_levels_from_the_others():
    values, expected = (4 * LEVELS).astype(np.uint16), LEVELS.copy()
    values[:, 2, 3], expected[:, 2, 3] = 65535, 255
    write(values)
    assert np.array_equal(in_order(load("set")), expected)
    assert loaded("set", boldsam.Recipe(reader=2)).pixel_range == (0, 65536)


@pytest.mark.filterwarnings("error")
def test_values_that_fit_eight_bits_lose_nothing():
    write(LEVELS.astype(np.uint16))
    assert np.array_equal(in_order(load("set")), LEVELS)


@pytest.mark.parametrize(
    ("least", "most", "expected"),
    [(3, 4095, [0, 4096]), (0, 4096, [0, 8192]), (7, 7, [0, 256]), (1000, 1200, [960, 1216])],
)
def test_a_range_is_coarse(least, most, expected):
    assert range_for(least, most, True) == expected


@pytest.mark.filterwarnings("ignore:the images hold")
def test_datasets_and_parquet_keep_the_depth_too():
    paths = write((16 * LEVELS).astype(np.uint16))
    items = [(Image.open(io.BytesIO(path.read_bytes())), at % 2) for at, path in enumerate(paths)]
    columns = {"image": [path.read_bytes() for path in paths], "label": [0, 1] * 10}
    parquet.write_table(pyarrow.table(columns), "set.parquet")
    for data in (from_dataset(items), load("set.parquet")):
        found = {x.tobytes() for part in (data.train, data.test) for x in part.inputs}
        assert found == {x.tobytes() for x in LEVELS.astype(np.uint8)}


@pytest.mark.filterwarnings("ignore:the images hold")
def test_a_run_and_its_file_read_other_scans_with_the_range_of_training():
    write((16 * LEVELS).astype(np.uint16))
    run = boldsam.train(data="set", image_size=4, epochs=1, width=8, quiet=True)
    packed = engine.load(file := run.export("m.safetensors"))
    own = sorted(Path("set/test").rglob("*.png"))
    stored = load("set", image_size=4).test.inputs
    assert np.array_equal(packed.probabilities(own), packed.probabilities(stored))
    # By themselves, these dark ones would be stretched.
    write((16 * (LEVELS // 8)).astype(np.uint16), root="dark")
    write((LEVELS // 8).astype(np.uint8), root="plain")
    expected = boldsam.evaluate(run, "plain")["nll"]
    for model, data in [(run, "dark"), (file, "dark"), (run, load("dark", image_size=4))]:
        assert boldsam.evaluate(model, data)["nll"] == pytest.approx(expected, rel=0.02)
    with pytest.warns(UserWarning, match="were clipped"):
        packed.predict(np.full((6, 6), 5000, np.uint16))


def test_format_2_opens_with_its_range():
    scan = (16 * LEVELS[0]).astype(np.uint16)
    run = boldsam.Run(FIXTURES / "deep-run-v2")
    expected = boldsam.load(run)(run.preprocess(LEVELS[:1, ..., None].astype(np.uint8))).softmax(1)
    for path in (FIXTURES / "packed-deep-v2.safetensors", run.export("m.safetensors")):
        found = engine.load(path).probabilities(Image.fromarray(scan))
        np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def test_a_model_with_no_range_takes_the_top_bits_and_says_so():
    (path,) = write((256 * LEVELS[:1] + 1).astype(np.uint16))
    with pytest.warns(UserWarning, match="only the top 8 of 16 bits"):
        assert np.array_equal(list(PLAIN.examples(path, (1, 6, 6))), LEVELS[:1, ..., None])
    with pytest.raises(InputError, match="no range for 32-bit pixels"):
        list(PLAIN.examples(Image.new("F", (6, 6)), (1, 6, 6)))


def deep_colour_file(values, kind):
    """Return a file of 16-bit colour, which Pillow cannot write."""
    height, width, channels = values.shape
    if kind == "ppm":
        return b"P6 %d %d 65535\n" % (width, height) + values.astype(">u2").tobytes()
    if kind == "png":
        header = struct.pack(">2I5B", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
        return b"\x89PNG\r\n\x1a\n" + b"".join(
            struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
            for part in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
        )
    order, is_deflated = kind[0], "deflated" in kind
    strip = values.astype(order + "u2").tobytes()
    strip = zlib.compress(strip) if is_deflated else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_deflated else 1, 262: 2, 273: 110}
    tags |= {277: channels, 279: len(strip)}
    entries = b"".join(struct.pack(order + "2HI2H", tag, 3, 1, v, 0) for tag, v in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(order + "HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + strip


@pytest.mark.filterwarnings("ignore:the images hold")
@pytest.mark.parametrize(
    ("kind", "bits", "alpha"),
    [
        *[("png", 10, 0), ("png", 12, 1), ("ppm", 14, 0)],
        *[
            ("< tiff", 12, 0),
            ("> tiff", 10, 0),
            ("< deflated tiff", 14, 0),
            ("> deflated tiff", 10, 0),
        ],
    ],
)
def test_colour_of_over_8_bits_keeps_its_detail_except_for_an_earlier_run(kind, bits, alpha):
    levels = random_images(20, 6, 6, 3)
    levels[0] = levels[0, ..., :1]  # The first is grey.
    values = levels.astype(np.uint16) << bits - 8
    paths = write(levels, kind.split()[-1])
    for path, own in zip(paths, values, strict=True):
        path.write_bytes(
            deep_colour_file(np.dstack([own, *[np.full((6, 6), 65535)] * alpha]), kind)
        )
    data = load("set")
    assert data.pixel_range == (0, 1 << bits) and np.array_equal(
        data.train.inputs[:8], levels[:16:2]
    )
    fitted = preprocessing_of(data)
    for given in (paths, values, map(Image.open, paths)):
        assert np.array_equal(list(fitted.examples(given, (3, 6, 6))), levels)
    with pytest.warns(UserWarning, match="top 8 bits of each colour"):
        old = loaded("set", boldsam.Recipe(reader=2))
    assert np.array_equal(old.train.inputs[1], Image.open(paths[2]).convert("RGB"))


@pytest.mark.filterwarnings("ignore:in .* images")
@pytest.mark.parametrize(
    ("sizes", "expected", "earlier"),
    [
        ([(100, 400), (110, 430), (90, 370)], (32, 128), 64),
        ([(900, 30)], (480, 16), 30),
        ([(240, 320)], (55, 73), 64),
        ([(240, 320), (320, 240), (200, 300), (300, 300)], (64, 64), 64),
    ],
)
def test_the_default_size_follows_the_shape_except_for_an_earlier_run(sizes, expected, earlier):
    write([np.full(sizes[at % len(sizes)], at, np.uint8) for at in range(20)])
    assert load("set").input_shape[1:] == expected
    assert loaded("set", boldsam.Recipe(reader=2)).input_shape[1:] == (earlier, earlier)


def frames(path):
    Image.new("L", (6, 6)).save(path, save_all=True, append_images=[Image.new("L", (6, 6), 99)])


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.png", Image.new("L", (12, 6)).save, "the edges were cut off, to fill 6×6"),
        ("a.png", Image.new("RGBA", (6, 6), (255, 255, 255, 9)).save, "drops the alpha channel"),
        ("a.gif", frames, "only the first frame"),
        ("a.tiff", frames, "only the first frame"),
        ("a.png", frames, "only the first frame"),
        ("a.tiff", Image.new("RGBX", (6, 6)).save, "the channels beyond the colours"),
    ],
)
def test_what_is_dropped_is_said_once_in_training_and_in_predictions(name, save, message):
    paths = write(LEVELS.astype(np.uint8))
    save(odd := Path("set/train/a", name))
    for read in (
        lambda: load("set"),
        lambda: load("set"),
        lambda: list(PLAIN.read_all([*paths, odd], (1, 6, 6))),
        lambda: list(PLAIN.examples([*paths, odd], (1, 6, 6))),
    ):
        with pytest.warns(
            UserWarning, match=rf"in 1 of 21 images, such as \S*{name}, .*{message}"
        ) as said:
            read()
        assert len(said) == 1


def test_a_gif_that_was_loaded_and_closed_is_read():
    Image.new("L", (6, 6), 9).save("a.gif")
    with Image.open("a.gif") as image:
        image.load()
    assert np.array_equal(list(PLAIN.examples(image, (1, 6, 6))), np.full((1, 6, 6, 1), 9))


@pytest.mark.filterwarnings("ignore:in 20 of 20 images")
def test_a_run_with_no_range_gets_none_when_it_reads_its_data_again():
    write((256 * LEVELS + 1).astype(np.uint16))
    data = loaded("set", boldsam.Recipe(), PLAIN)
    assert data.pixel_range is None and np.array_equal(in_order(data), LEVELS)


def test_a_grey_model_says_that_it_drops_colours():
    with pytest.warns(UserWarning, match="the colours were dropped"):
        list(PLAIN.examples(random_images(1, 6, 6, 3), (1, 6, 6)))


@pytest.mark.filterwarnings("error")
def test_nothing_is_said_of_what_holds_nothing():
    images = [Image.new("RGBA", (6, 6), "grey"), Image.new("L", (600, 601))]
    assert len(list(PLAIN.examples(images, (1, 6, 6)))) == 2
