"""NPZ, Parquet and torch's Datasets."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from support import random_images
from torch.utils.data import IterableDataset, Subset, TensorDataset

from boldsam.data import from_dataset, load
from boldsam.errors import InputError

IMAGES, LABELS = random_images(20, 6, 5, 3), np.arange(20) % 2


def assert_holds_them(data, inputs=IMAGES):
    for part, rows in [(data.train, slice(15)), (data.test, slice(15, None))]:
        np.testing.assert_array_equal(part.inputs, inputs[rows])
        np.testing.assert_array_equal(part.labels, LABELS[rows])


@pytest.mark.parametrize(
    ("names", "x", "y"),
    [
        ("x_train y_train x_test y_test", IMAGES, LABELS),
        ("train_images train_labels test_images test_labels", IMAGES, LABELS[:, None]),
        ("X_train y_train X_val y_val", IMAGES.transpose(0, 3, 1, 2), np.eye(2)[LABELS]),
        ("x y x_test y_test", IMAGES.astype(int), np.array(["a", "b"])[LABELS]),
    ],
)
def test_npz(names, x, y):
    np.savez_compressed(
        "set", **dict(zip(names.split(), [x[:15], y[:15], x[15:], y[15:]], strict=True))
    )
    assert_holds_them(load("set.npz"))


def test_a_missing_label_in_an_npz_is_a_gap():
    np.savez("a.npz", x=np.arange(30.0)[:, None], y=["on", "off", "NA"] * 10)
    with pytest.warns(UserWarning, match="10 of the 30 examples .* have no label"):
        data = load("a.npz")
    assert list(data.classes) == ["off", "on"] and len(data.train) + len(data.test) == 20
    assert (data.train.inputs[:, 0] % 3 == 1 - data.train.labels).all()
    with pytest.warns(UserWarning, match="counts as a class"):
        assert "NA" in load("a.npz", reader=2).classes


def test_npz_of_features_with_class_names():
    np.savez("set", x=np.arange(60.0).reshape(20, 3), y=LABELS, classes=["no", "yes"])
    data = load("set.npz")
    assert (data.input_shape, data.classes, len(data.test)) == ((3,), ("no", "yes"), 4)
    np.testing.assert_array_equal(data.train.inputs[:, 0] % 2, data.train.labels)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES}, "needs the arrays x and y.* arr_0"),
        ({"x": IMAGES, "y": LABELS[:7]}, "needs 20 labels"),
        ({"x": np.array([[1.0], [np.nan]]), "y": [0, 1]}, "example 1 .* not finite"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "no array of numbers"),
    ],
)
def test_a_mistake_in_an_npz_is_named(arrays, message):
    np.savez("set", **arrays)
    with pytest.raises(InputError, match=message):
        load("set.npz")


def write_shard(name, rows, labels=LABELS, spoil=None):
    def png(at):
        Image.fromarray(IMAGES[at]).save(content := io.BytesIO(), "png")
        return {"bytes": content.getvalue()[: 40 if at == spoil else None], "path": None}

    features = {"img": {"_type": "Image"}, "label": {"names": ["z", "a"], "_type": "ClassLabel"}}
    table = pyarrow.table(
        {"img": list(map(png, rows)), "label": labels[rows]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    Path("set/data").mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, f"set/data/{name}.parquet")


def test_parquet_as_the_hub_stores_it():
    write_shard("train-00000-of-00002", range(9))
    write_shard("train-00001-of-00002", range(9, 15))
    write_shard("test-00000-of-00001", range(15, 20))
    assert_holds_them(data := load("set"))
    assert data.classes == ("z", "a")


def test_a_mistake_in_parquet_is_named():
    write_shard("train", range(9), spoil=4)
    with pytest.raises(InputError, match=r"image in \S*train\.parquet, row 4"):
        load("set")
    write_shard("train", range(9), LABELS - 1)
    with pytest.raises(InputError, match=r"row 0 \(from 0\) is -1"):
        load("set")
    os.truncate("set/data/train.parquet", 500)
    with pytest.raises(InputError, match="cut short"):
        load("set")


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


@pytest.mark.parametrize(
    "item",
    [
        lambda x, y: (Image.fromarray(x), y),
        lambda x, y: (torch.tensor(x).permute(2, 0, 1), torch.tensor(y)),
        lambda x, y: {"image": x, "label": "ab"[y]},
    ],
)
def test_datasets_of_images(item):
    items = list(map(item, IMAGES, LABELS))
    assert_holds_them(from_dataset(Subset(items, range(15)), Stream(items[15:])))


def test_a_dataset_of_floats_is_left_as_it_is():
    whole = TensorDataset(x := torch.randn(20, 2, 7), torch.tensor(LABELS))
    whole.classes = ["no", "yes"]
    data = from_dataset(Subset(whole, range(15)), Subset(whole, range(15, 20)))
    assert_holds_them(data, x.numpy())
    assert data.classes == ("no", "yes") and not data.standardize


def test_a_random_transform_gets_a_warning():
    class Jittered(TensorDataset):
        def __getitem__(self, at):
            return torch.randn(3), at % 2

    with pytest.warns(UserWarning, match="random transform"):
        from_dataset(Jittered(torch.zeros(20)))


def test_each_datasets_labels_follow_its_own_class_names():
    def named(classes):
        dataset = TensorDataset(
            torch.tensor([[float(ord(c))] for c in classes * 3]),
            torch.arange(len(classes)).repeat(3),
        )
        dataset.classes = list(classes)
        return dataset

    data = from_dataset(Subset(named("ab") + named("bc"), range(1, 12)), named("bc"))
    for part in (data.train, data.test):
        assert [ord(data.classes[label]) for label in part.labels] == part.inputs[:, 0].tolist()


def test_a_dataset_whose_inputs_are_empty_is_refused():
    with pytest.raises(InputError, match=r"not float32 of shape \[10, 0\]"):
        from_dataset([(np.zeros(0), at % 2) for at in range(10)])


@pytest.mark.parametrize("absent", [-1, None, "column"])
def test_a_parquet_test_split_with_no_labels_is_left_out(absent):
    write_shard("train", range(15))
    write_shard("test", range(5), np.full(20, -1 if absent else None))
    if absent == "column":
        path = "set/data/test.parquet"
        parquet.write_table(parquet.read_table(path, columns=["img"]), path)
    with pytest.warns(UserWarning, match=r"test\.parquet: it has no labels"):
        assert (len(load("set").train), len(load("set").test)) == (12, 3)
    write_shard("validation", range(15, 20))
    with pytest.warns(UserWarning, match="it has no labels"):
        assert_holds_them(load("set"))
