"""`boldsam certify`, and the runs that it makes and takes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, assert_same, contents

import boldsam
from boldsam.data import Data, Examples
from boldsam.splits.division import holdout_of

V1 = FIXTURES / "certified-run-v1"


def edit(path, change):
    record = json.loads(Path(path).read_text())
    change(record)
    Path(path).write_text(json.dumps(record))


def test_from_data_to_a_certificate_that_checks(cli):
    line = "certify --epochs 5 --width 32 --fault-rate 1% --draws 1000 --out run --quiet --json"
    record = json.loads(cli(line).out)
    faulty, clean = record["claims"]
    assert record["bound"] == faulty["bound"] and faulty["fault_rate"] == 0.01
    assert clean["test_error"] == pytest.approx(1 - boldsam.Run("run").result["accuracy"])
    assert clean["clopper_pearson"]["errors"] / 721 < clean["bound"] < 0.25
    assert (record["split"]["s0"], record["split"]["s1"], record["delta"]) == (721, 721, 0.05)
    assert json.loads(cli("certify --check run --json").out) == record | {"checked": True}
    assert "so d = 0" in cli("certify --prior run --delta 0.01 --overwrite").out
    assert boldsam.Run("run").certificate["bound"] > clean["bound"]
    cli("train --epochs 1 --width 8 --out run --overwrite")
    assert boldsam.Run("run").certificate is None


def test_nothing_in_s1_reaches_the_prior():
    digits, recipe = boldsam.data.load(), boldsam.Recipe(holdout=0.5, seed=3, epochs=2, width=16)
    held = holdout_of(digits, recipe)
    inputs, labels = digits.train.inputs.copy(), digits.train.labels.copy()
    inputs[held], labels[held] = 255 - inputs[held], 0
    spoilt = Data(Examples(inputs, labels), digits.test, digits.classes)
    assert np.array_equal(holdout_of(spoilt, recipe), held)
    runs = [boldsam.train(recipe, data=data, quiet=True) for data in (digits, spoilt)]
    assert_same(*(boldsam.load(run).state_dict() for run in runs))
    assert_same(
        *(json.loads((run.path / "run.json").read_text())["standardization"] for run in runs)
    )


def test_label_noise_stays_out_of_s1():
    run = boldsam.train(holdout=0.5, label_noise=0.3, epochs=2, width=16, method="ste", quiet=True)
    digits = boldsam.data.load()
    held = digits.train.take(holdout_of(digits, boldsam.Recipe(**run.recipe)))
    errors = boldsam.load(run)(run.preprocess(held.inputs)).argmax(1).numpy() != held.labels
    assert run.certify()["claims"][0]["clopper_pearson"]["errors"] == errors.sum()


def test_where_flips_pay_the_certified_model_is_stored(cli, monkeypatch):
    monkeypatch.setattr("boldsam.certify.measure.HeldOut.best_flips", lambda *_: (3, 70))
    assert (
        "run/adapted, which has 2 bits flipped" in cli("certify --epochs 1 --width 8 --out run").out
    )
    prior, adapted = (boldsam.load(name).linear1.weight for name in ("run", "run/adapted"))
    assert (prior != adapted).flatten().nonzero().flatten().tolist() == [3, 70]
    assert cli("certify --check run").status == 0
    assert "cannot be a prior" in cli("certify --prior run/adapted").err
    shutil.copy("run/checkpoint.safetensors", "run/adapted")
    assert "not the model that was certified" in cli("certify --check run").err


def test_a_certificate_of_format_1_still_checks(cli):
    status, out, _ = cli(f"certify --check {V1}")
    assert status == 0 and "Checked against" in out


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("certificate.json", lambda r: r.update(bound=0.01), "'bound' does not follow"),
        ("certificate.json", lambda r: r.update(seed=5), "does not hold"),
        ("certificate.json", lambda r: r.update(format=2), "upgrade"),
        ("certificate.json", lambda r: r["claims"][0].pop("test_error"), "damaged"),
        ("certificate.json", lambda r: r["claims"][0].update(run="other"), "damaged"),
        ("run.json", lambda r: r["recipe"].update(seed=5), "may have seen"),
        ("run.json", lambda r: r["standardization"].update(mean=[0.9]), "another model"),
        ("run.json", lambda r: r["data"].update(sha256="0"), "the data is not what"),
    ],
)
def test_an_altered_record_fails_its_check(cli, name, change, message):
    edit(shutil.copytree(V1, Path("run")) / name, change)
    status, out, err = cli("certify --check run")
    assert status == 1 and not out and message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior seen", "has seen the examples"),
        ("--resume --out seen", "has seen the examples"),
        ("--prior kept", "has a certificate"),
        ("--prior kept --epochs 3", "leave out epochs"),
        ("--check kept --delta 0.5", "leave out delta"),
        ("--check seen", "has no certificate"),
        ("--delta 1.5", "delta must"),
        ("--delta 0", "delta must"),
        ("--fault-rate 2", "from 0 to 0.5"),
        ("--fault-rate 0,01", "write a decimal point"),
        ("--method fp", "no binary weights"),
        ("--set holdout=0", "needs held-out examples"),
        ("--set holdout=1", "one of the two parts empty"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(cli, flags, message):
    shutil.copytree(FIXTURES / "run-v1", "seen")
    shutil.copytree(V1, "kept")
    status, out, err = cli(f"certify {flags}")
    assert status != 0 and not out and err.count("\n") == 1 and message in err
    assert contents(V1).items() <= contents("kept").items() and not Path("runs").exists()


def test_a_model_of_the_users_own_needs_their_word_on_its_start():
    def make():
        return boldsam.create_model("mlp", input_shape=(1, 8, 8), width=8)

    run = boldsam.train(model=make(), holdout=0.5, epochs=1, quiet=True)
    with pytest.raises(boldsam.BoldsamError, match="fresh_start=True"):
        run.certify(model=make())
    record = run.certify(model=make(), fresh_start=True)
    assert "vouches" in record["assumes"] and run.check_certificate(model=make())
    record["claims"][0]["test_error"] = 0.0
    (run.path / "certificate.json").write_text(json.dumps(record))
    with pytest.raises(boldsam.BoldsamError, match="counts 0 errors"):
        run.check_certificate(model=make())
