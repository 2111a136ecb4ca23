"""Each posterior against one that is known exactly."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special, stats
from torch import nn

from boldsam import bayes, landscape
from boldsam.nn import BoolLinear
from boldsam.nn.whitened import WhitenedConv2d
from boldsam.optim import EuclideanBall, HammingBall, Probe, passes


def take_steps(posterior, loss_fn, steps, decay=False):
    """Yields after each step."""
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(posterior.optimizer, steps)
    for _ in range(steps):
        posterior.zero_grad()
        for _ in passes(posterior):
            loss_fn().backward()
        posterior.step()
        if decay:
            cosine.step()
        yield


def fit(*arguments, **options):
    list(take_steps(*arguments, **options))


class Regression:
    """Correlated inputs, unit noise, and a prior N(0, 0.5²) that is strong enough to matter."""

    examples, prior_std = 12, 0.5

    def __init__(self):
        self.x = torch.randn(self.examples, 2) @ torch.tensor([[1.0, 0.8], [0.0, 0.9]])
        self.y = self.x @ torch.tensor([1.5, -1.0]) + torch.randn(self.examples)
        self.precision = self.x.T @ self.x + torch.eye(2) / self.prior_std**2
        self.mean = torch.linalg.solve(self.precision, self.x.T @ self.y)

    def loss(self, outputs):
        return (outputs - self.y[:, None]).square().mean(0).sum() / 2


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("layer", ["linear", "conv"])
def test_sgvb_finds_the_mean_field_optimum_of_a_regression(layer, local):
    task, copies = Regression(), 64  # Each output is the same problem again.
    model = (
        nn.Linear(2, copies, False) if layer == "linear" else nn.Conv1d(1, copies, 2, bias=False)
    )
    x = task.x if layer == "linear" else task.x[:, None]
    posterior = bayes.SGVB(
        model, task.examples, lr=0.05, prior_std=task.prior_std, initial_std=0.05, local=local
    )
    fit(posterior, lambda: task.loss(model(x).flatten(1)), 600, decay=True)
    mean, std = (t.detach().flatten(1).mean(0) for t in (model.weight, posterior.std["weight"]))
    torch.testing.assert_close(mean, task.mean, atol=0.01, rtol=0)
    torch.testing.assert_close(std, task.precision.diag().rsqrt(), atol=0, rtol=0.025)
    with posterior.draw(0):
        drawn = model.weight.detach().clone()
    assert (
        stats.kstest(((drawn - model.weight) / posterior.std["weight"]).detach().ravel(), "norm")[1]
        > 0.01
    )


def test_sgld_samples_the_posterior_of_a_regression():
    task, model = Regression(), nn.Linear(2, 400, False)
    posterior = bayes.SGLD(
        model, task.examples, lr=0.02, prior_std=task.prior_std, burn_in=400, thin=40, keep=25
    )
    fit(posterior, lambda: task.loss(model(task.x)), 1400)
    samples = torch.cat([one.weight.detach() for one in posterior.models()])
    covariance = task.precision.inverse()
    assert len(samples) == 25 * 400
    torch.testing.assert_close(samples.mean(0), task.mean, atol=0.02, rtol=0)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0.06 * covariance.max(), rtol=0)


def distance_from_density(samples, energy):
    """Kolmogorov–Smirnov's, from exp(−energy) normalised by quadrature."""
    grid = np.linspace(-6, 6, 6001)
    mass = integrate.cumulative_trapezoid(np.exp(-energy(grid)), grid, initial=0)
    return stats.kstest(samples, lambda at: np.interp(at, grid, mass / mass[-1])).statistic


@pytest.mark.slow
def test_flat_sgld_has_the_density_of_eq_16_on_a_quadratic():
    model, rho = nn.Linear(1, 1, False), 1.5
    posterior = bayes.SGLD(model, 1, probe=EuclideanBall(rho), lr=0.04, prior_std=2, keep=1)
    steps = take_steps(posterior, lambda: (model.weight - 1).square().sum() / 2, 8000)
    samples = [model.weight.item() for _ in steps][200:]

    def energy(rho):
        return lambda theta: (abs(theta - 1) + rho) ** 2 / 2 + theta**2 / 8

    assert distance_from_density(samples, energy(rho)) < 0.06
    assert distance_from_density(samples, energy(0)) > 0.12


def wells(theta):
    """A sharp one at −1, and a wide one at 1 that is less deep."""
    return -2.6 * (-(((theta + 1) / 0.3) ** 2)).exp() - 1.5 * (-(((theta - 1) / 0.9) ** 2)).exp()


