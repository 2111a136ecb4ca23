"""Stored runs: old ones keep opening, and damaged ones are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import FIXTURES

import boldsam
from boldsam.errors import InputError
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
def test_each_architecture_still_means_what_format_1_stored(name):
    """A checkpoint holds weights and a model's name, so that name's function may never change."""
    model = boldsam.create_model(name, 3, (3, 12, 12), width=4).double().eval()

    def wave(like, phase):
        return (torch.arange(like.numel()).double().square() * 0.37 + phase).sin().view(like.shape)

    bits = boldsam.nn.boolean_weights(model)
    for key, value in model.state_dict().items():
        values = wave(value, sum(key.encode()))
        if key in bits:
            values = values.sign()
        value.copy_(values + 2 if key.endswith("running_var") else values)
    expected = json.loads((FIXTURES / "architectures-v1.json").read_text())[name]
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
