import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from support import random_images, write_idx, write_image_folders

from boldsam.data import load
from boldsam.errors import InputError


def test_digits_keep_a_fifth_of_each_class_for_testing():
    data = load()
    assert (len(data.train), len(data.test), data.input_shape) == (1442, 355, (1, 8, 8))
    assert set(np.bincount(data.test.labels)) <= {34, 35, 36}


def test_digits_are_scikit_learns_whatever_a_caller_did_to_an_earlier_copy():
    digits = load_digits()
    load().test.inputs[:] = 0
    for label in range(10):
        expected = np.rint(digits.images[digits.target == label][4::5] * 255 / 16)
        test = load().test
        np.testing.assert_array_equal(test.inputs[test.labels == label, ..., 0], expected)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(suffix):
    arrays = write_idx(Path("mine/MNIST/raw"), suffix=suffix)
    data = load("mine")
    np.testing.assert_array_equal(data.train.inputs[..., 0], arrays["train-images-idx3-ubyte"])
    np.testing.assert_array_equal(data.test.labels, arrays["t10k-labels-idx1-ubyte"])
    assert data.input_shape == (1, 6, 5) and len(data.classes) == 10


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("kept", [0, 10, 500])
def test_a_cut_idx_file_is_named_even_once_cached(suffix, kept):
    write_idx(Path("idx"), suffix=suffix)
    load("idx")
    os.truncate(f"idx/train-images-idx3-ubyte{suffix}", kept)
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte\S* is cut short"):
        load("idx")


def test_a_missing_idx_file_is_named():
    write_idx(Path("idx"))
    os.remove("idx/t10k-labels-idx1-ubyte.gz")
    with pytest.raises(InputError, match="lacks t10k-labels-idx1-ubyte"):
        load("idx")


def write_cifar(hundred):
    """An unpacked folder and its archive. Returns the training images, [n, 32, 32, 3]."""
    folder, prefix = Path("unpacked"), "fine_" * hundred
    folder.mkdir()
    batches = (
        ["train", "test"] if hundred else [*(f"data_batch_{n}" for n in "12345"), "test_batch"]
    )
    images = random_images(len(batches), 2, 32, 32, 3)
    files = {"meta" if hundred else "batches.meta": {f"{prefix}label_names": ["apple", "bee"]}}
    for name, batch in zip(batches, images, strict=True):
        planes = batch.transpose(0, 3, 1, 2).reshape(2, 3072)
        files[name] = {
            b"data": planes,
            f"{prefix}labels".encode(): [1, 0],
            b"coarse_labels": [0, 0],
        }
    for name, content in files.items():
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(folder)
    return np.concatenate(images[:-1])


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("source", ["unpacked", "cifar.tar.gz"])
def test_cifar(hundred, source):
    images = write_cifar(hundred)
    data = load(source)
    np.testing.assert_array_equal(data.train.inputs, images)
    assert (data.classes, data.test.labels.tolist()) == (("apple", "bee"), [1, 0])


def test_a_cut_cifar_archive_is_named():
    write_cifar(hundred=False)
    os.truncate("cifar.tar.gz", 9000)
    with pytest.raises(InputError, match=r"cifar\.tar\.gz is cut short"):
        load("cifar.tar.gz")


def test_a_cifar_pickle_runs_no_code():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    write_cifar(hundred=False)
    Path("unpacked/test_batch").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(InputError, match="only arrays are allowed"):
        load("unpacked")
    assert not Path("ran").exists()


def test_image_folders_as_a_desktop_leaves_them():
    images = write_image_folders(Path("pets"), ["dog", "cat"])
    for litter in ("train/.DS_Store", "train/cat/._0.png", "test/dog/Thumbs.db", "notes.txt"):
        Path("pets", litter).write_text("not an image")
    os.rename("pets/train/cat/0.png", "pets/train/cat/0.PNG")
    data = load("pets")
    assert data.classes == ("cat", "dog")
    np.testing.assert_array_equal(data.train.inputs[data.train.labels == 0], images["train", "cat"])
    np.testing.assert_array_equal(data.test.inputs[data.test.labels == 1], images["test", "dog"])


def test_a_class_missing_from_the_test_folder_shifts_no_label():
    write_image_folders(Path("pets"))
    shutil.rmtree("pets/test/cat")
    assert set(load("pets").test.labels) == {1}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: os.truncate("pets/test/dog/3.png", 60), r"cannot read the image .*3\.png"),
        (lambda: os.rename("pets/test/dog", "pets/test/dogs"), "dogs is a class with no images"),
        (lambda: os.rename("pets/test/dog/3.png", "pets/test/3.png"), r"3\.png has no class"),
    ],
)
def test_a_mistake_in_image_folders_is_named(spoil, message):
    write_image_folders(Path("pets"))
    spoil()
    with pytest.raises(InputError, match=message):
        load("pets")


def test_among_formats_in_one_folder_the_first_in_the_table_is_read():
    write_image_folders(Path("all"))
    Path("all/train.csv").write_text(
        "a,kind\n" + "".join(f"{n * 7 % 10},{'xy'[n % 2]}\n" for n in range(10))
    )
    with pytest.warns(UserWarning, match="left out .*train.csv: the class folders are read"):
        assert load("all").input_shape == (3, 8, 8)
    assert load("all", label="kind").columns == ("a",)
    write_idx(Path("all"))
    assert load("all").input_shape == (1, 6, 5)
    with pytest.raises(InputError, match="is no CSV"):
        load("all", label="kind")