class ExactMaximum(Probe):
    """Each weight is a chain of its own, with a ball of its own."""

    moves = torch.linspace(-0.35, 0.35, 29)

    def offsets(self, parameters, scales=None):
        worst = wells(parameters[0].detach()[..., None] + self.moves).argmax(-1)
        return {0: self.moves[worst]}


@pytest.mark.slow
def test_flat_sgld_with_an_exact_probe_has_the_density_of_eq_16_on_two_wells():
    model = nn.Linear(1, 1500, False)
    posterior = bayes.SGLD(model, 1, probe=ExactMaximum(), lr=0.004, burn_in=1000, thin=250)
    fit(posterior, lambda: wells(model.weight).sum(), 2000)
    samples = torch.cat([one.weight.detach().ravel() for one in posterior.models()])

    def energy(moves):
        return lambda t: wells(torch.tensor(t)[:, None] + moves).amax(1).numpy() + t**2 / 2

    assert distance_from_density(samples, energy(ExactMaximum.moves)) < 0.03
    assert distance_from_density(samples, energy(0)) > 0.15


@pytest.mark.parametrize("rank", [0, 4])
def test_swag_has_numpys_moments_and_draws_from_them(rank):
    model, x = nn.Linear(3, 1, False), torch.randn(200, 3) @ torch.randn(3, 3)
    base = torch.optim.SGD(model.parameters(), 0.05)
    posterior = bayes.SWAG(model, base, burn_in=5, thin=3, rank=rank)
    steps = take_steps(
        posterior, lambda: (model(x[torch.randint(200, (2,))]) - 1).square().mean(), 36
    )
    iterates = np.array([model.weight.detach()[0].numpy().astype(float) for _ in steps])[7::3]
    assert posterior.collected == len(iterates) == 10
    np.testing.assert_allclose(posterior.mean["weight"][0], iterates.mean(0), atol=1e-6)
    np.testing.assert_allclose(posterior.variance["weight"][0], iterates.var(0), rtol=1e-4)
    columns = (iterates - iterates.cumsum(0) / np.arange(1, 11)[:, None])[10 - rank :]
    found = np.array([column["weight"][0] for column in posterior.deviations]).reshape(-1, 3)
    np.testing.assert_allclose(found, columns, atol=1e-6)

    covariance = np.diag(iterates.var(0))
    if rank:
        covariance = (covariance + columns.T @ columns / (rank - 1)) / 2
    draws = np.empty((2500, 3))
    for seed in range(len(draws)):
        with posterior.draw(seed):
            draws[seed] = model.weight.detach()[0]
    assert np.abs(np.cov(draws.T) - covariance).max() < 0.08 * covariance.max()
    assert np.abs(draws.mean(0) - iterates.mean(0)).max() < 0.1 * covariance.max() ** 0.5


CUBE = np.array(list(product([-1.0, 1.0], repeat=6)))


def cube_model():
    return BoolLinear(6, 1, binarize_input=False)


@pytest.mark.parametrize("prior", [0.5, 0.8, {"weight": torch.linspace(0.1, 0.9, 6)[None]}])
def test_bernoulli_marginals_match_enumeration_on_a_linear_loss(prior):
    model, costs = cube_model(), torch.randn(1, 6) / 4
    posterior = bayes.Bernoulli(model, 3, lr=0.1, prior=prior)
    fit(posterior, lambda: model(costs).sum(), 200)
    chances = prior["weight"].numpy() if isinstance(prior, dict) else prior
    mass = np.exp(-3 * CUBE @ costs[0].numpy()) * np.where(CUBE > 0, chances, 1 - chances).prod(1)
    exact = mass @ (CUBE > 0) / mass.sum()
    np.testing.assert_allclose(posterior.marginals["weight"][0], exact, atol=1e-5)
    np.testing.assert_array_equal(model.weight[0] > 0, exact > 0.5)
    drawn = np.mean([one.weight[0].detach().numpy() > 0 for one in posterior.models(1000)], axis=0)
    np.testing.assert_allclose(drawn, exact, atol=0.05)


