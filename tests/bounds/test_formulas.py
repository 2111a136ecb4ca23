"""Each formula against exact integers, high-precision arithmetic or SciPy."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from boldsam import bounds
from boldsam.errors import InputError

BILLION = 10**9
chances = st.floats(1e-12, 1 - 1e-12)


def exactly(value, rel=1e-12):
    return pytest.approx(float(value), rel=rel, abs=0)


@pytest.mark.parametrize("n", [1, 2, 7, 49, 50, 51, 120, 1501])
def test_the_volume_equals_the_sum_of_integers(n):
    volume = 0
    for k in range(n + 1):
        volume += math.comb(n, k)
        assert bounds.log_ball_volume(n, k) == exactly(math.log(volume))
        if 1 <= k <= n / 2:
            low, high = bounds.log_ball_volume_brackets(n, k)
            assert low <= math.log(volume) <= high == exactly(low + k)


def test_the_volume_at_a_billion_bits():
    for k in (1, 2, 60, 500):
        volume = sum(math.comb(BILLION, j) for j in range(k + 1))
        assert bounds.log_ball_volume(BILLION, k) == exactly(math.log(volume), 1e-14)
    for k in BILLION // 2 + np.array([-200_000, -1, 0, 1, 30_000]):
        share = bounds.log_ball_volume(BILLION, k) - BILLION * math.log(2)
        assert share == pytest.approx(stats.binom.logcdf(k, BILLION, 0.5), abs=1e-6)


@pytest.mark.parametrize("n", [1, 10, 61])
def test_the_tail_equals_the_sum_of_fractions(n):
    for k in range(n + 1):
        q = Fraction(k, 2 * n)
        tail = sum(math.comb(n, j) * q**j * (1 - q) ** (n - j) for j in range(k + 1, n + 1))
        assert math.exp(-k / 6) >= bounds.tail_mass(n, k) == exactly(tail)
    assert bounds.tail_mass(n, 0, 0.25) == exactly(1 - 0.75**n)


@pytest.mark.parametrize("k", [1, 30, 2000])
def test_the_tail_at_a_billion_bits(k):
    with mpmath.workdps(40):
        q = mpmath.mpf(k) / (2 * BILLION)
        terms = range(k + 1, k + 80)
        tail = sum(mpmath.binomial(BILLION, j) * q**j * (1 - q) ** (BILLION - j) for j in terms)
    assert bounds.tail_mass(BILLION, k) == exactly(tail, 1e-7)


@given(chances, chances, st.sampled_from([0, 1, 1000, BILLION]))
def test_the_flip_kl_at_a_billion_bits(q, p, d):
    with mpmath.workdps(60):

        def kl(q, p):
            return q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p))

        a, b = mpmath.mpf(q), mpmath.mpf(p)
        expected = float((BILLION - d) * kl(a, b) + d * kl(a, 1 - b))
    assert bounds.flip_kl(BILLION, d, q, p) == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_divergences_at_the_ends():
    assert bounds.flip_kl(10, 0, 0, 0) == 0 and bounds.flip_kl(10, 1, 0, 0) == math.inf
    assert bounds.flip_kl(10, 3, 0, 0.5) == exactly(10 * math.log(2))
    assert bounds.binary_kl(0.1, 0.4) == exactly(special.rel_entr([0.1, 0.9], [0.4, 0.6]).sum())
    assert bounds.kl_inverse(0, 0.3) == exactly(1 - math.exp(-0.3))
    assert [bounds.kl_inverse(*a) for a in [(0.2, 0), (1, 0.1), (0.5, math.inf)]] == [0.2, 1, 1]


@given(st.floats(0, 0.9), st.floats(1e-9, 1))
def test_the_kl_inverse_is_scipys_root_rounded_up(rate, divergence):
    def gap(p):
        return special.rel_entr([rate, 1 - rate], [p, 1 - p]).sum() - divergence

    found = bounds.kl_inverse(rate, divergence)
    assert found == pytest.approx(optimize.brentq(gap, rate, 1 - 1e-12, xtol=1e-15), abs=1e-10)
    assert bounds.binary_kl(rate, found) > divergence


@pytest.mark.parametrize(("errors", "trials"), [(0, 5), (3, 40), (40, 40), (3600, 30_000)])
def test_clopper_pearson_is_scipys(errors, trials):
    limit = stats.binomtest(errors, trials, alternative="less").proportion_ci(0.99).high
    assert bounds.clopper_pearson(errors, trials, 0.01) == exactly(limit, 1e-9)


def test_the_theorems_on_a_case_worked_by_hand():
    beta = 1 - (7 / 8) ** 4 - 4 / 8 * (7 / 8) ** 3
    expected = (1 - beta) * 0.1 + beta + math.sqrt((2 + math.log(200)) / 200)
    assert bounds.pac_bayes_bound(0.1, 4, 1, 100, kl=2, delta=0.1) == exactly(expected)
    expected = 0.1 + math.sqrt(math.log(16 / 5 * 10) / 200)
    assert bounds.compression_bound(0.1, 4, 1, 100, 0.1) == exactly(expected)
    deviation = bounds.uniform_deviation(math.log(5), 100, 0.1)
    assert bounds.dro_bound(0.1, deviation) == exactly(0.1 + math.sqrt(math.log(100) / 200))


def test_the_closed_form_radius_is_near_a_maximum_below_an_exponent_of_one():
    n, m, scale = 10**6, 50_000, 1e-3
    k = round(bounds.closed_form_radius(n, m, scale, 0.5))
    radii = [0, k // 10, k // 2, k]
    losses = [scale * radius**0.5 for radius in radii]
    at_k, best = (
        bounds.compression_bound(losses[-1], n, k, m),
        bounds.best_radius(radii, losses, n, m),
    )
    assert (round(at_k, 3), best.k, round(best.bound, 3), best.is_endpoint) == (
        2.646,
        0,
        2.633,
        True,
    )
    assert bounds.closed_form_radius(n, m, 1e-6, 1) == exactly(
        n / math.exp(2e-6 * (1e11 * math.log(2)) ** 0.5)
    )
    assert bounds.closed_form_radius(BILLION, m, 1.0, 0.999) == math.inf


def test_the_best_radius_may_lie_inside():
    best = bounds.best_radius([0, 10, 20], [0.1, 0.1, 0.9], 100, 1000)
    assert best == (10, bounds.compression_bound(0.1, 100, 10, 1000), False)


def test_expected_flips_match_random_steps():
    rng = np.random.default_rng(0)
    latent, steps = rng.normal(0, 0.1, 2000), rng.standard_normal((400, 2000))
    steps *= 3 / np.linalg.norm(steps, axis=1, keepdims=True)
    flips = ((latent + steps >= 0) != (latent >= 0)).sum(axis=1).mean()
    assert bounds.expected_flips(latent, 3) == pytest.approx(flips, rel=0.01)
    assert bounds.expected_flips(latent, 0) == 0


def test_the_equivalent_radius_and_its_approximation():
    assert bounds.equivalent_radius(100, 0.2, 3) == exactly(bounds.expected_flips([-0.2] * 100, 3))
    rho = 1e-3 * math.sqrt(BILLION) / 20
    radius = bounds.equivalent_radius(BILLION, 1e-3, rho)
    assert radius == exactly(BILLION * stats.norm.sf(20))
    assert radius < bounds.equivalent_radius(BILLION, 1e-3, rho, approximate=True) < 1.003 * radius


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("log_ball_volume", (10, 11), "k must be a whole number from 0 to 10"),
        ("log_ball_volume", (10, -1), "k must be"),
        ("tail_mass", (10, 0.5), "k must be"),
        ("log_ball_volume_brackets", (10, 6), "from 1 to n/2"),
        ("flip_kl", (10, 11, 0.1, 0.1), "d must be"),
        ("flip_kl", (10, 1, math.nan, 0.1), "q must be"),
        ("clopper_pearson", (1, 10, 0), "delta must"),
        ("compression_bound", (0.1, 10, 1, 100, 1), "delta must"),
        ("pac_bayes_bound", (2.3, 10, 1, 100, 0), "not cross-entropy"),
        ("best_radius", ([1], [], 10, 100), "one adversarial loss for each"),
    ],
)
def test_an_argument_outside_its_conditions_is_refused(name, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(bounds, name)(*arguments)
