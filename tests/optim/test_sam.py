import copy

import pytest
import torch
from support import assert_same
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import BoolLinear
from boldsam.optim import SAM, passes


def train(model, optimizer, loss_fn, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        for _ in passes(optimizer):
            loss_fn(model).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("adaptive", "offset"),
    [(False, [3 / 5, 4 / 5]), (True, [27 / 337**0.5, 64 / 337**0.5])],
)
def test_a_step_by_hand(adaptive, offset):
    """On ½‖w‖² the gradient is w, so one unit step from w + δ ends at −δ."""
    model = nn.ParameterList([torch.tensor(3.0), torch.tensor(4.0)])
    optimizer = SAM(model, torch.optim.SGD(model.parameters(), 1), 2, adaptive=adaptive)
    train(model, optimizer, lambda w: (w[0] ** 2 + w[1] ** 2) / 2)
    assert [w.item() for w in model] == pytest.approx([-2 * part for part in offset], rel=1e-5)


def test_radius_zero_is_the_base_optimizer():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh()), torch.randn(8, 4)
    twin = copy.deepcopy(model)
    train(model, SAM(model, torch.optim.AdamW(model.parameters()), 0), lambda m: m(x).sum(), 5)
    train(twin, torch.optim.AdamW(twin.parameters()), lambda m: m(x).sum(), 5)
    assert_same(model.state_dict(), twin.state_dict())


def test_a_zero_gradient_moves_nothing():
    model = nn.ParameterList([torch.zeros(2)])
    train(model, SAM(model, torch.optim.SGD(model.parameters(), 1)), lambda w: w[0].square().sum())
    assert model[0].tolist() == [0, 0]


def test_boolean_weights_are_refused():
    model = BoolLinear(2, 2)
    with pytest.raises(InputError, match="off ±1: use BOLDSAM"):
        SAM(model, torch.optim.Adam(model.parameters()))