def test_a_flat_bernoulli_step_takes_the_gradient_at_the_draws_worst_neighbour():
    model, x, seen = cube_model(), torch.tensor([[3.0, -1, 2, 0.5, -4, 1]]), []
    posterior = bayes.Bernoulli(model, 2, probe=HammingBall(1), lr=0.25, start=0.1)
    start = 0.1 * model.weight.detach().clone()

    def loss_fn():
        seen.append(model.weight.detach().clone())
        return (model(x) - 0.25).square().sum() / 100

    fit(posterior, loss_fn, 1)
    drawn, probed = seen
    gradients = [((w * x).sum() - 0.25) * x / 50 for w in seen]
    assert (drawn != probed).nonzero()[:, 1].tolist() == [(-drawn * gradients[0]).argmax()]
    expected = (2 * (0.75 * start - 0.25 * 2 * gradients[1])).sigmoid()
    torch.testing.assert_close(posterior.marginals["weight"], expected)


@pytest.mark.parametrize("k", [0, 1, 2])
def test_theorems_3_1_and_3_3_hold_on_an_enumerated_cube(k):
    """Over all distributions, λ·E[max L] + KL is least at Eq. 16, which is Eq. 9 at k = 0."""
    model, x, y = cube_model().double(), torch.randn(9, 6).double(), torch.randn(9, 1).double()
    losses, worst = np.empty(64), np.empty(64)
    for at, corner in enumerate(CUBE):
        model.weight.data[0] = torch.tensor(corner)
        found = landscape.sharpness(model, lambda: (model(x) - y).abs().mean(), k, "exhaustive")
        losses[at], worst[at] = found.loss, found.adversarial_loss
    within = (CUBE[:, None] != CUBE).sum(-1) <= k
    np.testing.assert_allclose(worst, np.where(within, losses, 0).max(1))
    prior, weight = special.softmax(np.random.default_rng(0).normal(size=64) / 3), 1.5

    def objective(logits):
        q = special.softmax(logits)
        terms = weight * worst + np.log(q / prior)
        return q @ terms, q * (terms - q @ terms)

    best = optimize.minimize(objective, np.zeros(64), jac=True, tol=1e-10)
    mass = np.exp(-weight * worst) * prior
    np.testing.assert_allclose(special.softmax(best.x), mass / mass.sum(), atol=1e-6)
    assert best.fun == pytest.approx(-np.log(mass.sum()))


@pytest.mark.parametrize("geometry", [False, True])
def test_sgvbs_probe_moves_the_means_and_norms_with_the_same_noise(geometry):
    model, x, seen = nn.Sequential(nn.Linear(3, 4, False), nn.LayerNorm(4)), torch.randn(5, 3), []
    posterior = bayes.SGVB(model, 5, probe=EuclideanBall(0.3), initial_std=0.2, geometry=geometry)
    means = nn.utils.parameters_to_vector(model.parameters()).detach()
    for _ in passes(posterior):
        model(x)[:, 0].square().mean().backward()
        grads = torch.cat([p.grad.flatten() for p in model.parameters()])
        seen.append((nn.utils.parameters_to_vector(model.parameters()).detach(), grads))
    (drawn, grads), (probed, _) = seen
    axes = torch.cat([means[:12].abs() / 0.2, torch.ones(8)]) if geometry else 1
    assert (drawn != means).tolist() == [True] * 12 + [False] * 8
    torch.testing.assert_close(probed - drawn, 0.3 * axes**2 * grads / (axes * grads).norm())


def test_eq_13_is_exact_where_the_loss_is_linear():
    model, x = nn.Linear(3, 1, False), torch.tensor([[3.0, 0, -4]])
    sharpness = bayes.SGVB(model, 1).sharpness(lambda: model(x).sum(), EuclideanBall(0.1))
    assert sharpness == pytest.approx(0.5, rel=1e-5)

    model, costs = cube_model(), torch.randn(1, 6)
    posterior = bayes.Bernoulli(model, 1, start=0)
    rises = [(-2 * one.weight * costs).clamp(min=0).max().item() for one in posterior.models(7)]
    found = posterior.sharpness(lambda: model(costs).sum(), HammingBall(1), draws=7)
    assert found == pytest.approx(np.mean(rises), rel=1e-5) and len(set(rises)) > 1


def test_local_noise_follows_a_layer_that_turns_its_weight_into_filters():
    torch.manual_seed(0)
    layer = WhitenedConv2d(1, 2000, 1, bias=False)
    layer.weight.data.zero_()
    layer.basis.fill_(10)
    posterior = bayes.SGVB(layer, 100, initial_std=0.1, local=True)
    for _ in passes(posterior):
        (outputs := layer(torch.ones(1, 1, 1, 1))).square().mean().backward()
    assert outputs.std().item() == pytest.approx(10 * 0.1, rel=0.1)
    assert isinstance(layer.weight, nn.Parameter) and layer.weight.grad.any()
    posterior.step()
