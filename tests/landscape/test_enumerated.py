"""The landscape's tools, and the paper's propositions, against every point of a small cube."""

import math
from functools import cached_property
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import optimize, special
from torch import nn

from boldsam import bounds, landscape
from boldsam.nn import BoolConv2d, BoolLinear, LatentLinear, binary_weights, flipped

N = 10


class Cube:
    """`losses[i]` is worked out without the layers, for the bits that `masks[i]` flips."""

    def __init__(self, linear):
        torch.manual_seed(0)
        layers = linear(2, 2, binarize_input=False), nn.Tanh(), linear(2, 3, binarize_input=False)
        self.model = nn.Sequential(*layers).double()
        self.x, self.y = torch.randn(20, 2).double(), torch.randint(3, (20,))
        weights = torch.cat([w.detach().flatten() for w in binary_weights(self.model).values()])
        self.signs = weights.sign()
        self.masks = torch.tensor(list(product([False, True], repeat=N))).flip(1)
        points = torch.where(self.masks, -self.signs, self.signs)
        hidden = torch.tanh(self.x @ points[:, :4].view(-1, 2, 2).mT)
        logits = hidden @ points[:, 4:].view(-1, 3, 2).mT
        self.losses = F.cross_entropy(logits.mT, self.y.expand(2**N, -1), reduction="none").mean(1)
        self.distances = self.masks.sum(1)

    def loss_fn(self):
        return F.cross_entropy(self.model(self.x), self.y)

    def error_fn(self):
        return (self.model(self.x).argmax(1) != self.y).double().mean()

    @cached_property
    def searched(self):
        return landscape.sharpness_curve(self.model, self.loss_fn, range(N + 1), "exhaustive")

    def at(self, *bits):
        return float(self.losses[sum(1 << int(bit) for bit in bits)])

    def worst(self, k):
        return float(self.losses[self.distances <= k].max())

    def chances(self, rate, centre=0):
        apart = (self.masks ^ self.masks[centre]).sum(1).double()
        return rate**apart * (1 - rate) ** (N - apart)


@pytest.fixture(scope="module", params=[BoolLinear, LatentLinear])
def cube(request):
    return Cube(request.param)


def flat(named):
    return torch.cat([part.flatten() for part in named.values()])


def test_exhaustive_search_finds_every_b_k(cube):
    for k, point in enumerate(cube.searched):
        assert point.is_exact and len(point.bits) <= point.k == k
        assert point.value == pytest.approx(cube.worst(k) - cube.at(), abs=1e-12)
        assert point.adversarial_loss == pytest.approx(cube.at(*point.bits))


@pytest.mark.parametrize("method", ["greedy", "iterative", "random"])
def test_no_search_exceeds_the_exhaustive_value(cube, method):
    for k in range(1, N + 1):
        found = landscape.sharpness(cube.model, cube.loss_fn, k, method)
        assert cube.at() - 1e-12 <= found.adversarial_loss <= cube.worst(k) + 1e-12
        assert found.adversarial_loss == pytest.approx(cube.at(*found.bits))
        assert len(found.bits) <= k and not found.is_exact
    curve = landscape.sharpness_curve(cube.model, cube.loss_fn, range(N, -1, -1), method)
    values = [point.value for point in curve]
    assert values == sorted(values) and values[0] == 0 < values[-1]


def test_iterative_search_takes_the_gradient_again(cube):
    gains = []
    for k in range(1, N + 1):
        found = [
            landscape.sharpness(cube.model, cube.loss_fn, k, m) for m in landscape.SEARCHES[:2]
        ]
        gains.append(found[1].value - found[0].value)
    assert min(gains) >= 0 and max(gains) > 0.1


def test_another_loss_can_keep_the_score(cube):
    found = landscape.sharpness(cube.model, cube.loss_fn, 2, "iterative", score_fn=cube.error_fn)
    with flipped(cube.model, found.bits):
        assert found.adversarial_loss == cube.error_fn()
    assert found.loss == cube.error_fn()


