"""What the tools leave behind, batches, the fit, the latent report and refusals."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch import nn

import boldsam
from boldsam import bounds, landscape
from boldsam.errors import InputError
from boldsam.nn import LatentLinear, flipped, latent_weights
from boldsam.optim import BOLDSAM, SAM


class Task:
    def __init__(self, weights="boolean"):
        self.model = boldsam.create_model("mlp", 3, (1, 2, 2), weights, 6).double()
        self.x, self.y = torch.randn(10, 1, 2, 2).double(), torch.randint(3, (10,))

    def loss_fn(self, batch=None):
        x, y = batch or (self.x, self.y)
        return F.cross_entropy(self.model(x), y)

    def closure(self):
        self.model.zero_grad()
        (loss := self.loss_fn()).backward()
        return loss

    def state(self):
        modes = [module.training for module in self.model.modules()]
        grads = [(p.requires_grad, p.grad) for p in self.model.parameters()]
        return copy.deepcopy([self.model.state_dict(), modes, grads, torch.get_rng_state()])


TOOLS = {
    "variation": landscape.variation,
    "exact": lambda model, loss_fn: landscape.variation(model, loss_fn, exact=True),
    "interaction": lambda model, loss_fn: landscape.interaction(model, loss_fn, [0, 30]),
    "latent": lambda model, loss_fn: landscape.latent_report(model, loss_fn, 0.5),
    **{m: lambda *given, m=m: landscape.sharpness(*given, 1, m) for m in landscape.SEARCHES},
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("tool", TOOLS)
def test_the_model_is_left_exactly_as_it_was(tool, fails):
    task = Task("latent")
    task.closure()
    task.model.norm2.eval()
    task.model.linear2.requires_grad_(False)
    task.model.linear1.weight.data[0, :3] = torch.tensor([0.0, -0.0, 7.0])
    before, calls = task.state(), []

    def loss_fn():
        calls.append(torch.rand(()))
        assert not any(module.training for module in task.model.modules())
        if fails and (len(calls) > 1 or torch.is_grad_enabled()):
            raise KeyboardInterrupt
        return task.loss_fn()

    with pytest.raises(KeyboardInterrupt) if fails else torch.no_grad():
        TOOLS[tool](task.model, loss_fn)
    assert_same(task.state(), before)
    assert len(set(map(float, calls))) == 1


def test_a_latent_zero_flips():
    layer = LatentLinear(2, 1)
    layer.weight.data = torch.tensor([[0.0, -0.0]])
    with flipped(layer, [0, 1]):
        assert layer(torch.ones(1, 2)) == -2


def test_unequal_batches_from_a_generator_equal_one_batch():
    task = Task()

    def batches():
        return zip(task.x.split(7), task.y.split(7), strict=True)

    whole, parts = (
        landscape.variation(task.model, task.loss_fn, batches=b) for b in (None, batches())
    )
    torch.testing.assert_close(parts, whole)
    whole, parts = (
        landscape.sharpness(task.model, task.loss_fn, 0.1, "iterative", batches=b)
        for b in (None, batches())
    )
    assert whole.k == 6 and parts.value == pytest.approx(whole.value)


def test_greedy_search_is_the_optimizers_probe():
    task = Task()
    found = landscape.sharpness(task.model.eval(), task.loss_fn, 3)
    optimizer = BOLDSAM(task.model, 3)
    optimizer.step(task.closure)
    assert found.value == pytest.approx(optimizer.last_step.sharpness)
    assert optimizer.last_step.probe_flips == 3


def test_the_fit_recovers_a_power_law_and_its_envelope_covers_every_point():
    radii = [0, 1, 4, 9, 100]
    assert landscape.fit_smoothness(radii, [0, 0.2, 0.4, 0.6, 2]) == pytest.approx(
        (0.2, 0.5, 1, 0.2)
    )
    values = [0, 0.2, 0.9, 0.6, 2]
    fit = landscape.fit_smoothness(radii, values)
    ratios = [
        b / (fit.envelope * k**fit.exponent) for k, b in zip(radii[1:], values[1:], strict=True)
    ]
    assert max(ratios) == pytest.approx(1) and fit.r_squared < 0.9


def test_layer_shares():
    shares = landscape.layer_shares(Task().model, [0, 23, 24, 5])
    assert shares == {"linear1.weight": 0.75, "linear2.weight": 0.25}


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_latent_report_counts_what_sams_second_pass_sees(adaptive):
    task, seen, rho = Task("latent"), [], 30 if adaptive else 0.9

    def latent():
        return torch.cat([w.detach().flatten() for w in latent_weights(task.model).values()])

    sizes = latent().abs()
    report = landscape.latent_report(task.model.eval(), task.loss_fn, rho, adaptive=adaptive)
    assert landscape.confident_share(task.model, 0.2) == (sizes > 0.2).sum().item() / 60
    assert report.expected_flips == bounds.expected_flips(sizes, rho)
    assert report.equivalent_radius == bounds.equivalent_radius(60, sizes.mean(), rho)
    optimizer = SAM(task.model, torch.optim.SGD(task.model.parameters()), rho, adaptive=adaptive)
    optimizer.step(lambda: (seen.append(latent() >= 0), task.closure())[1])
    assert report.probe_flips == optimizer.last_step.probe_flips == (seen[0] != seen[1]).sum() > 0


def test_proposition_3_1():
    task = Task("latent")
    for weight in latent_weights(task.model).values():
        weight.data = weight.sign()
    report = landscape.latent_report(task.model, task.loss_fn, 0.9)
    assert (report.confident_share, report.probe_flips) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: landscape.sharpness(m, f, 5, "exhaustive"), "5,985,198 evaluations"),
        (lambda m, f: landscape.sharpness(m, f, 60, "exhaustive"), r"about 10\^18\.1"),
        (lambda m, f: landscape.variation(m, f, True, limit=9), "61 evaluations"),
        (lambda m, f: landscape.sharpness(m, f, 61), "above the model's 60 bits"),
        (lambda m, f: landscape.sharpness(m, f, -1), "whole number of bits from 0"),
        (lambda m, f: landscape.sharpness(m, f, 1, "gready"), "did you mean 'greedy'"),
        (lambda m, f: landscape.sharpness(nn.Linear(2, 2), f, 1), "no binary weights"),
        (lambda m, f: landscape.sharpness(m, f, 1, batches=[]), "batches is empty"),
        (lambda m, f: landscape.sharpness(m, lambda: torch.ones(2), 1), "one number"),
        (lambda m, f: landscape.sharpness(m, lambda: math.nan, 1), "NaN"),
        (lambda m, f: landscape.sharpness(m, lambda: 0.5, 1), "goes in score_fn"),
        (lambda m, f: landscape.interaction(m, f, [1, 1]), "different positions"),
        (lambda m, f: landscape.confident_share(m, 0.1), "no latent weights"),
        (lambda m, f: landscape.fit_smoothness([1, 2], [0, 1]), "at least two radii"),
    ],
)
def test_a_mistake_is_refused_before_the_loss_is_taken(call, message):
    with pytest.raises(InputError, match=message):
        call(Task().model, pytest.fail)


def test_a_loader_that_shuffles_is_read_once():
    model, values = boldsam.nn.BoolLinear(2, 1), torch.randn(9)
    loader = torch.utils.data.DataLoader(
        values, 4, True, drop_last=True, generator=torch.Generator()
    )
    found = landscape.sharpness(model, torch.mean, 2, "exhaustive", batches=loader)
    assert found.value == 0
