import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import BoolLinear, Scale, Shift, Sign
from boldsam.optim import BOLD


def test_the_gradient_passes_where_the_input_is_within_one():
    x = torch.tensor([-1.5, -1.0, -0.0, 0.0, 0.5, 1.0, 1.5], requires_grad=True)
    y = Sign()(x)
    y.backward(torch.full_like(x, 2))
    assert y.tolist() == [-1, -1, 1, 1, 1, 1, 1]
    assert x.grad.tolist() == [0, 2, 2, 2, 2, 2, 0]


def test_the_tanh_surrogate_by_hand():
    x = torch.tensor([0.0, -6.0], requires_grad=True)
    y = Sign("tanh", fan_in=12, fan_out=8)(x)
    y.sum().backward()
    assert y.tolist() == [1, -1]
    # α = π/(2·√36), and √(2/8) = 1/2.
    assert x.grad.tolist() == pytest.approx([0.5, 0.5 / math.cosh(math.pi / 2) ** 2], rel=1e-5)


@pytest.mark.parametrize("options", [{"surrogate": "tanh"}, {"fan_in": 3}, {"surrogate": "tan"}])
def test_a_surrogate_with_the_wrong_settings_is_refused(options):
    with pytest.raises(InputError):
        Sign(**options)


def test_shift_and_scale_act_on_their_dimension():
    shift, scale = Shift(2), Scale(3, dim=-1, unit=0.5)
    shift.bias.data, scale.weight.data = torch.tensor([1.0, 2]), torch.tensor([2.0, 4, 6])
    assert scale(shift(torch.zeros(1, 2, 3))).tolist() == [[[1, 2, 3], [2, 4, 6]]]


def test_a_network_without_batch_norm_learns_by_its_bits_alone():
    model = nn.Sequential(
        BoolLinear(64, 128),
        Sign("tanh", fan_in=64, fan_out=4),
        BoolLinear(128, 4),
        Scale(4, unit=128**-0.5).requires_grad_(False),
    )
    y = torch.arange(256) % 4
    x = torch.randn(4, 64)[y] + torch.randn(256, 64)
    optimizer = BOLD(model)
    for _ in range(80):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert (model(x).argmax(1) == y).float().mean() > 0.95
