"""Stored runs: old ones keep opening, and damaged ones are refused."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import FIXTURES, write_image_folders

import boldsam
from boldsam.errors import InputError
from boldsam.migrations.formats import MIGRATIONS
from boldsam.models import MODELS


@pytest.fixture
def run():
    return shutil.copytree(FIXTURES / "run-v1", Path("run"))


def test_a_finished_run_of_format_1_opens(run):
    stored = boldsam.Run(run)
    assert len(stored.history) == 8 and stored.classes == list("0123456789")
    found = boldsam.evaluate(run)
    assert {key: found[key] for key in stored.result} == pytest.approx(stored.result, abs=0.01)


def test_an_unfinished_run_of_format_1_continues():
    earlier = boldsam.Run(shutil.copytree(FIXTURES / "unfinished-run-v1", Path("run")))
    finished = boldsam.train(out="run", resume=True, quiet=True)
    assert finished.history[:4] == earlier.history and len(finished.history) == 8
    assert finished.history[4]["train_loss"] < earlier.history[2]["train_loss"]


@pytest.mark.parametrize("name", MODELS)
def test_each_architecture_still_means_what_was_stored(name):
    """A checkpoint holds weights and a model's name, so that name's function may never change."""
    size = {"stages": "4x1,10x4,12x2"} if name == "separable" else {"width": 4}
    model = boldsam.create_model(name, 3, (3, 12, 12), **size).double().eval()

    def wave(like, phase):
        return (torch.arange(like.numel()).double().square() * 0.37 + phase).sin().view(like.shape)

    bits = boldsam.nn.boolean_weights(model)
    for key, value in model.state_dict().items():
        values = wave(value, sum(key.encode()))
        if key in bits:
            values = values.sign()
        value.copy_(values + 2 if key.endswith("running_var") else values)
    stored = [json.loads(path.read_text()) for path in FIXTURES.glob("architectures-v*.json")]
    (expected,) = (outputs[name] for outputs in stored if name in outputs)
    logits = model(wave(torch.empty(2, 3, 12, 12), 1)).flatten().tolist()
    assert logits == pytest.approx(expected, rel=1e-6)


def test_a_boolean_weight_is_stored_as_the_documented_bits(run):
    packed = load_file(run / "checkpoint.safetensors")["model/linear1.weight"]
    weight = boldsam.load(run).linear1.weight.detach().numpy()
    assert packed.nbytes == weight.size // 8
    np.testing.assert_array_equal(np.unpackbits(packed, bitorder="little"), weight.ravel() > 0)


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("checkpoint.safetensors", lambda b: b[:-9], "cut short"),
        ("checkpoint.safetensors", lambda b: b[:-1] + bytes([b[-1] ^ 1]), "checksum"),
        (
            "checkpoint.safetensors",
            lambda b: b.replace(b'"format":"1"', b'"format":"9"'),
            "upgrade",
        ),
        ("run.json", lambda b: b.replace(b'"format": 1', b'"format": 9'), "upgrade"),
        ("run.json", lambda b: b[:50], r"cannot read run.run\.json"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(run, file, spoil, message):
    (run / file).write_bytes(spoil((run / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        boldsam.load(run)


def test_a_converted_run_opens_with_its_factory():
    run, factory = boldsam.Run(FIXTURES / "converted-run-v1"), f"{FIXTURES / 'own_model.py'}:net"
    score = boldsam.evaluate(run, FIXTURES / "table-v1.csv", factory)
    assert score["nll"] == pytest.approx(run.result["nll"], abs=1e-3)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("run.json", lambda c: c.pop("model"), r"damaged \(model: Field required\)"),
        ("run.json", lambda c: c["data"].update(classes=3), r"damaged \(data\.classes: "),
        ("run.json", lambda c: c["standardization"].pop("std"), r"damaged \(standardization"),
        ("run.json", lambda c: c["recipe"].update(epochs=-1), "damaged.*epochs must be"),
        ("metrics.json", lambda c: c.update(epochs=[1]), r"damaged \(epochs\.0: "),
    ],
)
def test_a_record_of_the_wrong_shape_is_named(run, file, change, message):
    content = json.loads((run / file).read_text())
    change(content)
    (run / file).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        boldsam.Run(run)


def test_an_old_run_is_read_through_the_migrations_and_a_new_one_is_not(run, monkeypatch):
    def renamed(content):
        return content | {"data": content["data"] | {"classes": list("abcdefghij")}}

    monkeypatch.setitem(MIGRATIONS, "run", [renamed])
    monkeypatch.setitem(MIGRATIONS, "metrics", [lambda content: content | {"kept_epoch": 3}])
    old, new = boldsam.Run(run), boldsam.train(epochs=1, width=8, quiet=True)
    assert (old.classes[0], old.kept_epoch, new.classes[0], new.kept_epoch) == ("a", 3, "0", None)
    assert json.loads((new.path / "run.json").read_text())["format"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_are_stored():
    write_image_folders(Path("caf\udce9"), ("\udcff", "b"))
    run = boldsam.train(data="caf\udce9", epochs=1, width=8, quiet=True)
    assert (run.recipe["data"], run.classes) == ("caf\udce9", ["b", "\udcff"])
