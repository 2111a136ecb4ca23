"""`boldsam sharpness`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support import FIXTURES

import boldsam
from boldsam import bounds, landscape


@pytest.fixture(autouse=True)
def run(isolated):
    return boldsam.Run(shutil.copytree(FIXTURES / "run-v1", "run"))


def test_the_curve_is_the_librarys_on_the_runs_training_data(cli, run):
    (curve,) = json.loads(cli("sharpness run --k 12 --k 3 --method greedy --json").out)["runs"]
    train, _ = boldsam.data.split(boldsam.data.load(), seed=run.recipe["seed"])
    model, x, y = boldsam.load(run), run.preprocess(train.inputs), torch.tensor(train.labels)
    found = landscape.sharpness(model, lambda: F.cross_entropy(model(x), y), 12)
    point = curve["points"][-1]
    assert [p["k"] for p in curve["points"]] == [0, 3, 12]
    assert point["sharpness"] == pytest.approx(found.value, rel=0.01)
    expected = bounds.compression_bound(point["error"], 1280, 12, len(train))
    assert point["estimates"]["compression"] == {"value": expected, "vacuous": expected >= 1}
    assert Image.open("run/sharpness.png").format == "PNG"


def test_several_runs_are_overlaid_and_the_bounds_are_marked(cli):
    boldsam.train(method="ste", epochs=1, width=64, out="$x^$", quiet=True)
    status, out, _ = cli("sharpness run $x^$ --examples 100 --out plots/both.svg")
    assert status == 0 and out.count("a lower bound") == out.count("Fit: B_k") == 2
    assert "estimates, not certificates" in out and "* " in out.split("$x^$")[1].split("Fit")[0]
    assert all(name in Path("plots/both.svg").read_text() for name in ("bold-sam: run", "ste: "))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method exhaustive", "evaluations, above the limit"),
        ("--k 1281", "above the model's 1280 bits"),
        ("--k 1,3", "repeat the flag"),
        ("--delta 1", "delta must"),
        ("--examples 0", "examples must"),
        ("--out run/checkpoint.safetensors", "must end in .png"),
        ("absent", "no run at absent"),
    ],
)
def test_a_mistake_gets_one_line(cli, flags, message):
    status, out, err = cli(f"sharpness run {flags}")
    assert status != 0 and not out and err.count("\n") == 1 and message in err


def test_a_float_run_is_refused(cli):
    boldsam.train(method="fp", epochs=1, width=8, out="fp", quiet=True)
    status, out, err = cli("sharpness run fp")
    assert status == 1 and not out and "no binary weights" in err
