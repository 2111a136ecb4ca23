"""The Boolean optimizers against steps worked out by hand."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import BoolConv2d, BoolLinear, LatentLinear, plain_torch
from boldsam.optim import BOLD, BOLDSAM, Bop, ExponentialDecay, FlipRule, passes


@pytest.fixture(params=[False, True], ids=["tuned", "plain"], autouse=True)
def path(request):
    with plain_torch(request.param):
        yield


def row(*values):
    layer = BoolLinear(len(values), 1)
    layer.weight.data = torch.tensor([values], dtype=torch.float32)
    return layer


def step(layer, optimizer, *gradients):
    """One step on a loss with these gradients, one a pass. Returns the weights each pass saw."""
    seen = []
    optimizer.zero_grad()
    for _, gradient in zip(passes(optimizer), gradients, strict=True):
        seen.append(layer.weight.flatten().tolist())
        (layer.weight.flatten() * torch.tensor(gradient)).sum().backward()
    optimizer.step()
    return seen


def algorithm_1(weights, loss_of, k):
    def variations(at):
        at = torch.tensor(at, requires_grad=True)
        return (-2 * at * torch.autograd.grad(loss_of(at), at)[0]).tolist()

    rises = variations(weights)
    ascent = sorted(range(len(weights)), key=lambda i: (-rises[i], i))[:k]
    there = variations([-w if i in ascent else w for i, w in enumerate(weights)])
    best = min((i for i in range(len(weights)) if i not in ascent), key=there.__getitem__)
    return [-w if i == best and there[i] < 0 else w for i, w in enumerate(weights)]


@pytest.mark.parametrize("k", [0, 1, 4])
def test_the_single_rule_is_algorithm_1(k):
    model = nn.Sequential(*(BoolLinear(*size, binarize_input=False) for size in [(6, 4), (4, 3)]))
    optimizer = BOLDSAM(model, k, rule="single")
    weights, visited = nn.utils.parameters_to_vector(model.parameters()).tolist(), set()
    for _ in range(40):
        # Whole numbers keep both sides exact, and make ties.
        x, y = torch.randint(-2, 3, (5, 6)).float(), torch.randint(-3, 4, (5, 3))

        def loss_of(w, x=x, y=y):
            return (x @ w[:24].view(4, 6).T @ w[24:].view(3, 4).T - y).square().sum()

        weights = algorithm_1(weights, loss_of, k)
        optimizer.zero_grad()
        for _ in passes(optimizer):
            (model(x) - y).square().sum().backward()
        optimizer.step()
        assert nn.utils.parameters_to_vector(model.parameters()).tolist() == weights
        visited.add(tuple(weights))
    assert len(visited) > 10


def test_the_single_rule_flips_nothing_at_a_minimum():
    layer = row(1, -1)
    step(layer, BOLD(layer, rule="single"), [-1.0, 0.0])
    assert layer.weight.tolist() == [[1, -1]]


def test_the_accumulator_by_hand():
    layer = row(1, 1, -1, -1)
    optimizer = BOLD(layer, lr=0.5, normalize=False)
    for gradient, weights, accumulator in [
        ([2.0, 1.0, 4.0, -1.0], [-1, 1, -1, -1], [0, 0.5, 2, -0.5]),  # Exactly 1 flips; β = 3/4.
        ([1.0, 1.0, -5.0, -1.5], [-1, 1, 1, 1], [0.5, 0.875, 0, 0]),  # β = 1/2.
        ([0.0, 1.0, 1.0, 0.0], [-1, 1, 1, 1], [0.25, 0.9375, 0.5, 0]),  # β = 1.
        ([0.0, 0.125, 0.0, 0.0], [-1, -1, 1, 1], [0.25, 0, 0.5, 0]),
    ]:
        step(layer, optimizer, gradient)
        assert layer.weight.tolist() == [weights]
        assert optimizer.state[layer.weight]["accumulator"].tolist() == [accumulator]


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_the_normalised_accumulator_by_hand_at_any_scale(scale):
    layer = row(-1, -1)
    optimizer = BOLD(layer, lr=0.5)
    step(layer, optimizer, [1 * scale, 7 * scale])  # r = 5
    step(layer, optimizer, [1 * scale, 1 * scale])
    second = 0.5 / ((0.99 * 25 + 1) / 1.99) ** 0.5
    accumulator = optimizer.state[layer.weight]["accumulator"].flatten().tolist()
    assert accumulator == pytest.approx([0.1 + second, 0.7 + second], rel=1e-5)


def test_the_second_gradient_updates_and_ascent_bits_wait():
    layer = row(1, 1, 1, 1)
    optimizer = BOLDSAM(layer, 2, lr=1, normalize=False)
    seen = step(layer, optimizer, [-1.0, -3.0, -1.0, 9.0], [2.0, 0.0, 2.0, 0.5])
    assert seen == [[1, 1, 1, 1], [-1, -1, 1, 1]]
    assert layer.weight.tolist() == [[1, 1, -1, 1]]
    assert optimizer.state[layer.weight]["accumulator"].tolist() == [[2, 0, 0, 0.5]]


def test_the_previous_probe_aims_by_the_last_gradient():
    layer = row(1, 1, 1)
    optimizer = BOLDSAM(layer, 1, lr=0.01, probe="previous")
    seen = [step(layer, optimizer, g) for g in ([0.0, -1, 0], [0.0, 0, -1], [0.0, 0, 0])]
    assert seen == [[[1, 1, 1]], [[1, -1, 1]], [[1, 1, -1]]]


def test_bop_by_hand():
    layer = row(1, 1, -1)
    optimizer = Bop(layer, 0.5, threshold=1)
    step(layer, optimizer, [4.0, 2.0, -1.0])
    assert layer.weight.tolist() == [[-1, 1, -1]]
    step(layer, optimizer, [-3.0, 2.0, -2.0])
    assert layer.weight.tolist() == [[-1, -1, 1]]
    assert optimizer.state[layer.weight]["accumulator"].tolist() == [[-0.5, 1.5, -1.25]]


def test_a_rule_of_ones_own_becomes_flat():
    class Greedy(FlipRule):
        def propose(self, weight, grad, state, lr):
            return weight * grad > 0

        def settle(self, flips, state):
            state["flipped"] = flips.tolist()

    layer = row(1, 1, 1)
    optimizer = BOLDSAM(layer, 1, rule=Greedy())
    step(layer, optimizer, [-1.0, 1, 0], [1.0, -1, 1])
    assert layer.weight.tolist() == [[1, 1, -1]]
    assert optimizer.state[layer.weight]["flipped"] == [[False, False, True]]


def test_the_memory_layout_changes_no_step():
    layer = BoolConv2d(5, 4, 3)
    twin = copy.deepcopy(layer).to(memory_format=torch.channels_last)
    first, second = (BOLDSAM(one, 30, lr=0.25, normalize=False) for one in (layer, twin))
    for gradients in torch.randint(-3, 4, (8, 2, 180)).float().tolist():
        assert step(layer, first, *gradients) == step(twin, second, *gradients)
    assert first.last_step == second.last_step and first.last_step.flips > 0


def test_real_parameters_take_adamw_from_the_probed_point():
    model = nn.Sequential(BoolLinear(4, 3), nn.Linear(3, 2)).double()
    x, y = torch.randn(8, 4).double(), torch.randint(2, (8,))
    head, features = copy.deepcopy(model[1]), model[0](x).detach()
    optimizer = BOLDSAM(model, 0, lr=0, real_lr=0.1, rho=0.3, weight_decay=0.2)
    adam = torch.optim.AdamW(head.parameters(), 0.1, weight_decay=0.2)
    for _ in range(3):
        grads = torch.autograd.grad(F.cross_entropy(head(features), y), [head.weight, head.bias])
        factor = 0.3 / sum(grad.square().sum() for grad in grads).sqrt()
        moved = head.weight + factor * grads[0], head.bias + factor * grads[1]
        adam.zero_grad()
        F.cross_entropy(F.linear(features, *moved), y).backward()
        adam.step()
        optimizer.zero_grad()
        for _ in passes(optimizer):
            F.cross_entropy(model(x), y).backward()
        optimizer.step()
    torch.testing.assert_close(model[1].state_dict(), head.state_dict())


def test_radius_zero_is_bold_in_one_pass():
    layer = BoolLinear(50, 1)
    twin = copy.deepcopy(layer)
    flat, plain = BOLDSAM(layer, 0), BOLD(twin)
    for gradient in torch.randn(20, 50).tolist():
        assert step(layer, flat, gradient) == step(twin, plain, gradient)
    assert_same(flat.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("k", "expected"),
    [
        (7, [7, 7, 7, 7]),
        (0.29, [29, 29, 29, 29]),
        (1e-9, [1, 1, 1, 1]),
        (ExponentialDecay(20, 1.1), [20, 6, 2, 1]),
        (ExponentialDecay(0.2, 1.1), [20, 6, 2, 1]),
        (lambda steps: steps + 1, [1, 2, 3, 4]),
    ],
)
def test_k_is_a_count_a_share_or_a_schedule(k, expected):
    layer = BoolLinear(100, 1)
    optimizer = BOLDSAM(layer, k)
    visits = [torch.tensor(step(layer, optimizer, *torch.randn(2, 100).tolist())) for _ in expected]
    assert [int((here != there).sum()) for here, there in visits] == expected


def test_a_stored_probe_keeps_a_position_that_float32_cannot_hold():
    layer = row(1, 1)
    optimizer = BOLDSAM(layer, 1, probe="previous")
    step(layer, optimizer, [1.0, -1.0])
    state = optimizer.state_dict()
    state["boldsam"]["next_target"]["bits"] = torch.tensor([16777217])
    optimizer.load_state_dict(state)
    assert optimizer.state_dict()["boldsam"]["next_target"]["bits"].tolist() == [16777217]


def test_autograd_notices_that_the_kernel_wrote_the_weights():
    layer = row(1, 1)
    stale = layer(torch.ones(2, requires_grad=True)).sum()
    step(layer, BOLD(layer, lr=5), [1.0, 1.0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BOLD(nn.Linear(2, 2)), "no Boolean weights: use boldsam.convert"),
        (lambda: Bop(LatentLinear(2, 2)), "latent layers train with"),
        (lambda: BOLD(row(1, 1).parameters()), "the model itself"),
        (lambda: BOLD(row(1, 0.5)), "'weight' must hold only ±1"),
        (lambda: BOLDSAM(row(1, 1), 3), "k = 3 is above the model's 2"),
        (lambda: BOLDSAM(row(1, 1), 1.0), "share of them below 1"),
        (lambda: BOLDSAM(row(1, 1), -1), "whole number of bits"),
        (lambda: BOLDSAM(row(1, 1), probe="previus"), "did you mean 'previous'"),
        (lambda: BOLD(row(1, 1), lr=-1), "lr must be"),
        (lambda: BOLD(row(1)).load_state_dict(Bop(row(1)).state_dict()), "saved with the rule"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
