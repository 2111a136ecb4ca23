"""CSV files that are named by their class. A row holds its file's number, and then ± its own."""

from pathlib import Path

import pytest

from boldsam.data import load, split
from boldsam.errors import InputError


def write(names, header="file,row\n", rows=15, end=""):
    for number, name in enumerate(names):
        (path := Path("set", name + ".csv")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            header + "".join(f"{number}.5,{at * (-1) ** at}.5{end}\n" for at in range(rows))
        )


def files_in(examples):
    return set(examples.inputs[..., 0].astype(int).ravel().tolist())


RECORDINGS = [f"{name}/{who}_1" for name in ("shake", "wave") for who in range(10)]


@pytest.mark.parametrize("keys", [{}, {"window": 4}])
def test_a_file_for_each_class(keys):
    write(["bus", "train"], rows=200)
    data = load("set", **keys)
    assert (data.classes, data.columns) == (("bus", "train"), ("file", "row"))
    for part in (data.train, data.test):
        assert (part.labels + 0.5 == part.inputs[..., 0].T).all() and len(set(part.labels)) == 2


@pytest.mark.parametrize("header", ["file,row\n", ""])
@pytest.mark.parametrize(("keys", "each"), [({}, 15), ({"window": 6, "time": "none"}, 4)])
def test_a_recording_stays_whole(header, keys, each):
    write(RECORDINGS, header)
    data = load("set", **keys)
    parts = [*split(data, 0.25), data.test]
    assert data.classes == ("shake", "wave") and sum(map(len, parts)) == 20 * each
    assert [len(files_in(part)) for part in parts] == [12, 4, 4]
    assert (data.train.labels == data.train.inputs[..., 0].T // 10).all()


def test_train_and_test_folders_are_kept():
    write([f"{part}/{name}/1" for part in ("train", "test") for name in "ab"])
    data = load("set", window=5)
    assert (files_in(data.train), files_in(data.test)) == ({0, 1}, {2, 3})


def test_recordings_are_grouped_by_their_names():
    write(RECORDINGS)
    assert files_in(load("set", window=5, time="none", group="^(.)_", test_groups="3").test) == {
        3,
        13,
    }


def test_files_with_a_column_of_labels_are_recordings():
    write([f"day{at}" for at in range(5)], "file,row,label\n", end=",on")
    data = load("set", window=5, time="none")
    assert data.classes == ("on",) and len(files_in(data.test) - files_in(data.train)) == 1


def test_a_file_with_other_columns_is_named():
    write(["a", "b"])
    write(["c"], "file,line\n")
    with pytest.raises(InputError, match=r"c\.csv has the columns file, line"):
        load("set")