def test_exact_variation_and_its_signed_form(cube):
    expected = torch.tensor([cube.at(i) - cube.at() for i in range(N)], dtype=torch.float64)
    found = landscape.variation(cube.model, cube.loss_fn, exact=True)
    assert [part.shape for part in found.values()] == [(2, 2), (3, 2)]
    torch.testing.assert_close(flat(found), expected)
    signed = landscape.variation(cube.model, cube.loss_fn, exact=True, signed=True)
    torch.testing.assert_close(flat(signed), -cube.signs * expected)
    some = flat(landscape.variation(cube.model, cube.loss_fn, exact=True, bits=[7, 2]))
    assert some.isfinite().nonzero().flatten().tolist() == [2, 7]
    torch.testing.assert_close(some[[2, 7]], expected[[2, 7]])


def test_interaction(cube):
    bits = [9, 0, 4]
    expected = [
        [(cube.at(i, j) - cube.at(i) - cube.at(j) + cube.at()) if i != j else 0 for j in bits]
        for i in bits
    ]
    np.testing.assert_allclose(landscape.interaction(cube.model, cube.loss_fn, bits), expected)


def test_first_order_is_exact_for_a_linear_loss_of_16_bits_in_any_layout():
    layer = BoolConv2d(2, 2, 2, binarize_input=False).to(memory_format=torch.channels_last)
    x, mix = torch.randint(-9, 9, (3, 2, 3, 3)).float(), torch.randint(-9, 9, (2, 2, 2))

    def loss_fn():
        return (layer(x) * mix).sum()

    first, exact = (flat(landscape.variation(layer, loss_fn, exact)) for exact in (False, True))
    assert torch.equal(first, exact)
    greedy, best = (landscape.sharpness(layer, loss_fn, 3, m) for m in ("greedy", "exhaustive"))
    assert greedy.value == best.value == exact.topk(3).values.sum()


@pytest.mark.parametrize("k", [1, 2, 5, 9])
def test_proposition_d1(cube, k):
    chances = cube.chances(k / (2 * N))
    beta = bounds.tail_mass(N, k)
    assert beta == pytest.approx(float(chances[cube.distances > k].sum()))
    adversarial = cube.searched[k].adversarial_loss
    assert chances @ cube.losses <= (1 - beta) * adversarial + beta * cube.losses.max()


def test_proposition_d6(cube):
    """The worst distribution on the ball, by linear programming, sits on the worst point."""
    inside = (cube.distances <= 3).nonzero().flatten()
    best = optimize.linprog(-cube.losses[inside].numpy(), A_eq=np.ones((1, len(inside))), b_eq=[1])
    found = landscape.sharpness(cube.model, cube.loss_fn, 3, "exhaustive")
    assert -best.fun == pytest.approx(found.adversarial_loss) and best.x.max() == pytest.approx(1)
    assert cube.masks[inside[best.x.argmax()]].nonzero().flatten().tolist() == found.bits.tolist()
    assert math.log(len(inside)) == pytest.approx(bounds.log_ball_volume(N, 3))


@pytest.mark.parametrize(
    ("d", "q", "p"), [(0, 0.1, 0.3), (3, 0.02, 0.02), (7, 0, 0.4), (N, 0.3, 0.1)]
)
def test_the_flip_kl(cube, d, q, p):
    expected = special.rel_entr(cube.chances(q).numpy(), cube.chances(p, 2**d - 1).numpy()).sum()
    assert bounds.flip_kl(N, d, q, p) == pytest.approx(float(expected))


def test_faults_give_the_expected_error_of_the_cube(cube):
    outputs = landscape.faulty_outputs(cube.model, cube.x.repeat(250, 1), 0.2)
    loss = F.cross_entropy(outputs, cube.y.repeat(250), reduction="none")
    assert abs(loss.mean() - cube.chances(0.2) @ cube.losses) < 4 * loss.std() / len(loss) ** 0.5
