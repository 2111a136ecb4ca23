"""A run's folder: what it holds, and that no mishap costs what is in it."""

import errno
import json
import os
from pathlib import Path

import pytest
import torch
from support import (
    assert_same,
    assert_same_run,
    contents,
)

import boldsam
from boldsam.errors import InputError, TrainingError
from boldsam.store import locked

SMALL = {"epochs": 3, "width": 16, "train_size": 256, "crop": 1}


def train(**settings):
    return boldsam.train(quiet=True, **settings)


def weights(run):
    return boldsam.load(run).state_dict()


def test_the_folder_holds_what_repeats_the_run():
    run = train(epochs=2, k=7, out="first")
    assert set(contents("first")) - {".lock"} == {
        *("run.json", "recipe.toml", "metrics.json", "metrics.png", "checkpoint.safetensors"),
        *("split.safetensors", "margins.safetensors", "integers.safetensors"),
    }
    assert [epoch["k"] for epoch in run.history] == [7, 7]
    record = json.loads(Path("first/run.json").read_text())
    assert torch.__version__.startswith(record["environment"]["torch"])
    assert_same(weights(train(recipe="first/recipe.toml")), weights(run))


def test_a_run_is_never_overwritten_unasked():
    first = train(epochs=1, width=8)
    before = contents(first.path)
    assert train(epochs=1, width=8).path != first.path
    with pytest.raises(InputError, match="already exists"):
        train(epochs=2, out=first.path)
    with pytest.raises(InputError, match="is above"):
        train(k=10**9, out=first.path, overwrite=True)
    assert contents(first.path) == before
    assert len(train(epochs=2, out=first.path, overwrite=True).history) == 2


@pytest.mark.parametrize("writes", range(2, 12))
def test_a_disk_that_fills_at_any_write_loses_nothing(writes, monkeypatch, trained):
    settings, room = SMALL | {"epochs": 2}, iter(range(writes))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        train(out="broken", **settings)
    assert not list(Path("broken").glob("*.partial"))
    assert_same_run(train(out="broken", resume=True), trained(**settings))


def test_two_processes_cannot_train_one_run():
    with locked(Path("run")), pytest.raises(InputError, match="another process is training"):
        train(out="run", **SMALL)
