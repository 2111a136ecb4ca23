"""Slow reading shows on stderr, and what `predict` prints is safe for a terminal."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, write_image_folders

import boldsam

TABLE = FIXTURES / "table-v1.csv"
PREDICT = f"predict {FIXTURES / 'packed-table-v1.safetensors'} {TABLE} --csv"


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr("boldsam._core.progress._SECONDS_BEFORE", 0)


def test_a_log_gets_a_line_while_data_is_read(cli, at_once):
    for name in ("one", "other"):
        write_image_folders(Path(name))
    assert "Reading images: 1 of 24 images\n" in cli("train --data one --epochs 1 --width 8").err
    assert not cli("train --data other --epochs 1 --width 8 --quiet").err


def test_predict_shows_progress_beside_its_output(cli, at_once):
    loud, quiet = cli(PREDICT), cli(f"{PREDICT} --quiet")
    assert "Predicting: 1 inputs\n" in loud.err and not quiet.err and loud.out == quiet.out


def test_a_terminal_gets_a_bar(at_once, capsys, monkeypatch):
    write_image_folders(Path("pets"))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    boldsam.data.load("pets")
    assert "\rReading images:   0%" in capsys.readouterr().err


def test_quick_work_shows_nothing(cli):
    assert not cli(PREDICT).err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_csv_holds_no_control_codes(cli, monkeypatch, is_terminal):
    names = [f"\x1b]0;{name}\x07\x9b2J\tö" for name in "ab"]
    model, x = boldsam.create_model("mlp", 2, (1,), width=8), np.zeros((1, 1), np.float32)
    boldsam.export.save(model, "m.safetensors", x, names, {"mean": 0, "std": 1, "columns": ["a"]})
    Path("t.csv").write_text("a\n1\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    out = cli("predict m.safetensors t.csv --csv").out
    assert "\\x07\\x9b2J" + ("\\tö" if is_terminal else "\tö") in out and "\x1b" not in out
