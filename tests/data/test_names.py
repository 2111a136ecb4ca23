"""Each example keeps the name of its file or row, through caches, joins and splits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import write_image_folders

from boldsam import data
from boldsam.errors import InputError


def named_inputs(loaded):
    parts = loaded.train, loaded.test
    return [pair for part in parts for pair in zip(part.names, part.inputs, strict=True)]


@pytest.mark.parametrize(
    ("source", "folder"),
    [("one", "one"), ("one/train", "one/train"), (["one/train", "two"], ".")],
)
def test_a_file_is_named_from_the_datas_folder_on(source, folder):
    write_image_folders(Path("one"))
    write_image_folders(Path("two"), ("ant", "bee", "cat"))
    for _ in ("decoded", "cached"):
        pairs = named_inputs(data.load(source))
        assert len({name for name, _ in pairs}) == len(pairs) >= 12
        for name, pixels in pairs:
            assert (np.asarray(Image.open(Path(folder, name))) == pixels).all()


def write_log():
    """Each row's x is its number in a spreadsheet. One row is blank, and one has no label."""
    rows = [f"{at},{at % 7},{'ab'[at // 20 % 2]}" for at in range(2, 402)]
    rows[5], rows[9] = "", "11,1,"
    Path("log.csv").write_text("\n".join(["x,y,label", *rows]))


@pytest.mark.filterwarnings("ignore:left out")
def test_rows_and_windows_are_named_by_their_numbers_in_the_file():
    write_log()
    for name, row in named_inputs(data.load("log.csv", time="none")):
        assert name == f"log.csv:{row[0]:.0f}"
    for name, rows in named_inputs(data.load("log.csv", time="none", window=4)):
        assert name == f"log.csv:{rows[0, 0]:.0f}-{rows[-1, 0]:.0f}"


def test_arrays_and_frames_are_named_by_position():
    x = np.random.default_rng(0).normal(size=(40, 3))
    x[:, 0] = np.arange(40)
    np.savez("a.npz", x=x, y=np.arange(40) % 2)
    frame = pd.DataFrame(x, columns=list("abc")).assign(label=["u", "v"] * 20)
    for loaded, start in (data.load("a.npz"), "a.npz:x"), (data.load(frame, time="none"), "row"):
        assert all(name == f"{start}:{row[0]:.0f}" for name, row in named_inputs(loaded))


def test_joined_groups_keep_their_names():
    for file, people in ("a.csv", "uvwxy"), ("b.csv", "pqrst"):
        rows = [f"{ord(who)},{at * ord(who)},{who},{at % 2}" for who in people for at in range(6)]
        Path(file).write_text("\n".join(["code,x,who,label", *rows]))
    loaded = data.load(["a.csv", "b.csv"], group="who", time="none")
    for part in loaded.train, loaded.test:
        assert [ord(loaded.group_names[g]) for g in part.groups] == part.inputs[:, 0].tolist()


def test_names_of_your_own_must_be_as_many_as_the_inputs():
    with pytest.raises(InputError, match="as many names"):
        data.Examples(np.zeros((3, 2)), [0, 1, 0], names=["a", "b"])
