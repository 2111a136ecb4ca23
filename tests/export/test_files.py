"""What an export does to the files that are there, and that it can be repeated."""

import os
from pathlib import Path

import pytest
import torch
from support import FIXTURES, python, settled

import boldsam
from boldsam.errors import InputError


def export(name):
    torch.manual_seed(0)
    model = settled(boldsam.create_model("mlp", 2, (4,), width=8), 4)
    return boldsam.export.save(model, name, torch.zeros(1, 4), ["a", "b"]).read_bytes()


@pytest.mark.parametrize("mine", ["m.c", "m.h", "m.safetensors", "m", "m.onnx", "m.qonnx"])
def test_a_file_that_no_export_wrote_stays(mine):
    content = (FIXTURES / "run-v1" / "checkpoint.safetensors").read_bytes()
    Path(mine).write_bytes(content)
    with pytest.raises(InputError, match=f"{mine} is not from an export"):
        export(mine.replace(".h", ".c"))
    assert [path.read_bytes() for path in Path().glob("m*")] == [content]


@pytest.mark.parametrize("name", ["m.c", "m.h"])
def test_c_that_the_user_has_edited_stays(name):
    first, path = export("m.c"), Path(name)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert export("m.c") == first
    path.write_bytes(edited := path.read_bytes() + b"int mine;")
    with pytest.raises(InputError, match=f"{name} was edited"):
        export("m.c")
    assert path.read_bytes() == edited
    path.write_text("/* Written by `boldsam export`. */\n")  # Before there was a checksum.
    assert export("m.c") == first


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_an_export_replaces_an_empty_file_or_a_cut_export_with_the_same_bytes(name):
    Path(name).touch()
    first = export(name)
    Path(name).write_bytes(first[:400])
    assert export(name) == first


def test_a_packed_file_of_format_1_is_replaced():
    Path("old").write_bytes((FIXTURES / "packed-v1.safetensors").read_bytes())
    assert export("old") == export("new")


@pytest.mark.slow
def test_other_processes_write_the_same_bytes():
    names = ["m.c", "m.safetensors", "m.onnx", "m.qonnx"]
    script = "import boldsam, sys; list(map(boldsam.Run(sys.argv[1]).export, sys.argv[2:]))"
    found = []
    for seed in "12":
        python("-c", script, FIXTURES / "run-v1", *names, env=os.environ | {"PYTHONHASHSEED": seed})
        found.append([Path(name).read_bytes() for name in [*names, "m.h"]])
    assert found[0] == found[1]
