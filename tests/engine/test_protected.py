"""Real values that outlive flipped bits, and faults in a whole file."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import packed, settled

import boldsam
from boldsam import engine
from boldsam.engine.exporting import export_file
from boldsam.engine.faults import faulty, stored_bits
from boldsam.engine.format.file import read
from boldsam.engine.format.golay import mended, with_checks
from boldsam.errors import InputError

FILE = Path("model.safetensors")


def test_the_code_has_golays_weights_and_mends_any_three_flips():
    words = (np.arange(4096)[:, None] >> np.arange(12) & 1).astype(np.uint8)
    blocks = with_checks(words.ravel()).reshape(4096, 24)
    weights = dict(zip(*np.unique(blocks.sum(1), return_counts=True), strict=True))
    assert weights == {0: 1, 8: 759, 12: 2576, 16: 759, 24: 1}
    errors = (own for count in range(4) for own in combinations(range(24), count))
    for block, places in zip(blocks, errors, strict=False):
        block[list(places)] ^= 1
    assert (mended(blocks.ravel()) == words.ravel()).all()


def model_and_inputs():
    return settled(boldsam.create_model("mlp", 4, (20,), width=64), 20), torch.randn(200, 20)


def test_a_protected_file_is_close_to_its_model_and_outlives_flips_in_its_reals():
    model, x = model_and_inputs()
    outputs = packed(model, x, reals="protected")(x)
    assert (outputs.argmax(1) == model(x).argmax(1).numpy()).mean() > 0.93
    content = bytearray(FILE.read_bytes())
    content[-60::3] = bytes(octet ^ 0b10101 for octet in content[-60::3])
    FILE.write_bytes(content)
    with pytest.warns(UserWarning, match="have flipped"):
        assert (engine.load(FILE)(x) == outputs).all()
    packed(model, x, reals="int8")
    FILE.write_bytes(FILE.read_bytes()[:-1] + bytes([FILE.read_bytes()[-1] ^ 1]))
    with pytest.raises(InputError, match="checksum"):
        engine.load(FILE)


@pytest.fixture
def damaged():
    """Return a function that exports a model, lets `strike` change its values, and saves it."""
    model = settled(boldsam.create_model("mlp", 4, (20,), width=256), 20)

    def save(strike, version):
        boldsam.export.save(model, "whole", torch.zeros(1, 20), reals="protected")
        with safe_open("whole", "np") as file:
            header, arrays = file.metadata(), load_file("whole")
        if version == 3:
            header = {key: header[key] for key in ("format", "sha256")} | {"version": "3"}
        strike(arrays["values"])
        save_file(arrays, FILE, header)

    return save


def flips(rate, part):
    def strike(values):
        draws = np.random.default_rng(0).random(8 * len(values[part]))
        values[part] ^= np.packbits(draws < rate)

    return strike


WEIGHTS = np.s_[2000:9000]  # Within the second layer's bits.


@pytest.mark.parametrize(
    ("strike", "versions"),
    [
        (lambda values: values[-300:].fill(0), (3, 4)),
        (lambda values: values[-6:].fill(0), (4,)),
        (lambda values: values[4000:4064].fill(255), (3, 4)),
        (flips(0.5, np.s_[-90:]), (3, 4)),
        (flips(0.5, np.s_[4000:4700]), (4,)),
        (flips(0.05, WEIGHTS), (4,)),
    ],
)
def test_a_file_beyond_mending_is_refused(damaged, strike, versions):
    for version in versions:
        damaged(strike, version)
        with pytest.raises(InputError, match=r"beyond mending|weights have flipped"):
            engine.load(FILE)


@pytest.mark.parametrize("version", [3, 4])
def test_slight_damage_opens_and_only_a_file_that_was_wholly_mended_is_copied(damaged, version):
    damaged(flips(0.01, WEIGHTS), version)
    with pytest.warns(UserWarning, match="weights stay flipped"):
        engine.load(FILE)
    with pytest.raises(InputError, match="a copy would hide it"):
        export_file(FILE, Path("copy.c"), None, None)
    damaged(flips(0.01, np.s_[-90:]), version)
    with pytest.warns(UserWarning, match="mended them all"):
        assert (
            export_file(FILE, Path("copy"), None, None).read_bytes() == Path("whole").read_bytes()
        )


@pytest.mark.parametrize(
    ("reals", "least", "most"), [("float32", 0.2, 0.35), ("protected", 0, 0.01)]
)
def test_faults_strike_the_stored_bits_at_their_rate(reals, least, most):
    packed(*model_and_inputs(), reals=reals)
    graph = read(FILE)

    def changed(strikes_reals, of_bits):
        struck = faulty(graph, 0.01, np.random.default_rng(0), strikes_reals)
        differ = [
            (own.tensors[role] != tensor).ravel()
            for own, node in zip(struck.nodes, graph.nodes, strict=True)
            for role, tensor in node.tensors.items()
            if (role == "weight" and tensor.dtype == bool) == of_bits
        ]
        return np.concatenate(differ).mean()

    assert changed(False, False) == 0 and least <= changed(True, False) <= most
    assert 0.006 < changed(False, True) < 0.014 and stored_bits(graph)[0] == 20 * 64 + 64 * 64


def test_a_run_for_faults_keeps_its_budget_and_its_accuracy_with_the_reals_struck():
    run = boldsam.train(model="mlp", budget="5KiB", fault_rate=0.01, epochs=8, quiet=True)
    assert run.export(FILE).stat().st_size <= 5 * 1024

    def with_reals(file):
        found = boldsam.evaluate(file, bit_flips=True, examples=200)["bit_flips"]
        return {point["rate"]: point["accuracy"] for point in found["random_with_reals"]}

    protected, plain = with_reals(FILE), with_reals(run.export("plain", reals="float32"))
    assert protected[0.01] > protected[0] - 0.06 > 0.75 and plain[0.01] < 0.6


def test_restarts_count_the_strongest_attack(trained):
    run = trained(epochs=3, width=32)
    found = boldsam.evaluate(run, bit_flips=True, restarts=2, examples=100)["bit_flips"]
    assert len(found["attacks"]) == 3 and found["random_with_reals"][-1]["accuracy"] < 0.3
    assert found["flips_to_halve"] == min(filter(None, found["attacks"]))
