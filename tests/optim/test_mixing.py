"""`mix=`, and the probe that flips at random."""

import pytest
import torch
from optimizer_cases import Case
from support import assert_same
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import BoolLinear
from boldsam.optim import BOLDSAM, RandomFlips, passes


def small():
    model = nn.ModuleList([BoolLinear(2, 1), nn.Linear(1, 1, bias=False)])
    model[0].weight.data.fill_(1)
    model[1].weight.data.fill_(2)
    return model


@pytest.mark.parametrize("mix", [0, 0.25, 1])
@pytest.mark.parametrize("parts", [1, 2])
def test_a_hand_worked_mixture(mix, parts):
    """The loss is −r·(3a + b)², at a = b = 1 and r = 2. The probe flips a."""
    model = small()
    optimizer, (bits, real) = BOLDSAM(model, k=1, mix=mix), model.parameters()
    for _ in passes(optimizer):
        for _ in range(parts):
            (-real.sum() * (bits @ torch.tensor([3.0, 1])).square().sum() / parts).backward()
    first, probed = torch.tensor([-48, -16, -16]), torch.tensor([24, 8, -4])
    found = torch.cat([bits.grad.flatten(), real.grad.flatten()])
    assert found.tolist() == (mix * probed + (1 - mix) * first).tolist()


def trained(**options):
    case = Case("bold")
    case.optimizer = BOLDSAM(case.model, **options)
    return case.train(6)


def test_no_share_of_the_probe_is_plain_bold_and_a_share_is_stored():
    assert_same(trained(k=9, mix=0).model.state_dict(), trained(k=0).model.state_dict())
    mixed, fresh = trained(k=9, mix=0.5), trained(k=9)
    fresh.model.load_state_dict(mixed.model.state_dict())
    fresh.optimizer.load_state_dict(mixed.optimizer.state_dict())
    assert_same(fresh.train(3).model.state_dict(), mixed.train(3).model.state_dict())


@pytest.mark.parametrize(("mix", "count"), [(1, 1), (0.5, 2)])
def test_random_flips_are_new_in_each_step_and_cost_no_pass(mix, count):
    layer, seen = BoolLinear(100, 100), []
    layer.weight.data.fill_(1)
    optimizer = BOLDSAM(layer, probe=RandomFlips(0.1), mix=mix, lr=0)
    for _ in range(2):
        optimizer.zero_grad()
        for _ in passes(optimizer):
            seen.append(layer.weight < 0)
            layer.weight.sum().backward()
        optimizer.step()
    one, other = seen[count - 1], seen[-1]
    assert len(seen) == 2 * count and (layer.weight == 1).all()
    assert 880 < one.sum() < 1120 and 60 < (one & other).sum() < 140


@pytest.mark.parametrize("options", [{"mix": 1.5}, {"mix": 0.5, "probe": "previous"}])
def test_a_mix_that_cannot_be_is_refused(options):
    with pytest.raises(InputError, match="mix"):
        BOLDSAM(small(), **options)
