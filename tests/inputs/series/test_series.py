"""A long table, or arrays, as windows that cannot leak. Each row holds ± its own number."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import write_image_folders

import boldsam
from boldsam.errors import InputError
from boldsam.inputs.series.augmentation import augmented_series

pytestmark = pytest.mark.filterwarnings("ignore:.*looks like an identifier")


def log(rows=1200):
    time = np.arange(rows)
    columns = {"who": time // 200, "label": np.where(time % 200 < 90, "sit", "walk")}
    return pd.DataFrame(
        columns
        | {"a": (time + 0.5) * (-1) ** time, "b": np.random.default_rng(0).normal(size=rows)}
    )


def rows_in(examples):
    return abs(np.asarray(examples.inputs))[..., 0].astype(int)


def assert_no_row_is_shared(data):
    known, validation = boldsam.data.split(data, 0.2)
    rows = [set(rows_in(part).ravel()) for part in (known, validation, data.test)]
    assert all(rows) and sum(map(len, rows)) == len(set.union(*rows))


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_no_window_spans_two_groups_or_two_labels(name):
    frame = log()
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name)
    data = boldsam.data.load(name, label="label", group="who", window=50, hop=20, test_groups="4,5")
    starts = [0, 20, 40, 90, 110, 130, 150]
    for part, groups in [(data.train, range(4)), (data.test, (4, 5))]:
        first = np.add.outer(200 * np.array(groups), starts).ravel()
        assert (rows_in(part) == first[:, None] + np.arange(50)).all()
        assert (part.labels == (first % 200 >= 90)).all()
    assert data.columns == ("a", "b")
    assert_no_row_is_shared(data)


def test_without_groups_the_split_is_by_stretches_of_time():
    frame = log(4000).assign(label=np.arange(4000) // 2000).drop(columns="who")
    assert_no_row_is_shared(boldsam.data.load(frame, window=20, hop=2))


def windows():
    starts = np.random.default_rng(0).permutation(np.arange(0, 4000, 5))
    rows = log(4100)[["a", "b"]].to_numpy("f")[starts[:, None] + np.arange(20)]
    return {"x": rows, "y": starts // 2000}, starts


def test_overlapping_windows_in_an_npz_are_found_in_any_order():
    np.savez("w.npz", **windows()[0])
    assert_no_row_is_shared(boldsam.data.load("w.npz"))


def test_overlaps_are_found_though_each_sample_is_held_for_two_rows():
    arrays = windows()[0]
    np.savez("w.npz", x=arrays["x"].repeat(2, axis=1), y=arrays["y"])
    assert_no_row_is_shared(boldsam.data.load("w.npz"))


def test_rows_of_codes_are_not_taken_for_windows():
    codes = np.random.default_rng(0).integers(0, 2, (2000, 16))
    np.savez("codes.npz", x=codes, y=codes[:, 0])
    with warnings.catch_warnings(action="error"):
        data = boldsam.data.load("codes.npz")
    assert len(data.train) + len(data.test) == 2000


def test_a_group_that_is_shorter_than_a_window_is_named():
    frame = log()
    frame.loc[frame.index[-5:], "who"] = 77
    with pytest.warns(UserWarning, match="left out the groups 77"):
        boldsam.data.load(frame, group="who", window=20)


def test_an_npzs_groups_are_kept_and_can_be_named():
    arrays, starts = windows()
    np.savez("w.npz", **arrays, groups=np.array(list("pqrs"))[starts % 2000 // 500])
    data = boldsam.data.load("w.npz", test_groups=["q"])
    assert set(rows_in(data.test)[:, 0] % 2000 // 500) == {1} and len(data.test) == 200


def test_images_are_grouped_by_their_names():
    images = write_image_folders(Path("all"))
    data = boldsam.data.load("all/train", group=r"\d", test_groups="2")
    assert np.array_equal(data.test.inputs, [images["train", name][2] for name in ("cat", "dog")])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"window": 500}, "at most 110 rows in a row"),
        ({"hop": 5}, "give --window too"),
        ({"window": 2.5}, "count rows"),
        ({"window": 9, "test_groups": "0,1,2,3,4,5"}, "every group"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        boldsam.data.load(log(), group="who", **keys)


@pytest.mark.parametrize("name", ["shift", "stretch", "gain", "noise"])
def test_each_augmentation_changes_each_window_in_its_own_way(name):
    x = torch.linspace(0, 6, 50)[None, :, None].add(torch.arange(3)).sin().repeat(8, 1, 1)
    found, again = (augmented_series(x, [name], torch.Generator().manual_seed(0)) for _ in "ab")
    assert found.equal(again) and len(found.unique(dim=0)) == 8
    assert 0 < (found - x).abs().mean() < 0.5 and augmented_series(x, [], None).equal(x)
