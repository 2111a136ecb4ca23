"""The attack behind `evaluate(bit_flips=True)`."""

import torch
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.evaluation._bit_flips import flips_to_halve
from boldsam.landscape.attack import attack
from boldsam.nn import BoolLinear


def test_the_attack_never_sees_test_data(trained, monkeypatch):
    run, digits, seen = trained(epochs=4, width=64), boldsam.data.load(), []

    def watched(model, loss_fn, batches, most, is_exact):
        seen.extend(row.numpy().tobytes() for inputs, _ in batches for row in inputs)
        return []

    monkeypatch.setattr("boldsam.evaluation._bit_flips.attack", watched)
    boldsam.evaluate(run, bit_flips=True)
    assert seen and set(seen) <= {r.numpy().tobytes() for r in run.preprocess(digits.train.inputs)}
    seen.clear()
    other = Examples(255 - digits.train.inputs, digits.train.labels)
    boldsam.evaluate(run, Data(other, other, digits.classes), bit_flips=True)
    assert seen and set(seen) <= {r.numpy().tobytes() for r in run.preprocess(digits.train.inputs)}


def test_the_attack_on_a_linear_loss_takes_the_bits_in_order_of_harm():
    model, x = nn.Sequential(BoolLinear(12, 1, binarize_input=False)), torch.randn(1, 12)
    start = model[0].weight.detach().clone()
    lists = list(attack(model, lambda batch: model(batch).sum(), [x], 4))
    worst = (start * x).flatten().argsort().tolist()
    assert [bits.tolist() for bits in lists] == [worst[:count] for count in range(1, 5)]
    assert torch.equal(model[0].weight, start)


def test_the_halving_point_is_interpolated():
    points = [{"flips": f, "accuracy": a} for f, a in [(0, 1), (10, 0.75), (30, 0.25), (40, 0.9)]]
    assert (flips_to_halve(points), flips_to_halve(points[:2])) == (20, None)
