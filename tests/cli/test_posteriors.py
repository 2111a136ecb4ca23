import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import FIXTURES, write_image_folders

import boldsam


@pytest.fixture
def run():
    return shutil.copytree(FIXTURES / "posterior-run-v1", Path("run"))


def test_from_training_to_a_prediction_with_its_uncertainty(cli):
    trained = cli(
        "train --posterior ensemble --set members=2 --epochs 2 --width 32 --out run --json"
    )
    result = json.loads(trained.out)
    assert "epoch 4/4" in trained.err and result["validation"]["draws"] == 2
    assert "4 of 4" in cli("info run").out
    assert cli("export run --out two.safetensors").status == 0
    assert json.loads(cli("info two.safetensors --json").out)["draws"] == 2
    packed = json.loads(cli("evaluate two.safetensors --json").out)
    for key in ("accuracy", "nll", "brier", "epistemic"):
        assert packed[key] == pytest.approx(result[key], abs=0.01)

    Image.fromarray(boldsam.data.load("digits").test.inputs[0, ..., 0]).save("digit.png")
    (row,) = json.loads(cli("predict two.safetensors digit.png --json").out)["predictions"]
    assert row["entropy"] == pytest.approx(row["aleatoric"] + row["epistemic"]) and row["epistemic"]
    (cells,) = csv.DictReader(cli("predict two.safetensors digit.png --csv").out.splitlines())
    assert float(cells["epistemic"]) == pytest.approx(row["epistemic"], rel=1e-4)
    assert f"{row['epistemic']:.3f}" in cli("predict two.safetensors digit.png").out


def test_evaluate_adds_what_it_is_asked_for(cli, run):
    write_image_folders(Path("noise"), count=20)
    line = "evaluate run --draws 7 --ood noise --radius 20 --reliability plots/bins.png"
    found = json.loads(cli(f"{line} --json").out)
    assert found["draws"] == 7 and min(found["auroc"].values()) > 0.7
    narrow = json.loads(cli("evaluate run --sharpness --json").out)["sharpness"]
    assert 0 < narrow["value"] < found["sharpness"]["value"] and narrow["k"] == 0.001
    gaps = [b["examples"] * abs(b["accuracy"] - b["confidence"]) for b in found["reliability"]]
    assert sum(gaps) / found["examples"] == pytest.approx(found["ece"])
    assert Image.open("plots/bins.png").format == "PNG"
    assert all(word in cli(line).out for word in ("Brier", "epistemic", "AUROC", "k = 20"))


def test_a_posterior_exports_its_draws_or_its_one_model(cli, run):
    for flag, draws in [("", 8), ("--draws 0", 1)]:
        assert cli(f"export run --out file {flag}").status == 0
        assert boldsam.engine.load("file").draws == draws


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --posterior sgld --method bold", "bold or bold-sam with bernoulli"),
        ("certify --posterior bernoulli", "one model"),
        ("export run --out model.onnx", "--draws 0"),
        ("export run --out file --draws 1000", "from 0 to 256"),
        ("evaluate run --draws 0", "at least 1"),
        ("evaluate run --reliability plot.txt", ".png"),
        (f"evaluate {FIXTURES / 'run-v1'} --draws 3", "no posterior"),
        (f"evaluate {FIXTURES / 'packed-draws-v1.safetensors'} --sharpness", "no gradients"),
    ],
)
def test_a_mistake_gets_one_line(cli, run, line, message):
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (1, "", 1) and message in err
