import copy

import pytest
import torch
from support import assert_same
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import (
    BoolConv2d,
    BoolLinear,
    LatentLinear,
    boolean_weights,
    flipped,
    latent_weights,
)


@pytest.fixture
def model():
    return nn.Sequential(BoolConv2d(3, 2, 2), nn.Linear(2, 2), BoolLinear(2, 3, bias=True))


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in boolean_weights(model).values()])


def test_weights_are_known_by_their_layer_even_in_a_copy(model):
    model.extend([LatentLinear(3, 2), BoolLinear(2, 3)])
    model[4].weight = model[2].weight
    assert list(boolean_weights(copy.deepcopy(model))) == ["0.weight", "2.weight"]
    assert list(latent_weights(model)) == ["3.weight"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "bits",
    [
        [25, 1, 6, 1],
        {1, 6, 25},
        torch.isin(torch.arange(30), torch.tensor([1, 6, 25])),
        {"2.weight": [1], "0.weight": torch.tensor([1, 6])},
    ],
)
def test_bits_are_counted_row_major_whatever_the_strides(model, bits, layout):
    before = flat(model.to(memory_format=layout))
    with flipped(model, bits):
        assert (flat(model) != before).nonzero().flatten().tolist() == [1, 6, 25]
    assert_same(flat(model), before)


def test_bits_are_restored_after_an_interrupt(model):
    before = flat(model)
    with pytest.raises(KeyboardInterrupt), flipped(model, range(30)):
        raise KeyboardInterrupt
    assert_same(flat(model), before)


def test_autocast_sees_a_flip_and_its_undoing():
    layer, x = BoolLinear(1, 1, binarize_input=False), torch.ones(1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        before = layer(x).item()
        with flipped(layer, [0]):
            assert layer(x).item() == -before
        assert layer(x).item() == before


@pytest.mark.parametrize("bits", [[30], [-1], [0.5], torch.ones(3, dtype=bool), {"1.weight": [0]}])
def test_bits_that_do_not_exist_are_refused(model, bits):
    with pytest.raises(InputError), flipped(model, bits):
        pass
