"""`export`, `predict`, and `evaluate` and `info` on a packed file."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import FIXTURES, contents, random_images, write_idx

import boldsam

RUN, V1 = FIXTURES / "run-v1", FIXTURES / "packed-v1.safetensors"


def test_from_a_run_to_predictions(cli):
    exported = json.loads(cli(f"export {RUN} --out new/digits.safetensors --json").out)
    file = exported["file"]
    info = json.loads(cli(f"info {file} --json").out)
    assert info["bytes"] == exported["bytes"] == Path(file).stat().st_size
    assert (info["bits"], info["binary_operations"]) == (64 * 16 + 16 * 16, 16 * 16)
    assert info["bytes_of"]["boolean_weights"] == 1280 // 8
    assert info["boolean_share_of_multiply_adds"] == 16 * 16 / (64 * 16 + 16 * 16 + 16 * 10)
    shown = cli(f"info {file}").out
    assert all(text in shown for text in ("1,280 bits", "weights 160", "linear2", "Binary ops"))

    scores = [json.loads(cli(f"evaluate {source} --json").out) for source in (file, RUN)]
    assert scores[0]["accuracy"] == pytest.approx(scores[1]["accuracy"], abs=0.003)
    assert scores[0]["nll"] == pytest.approx(scores[1]["nll"], abs=0.003)

    run, images = boldsam.Run(RUN), boldsam.data.load("digits").test.inputs[:9]
    Path("pictures/more").mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).convert("RGB").save(f"pictures/more/{index}.PNG")
    Path("pictures/notes.txt").touch()
    with torch.no_grad():
        confidences, classes = boldsam.load(run)(run.preprocess(images)).softmax(1).max(1)
    status, out, err = cli(f"predict {file} pictures --json")
    found = json.loads(out)["predictions"]
    assert (status, err) == (0, "")
    assert [row["class"] for row in found] == [run.classes[index] for index in classes]
    np.testing.assert_allclose([row["confidence"] for row in found], confidences, rtol=1e-4)


def test_the_format_follows_the_flag_or_the_name(cli):
    for line, marked in [("a.onnx", False), ("b.onnx --format QONNX", True)]:
        assert cli(f"export {RUN} --out {line}").err == ""
        operations = {node.op_type for node in onnx.load(line.split()[0]).graph.node}
        assert ("BipolarQuant" in operations) == marked


def test_an_unreadable_image_is_reported_and_the_rest_are_answered(cli):
    for name in ("a.png", "cut.png", "z.png"):
        Image.fromarray(random_images(1, 20, 30, 3)[0]).save(name)
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:200])
    Path("empty").mkdir()
    line = f"predict {V1} a.png cut.png absent.png empty z.png"
    status, out, err = cli(line)
    assert status == 1 and [row.split()[0] for row in out.splitlines()] == [
        "input",
        "a.png",
        "z.png",
    ]
    assert (
        err.count("error: ") == 3 == err.count("\n") - err.count("warning: ")
        and "no image at absent.png" in err
    )
    errors = json.loads(cli(f"{line} --json").out)["errors"]
    assert [error["input"] for error in errors] == ["cut.png", "absent.png", "empty"]


def test_names_stay_text_in_a_csv_and_a_table(cli):
    names = ["=1+1.png", 'a,"b"\n\x1b[2J.png']
    Path("in").mkdir()
    for path in (names[0], f"in/{names[1]}"):
        Image.new("RGB", (8, 8)).save(path)
    header, *rows = csv.reader(io.StringIO(cli(f"predict {V1} =1+1.png in --csv").out))
    assert header == ["input", "class", "confidence"]
    assert [row[0] for row in rows] == ["'=1+1.png", f"in/{names[1]}"]
    assert rows[0][1] in ("ant", "bee", "crème") and 1 / 3 < float(rows[0][2]) <= 1
    table = cli(f"predict {V1} in").out
    assert table.count("\n") == 2 and "\x1b" not in table


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export nowhere --out a", "no run at nowhere"),
        ("export kept --out kept/checkpoint.safetensors", "is part of a run"),
        ("export kept --out a --format tflite", "unknown format"),
        ("export kept --out cut.safetensors/a", "cut.safetensors"),
        ("predict kept a.png", "kept is a folder"),
        ("predict kept/checkpoint.safetensors a.png", "boldsam export RUN"),
        ("predict cut.safetensors a.png", "cut short"),
        ("predict whole.safetensors a.png --json --csv", "keep one"),
        ("predict whole.safetensors a.png --threads 0", "threads must be"),
        ("info cut.safetensors", "cut short"),
        ("evaluate absent.safetensors", "does not exist"),
        ("evaluate whole.safetensors", "pass --data"),
        ("evaluate whole.safetensors --data idx", "8, 8, 3], not uint8 of shape [10, 6, 5, 1]"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_nothing(cli, line, message):
    shutil.copytree(RUN, "kept")
    shutil.copy(V1, "whole.safetensors")
    Path("cut.safetensors").write_bytes(V1.read_bytes()[:-1])
    write_idx(Path("idx"))
    status, out, err = cli(line)
    assert status != 0 and not out
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err
    assert contents("kept") == contents(RUN)
