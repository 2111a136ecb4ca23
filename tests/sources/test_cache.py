import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import write_image_folders

from boldsam.data import load
from boldsam.examples.labelled import digest_of


@pytest.fixture
def first():
    write_image_folders(Path("pets"))
    return load("pets")


def cached(suffix):
    (path,) = Path("cache/decoded").glob(f"*{suffix}")
    return path


def replace(path, content):
    """Writing in place would change the data that is mapped already."""
    path.unlink()
    path.write_bytes(content)


def test_images_are_decoded_once_and_again_when_one_changes(first, monkeypatch):
    digest = digest_of(first)
    with monkeypatch.context() as patch:
        patch.delattr(Image, "open")
        np.testing.assert_array_equal(load("pets").train.inputs, first.train.inputs)
    Image.new("L", (8, 8), 7).save("pets/train/cat/0.png")
    assert (load("pets").train.inputs[0] == 7).all()
    assert digest_of(first) == digest and len(list(Path("cache/decoded").iterdir())) == 2


def test_numpy_and_json_can_read_the_cache(first):
    parts = first.train, first.test
    assert np.array_equal(np.load(cached(".npy")), np.concatenate([p.inputs for p in parts]))
    labels = json.loads(cached(".json").read_text())["labels"]
    assert labels == [*first.train.labels, *first.test.labels]
    assert not first.train.inputs.flags.writeable


@pytest.mark.parametrize(
    ("suffix", "spoil"),
    [
        (".npy", lambda content: content[:-50] + bytes(50)),
        (".npy", lambda content: content[:-50]),
        (".npy", lambda content: b""),
        (".npy", lambda content: content.replace(b"|u1", b"|i1", 1)),
        (".npy", lambda content: content.replace(b"False", b"True ", 1)),
        (".npy", lambda content: content.replace(b"}", b"(", 1)),
        (".json", lambda content: content[:-50] + bytes(50)),
        (".json", lambda content: content.replace(b'"labels": [0', b'"labels": [1')),
        (".json", lambda content: b"[]"),
    ],
)
def test_a_damaged_cache_is_rebuilt(first, suffix, spoil):
    content = cached(suffix).read_bytes()
    assert spoil(content) != content
    replace(cached(suffix), spoil(content))
    assert digest_of(load("pets")) == digest_of(first)
    assert cached(suffix).read_bytes() == content


@pytest.mark.parametrize("suffix", [".npy", ".json"])
def test_halves_from_two_writers_are_never_read_together(first, suffix):
    earlier = cached(suffix).read_bytes()
    Image.new("L", (8, 8), 7).save("pets/train/cat/0.png")
    changed = digest_of(load("pets"))
    replace(cached(suffix), earlier)
    assert digest_of(load("pets")) == changed != digest_of(first)


def test_the_files_of_the_earlier_format_are_removed(first):
    shutil.copytree("pets", "more")
    (old := Path("cache/decoded/0123.rows")).touch()
    load("more")
    assert not old.exists() and len(list(Path("cache/decoded").iterdir())) == 4
