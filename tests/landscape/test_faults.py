"""The sparse correction against `flipped`, one example at a time."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from support import settled
from torch import nn

import boldsam
from boldsam.landscape import faulty_outputs
from boldsam.landscape.faults import draw_faults
from boldsam.landscape.surface import bit_count
from boldsam.nn import BoolConv2d, BoolLinear, LatentConv2d, flipped

pytestmark = pytest.mark.filterwarnings("error")


class Own(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, BoolLinear(6, 6)

    def forward(self, x):
        return self.function(self.layer, x)


def tied():
    first, second = BoolLinear(6, 6), BoolLinear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, second, first)


def assert_equals_flipped(model, rate=0.1):
    model, x = model.double().eval(), torch.randn(9, 4, 7, 6).double()
    found = faulty_outputs(model, x, rate, seed=3)
    for index, example in enumerate(x.split(1)):
        with flipped(model, draw_faults(bit_count(model), rate, [3, index])):
            torch.testing.assert_close(found[index], model(example)[0])
    assert not torch.allclose(found, model(x))


MODELS = {
    "strided": lambda: BoolConv2d(4, 5, (3, 2), (2, 1), (0, 2), (1, 2), bias=True),
    "grouped": lambda: LatentConv2d(4, 6, 3, padding=1, groups=2),
    "same": lambda: BoolConv2d(4, 5, 4, padding="same"),
    "circular": lambda: BoolConv2d(4, 5, 3, padding=1, padding_mode="circular"),
    "real input": lambda: BoolConv2d(4, 5, 1, binarize_input=False),
    "two bits": lambda: BoolConv2d(4, 5, 3, padding=1, activation_bits=2),
    "tied": tied,
    "flattened rows": lambda: Own(lambda layer, x: layer(input=x.flatten(0, 2)).view(len(x), -1)),
    **{
        name: lambda name=name: settled(boldsam.create_model(name, 3, (4, 7, 6), width=8), 4, 7, 6)
        for name in ("mlp", "resnet-tiny", "vit")
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_equals_its_examples_flipped_one_by_one(name):
    assert_equals_flipped(MODELS[name]())


@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: layer(x.transpose(0, 2)).transpose(0, 2),
        lambda layer, x: F.linear(x, layer.weight),
        lambda layer, x: layer(x) + x[..., :1] * layer.weight[0, 0] / 1000,
        lambda layer, x: layer(x) - 2 * layer(x).mean(0),
        lambda layer, x: F.pad(layer(x) - 2 * layer(x).mean(0), (0, 1), value=-1e9),
    ],
    ids=["batch not first", "reads the weight", "reads one bit", "mixes examples", "and masks"],
)
def test_a_model_that_the_correction_cannot_follow_is_still_right(function):
    with pytest.warns(UserWarning, match="one example at a time"):
        assert_equals_flipped(Own(function))


def test_each_bit_flips_independently_at_the_rate():
    draws = [draw_faults(4, 0.3, [0, index]) for index in range(8000)]
    counts = np.bincount([(1 << bits).sum() for bits in draws], minlength=16)
    ones = np.bitwise_count(np.arange(16))
    assert stats.chisquare(counts, 8000 * 0.3**ones * 0.7 ** (4 - ones)).pvalue > 0.01
    assert [len(draw_faults(10**6, rate, [0])) for rate in (0, 1e-300, 1)] == [0, 0, 10**6]
