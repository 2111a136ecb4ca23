"""Damaged IDX files and tables give a result or one line, whatever the damage."""

import gzip
import struct
import tracemalloc
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from support import mutations, write_idx

from boldsam.data import load
from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Scaling

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

IMAGES, LABELS = "train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
TABLE = "a,b,site,kind\n" + "".join(f"{n}.5,{n % 7}e1,s{n // 3},{'xy'[n % 2]}\n" for n in range(30))
SPELLINGS = [TABLE, "sep=;\nTitle\n" + TABLE.replace(",", ";").replace(".", ",")]


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    """Two files of one size, written within a tick of the clock, could pass for the same."""
    monkeypatch.setattr("boldsam.sources.cache._store", lambda *_: None)


def succeeds(read):
    try:
        read()
    except InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 2000
        return False
    return True


def test_damaged_idx_files():
    write_idx(Path("set"), 6, 3, suffix="")
    whole = {name: Path("set", name).read_bytes() for name in (IMAGES, LABELS)}
    kinds = [(IMAGES, ""), (LABELS, ""), (IMAGES, ".gz")]
    streams = [
        mutations(gzip.compress(whole[n], mtime=0) if gz else whole[n], 60) for n, gz in kinds
    ]
    outcomes = set()
    for (name, suffix), stream in cycle(zip(kinds, streams, strict=True)):
        if (content := next(stream, None)) is None:
            break
        Path("set", name).unlink()
        (path := Path("set", name + suffix)).write_bytes(content)
        outcomes.add(succeeds(lambda: load("set")))
        path.unlink()
        Path("set", name).write_bytes(whole[name])
    assert outcomes == {True, False}


def test_damaged_tables():
    fitted, path, outcomes = Scaling([0, 0], [1, 1], ["b", "a"]), Path("t.csv"), set()

    def train():
        assert not np.isinf(load(path, label="kind", group="site").train.inputs).any()

    def predict():
        assert np.isfinite(list(fitted.examples(path, (2,)))).all()

    for contents in zip(*(mutations(text.encode(), 100) for text in SPELLINGS), strict=False):
        for content in contents:
            path.write_bytes(content)
            outcomes |= {succeeds(train), succeeds(predict)}
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2**32 - 1, 28, 28), "which is the limit"),
        ((0, 2**32 - 1, 2**32 - 1), "which is the limit"),
        ((2**20, 64, 64), "promises 4294967296 values and holds 1000"),
    ],
)
def test_a_false_promise_is_refused(shape, message):
    write_idx(Path("set"), suffix="")
    Path("set", IMAGES).write_bytes(b"\0\0\x08\x03" + struct.pack(">3I", *shape) + bytes(1000))
    with pytest.raises(InputError, match=message):
        load("set")


def test_an_archive_is_not_unpacked_beyond_its_promise():
    write_idx(Path("set"))
    path = Path("set", f"{IMAGES}.gz")
    path.write_bytes(path.read_bytes() + gzip.compress(bytes(1 << 20)) * 100)
    tracemalloc.start()
    with pytest.raises(InputError, match="holds more"):
        load("set")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


@pytest.mark.parametrize(
    ("row", "message"),
    [("1," * 2**23 + "x", "16,777,216 characters"), ("1" * 2**18, "131072")],
    ids=["line", "cell"],
)
def test_a_table_past_a_limit_is_refused(row, message):
    Path("t.csv").write_text(f"a,label\n{row}\n")
    with pytest.raises(InputError, match=message):
        load("t.csv")
