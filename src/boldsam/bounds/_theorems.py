"""The paper's generalisation bounds, and the radius that they suggest.

Each takes L_adv, the worst loss in the ball. A search finds only a lower bound on that, so with a
searched value the result is an estimate, and no certificate. They count the binary weights alone,
as if no real parameter had been trained.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boldsam._core.checks import confidence, positive, real, whole
from boldsam.bounds._ball import checked_ball, log_ball_volume, tail_mass
from boldsam.errors import InputError


def _unit_loss(value: float) -> float:
    return real("adversarial_loss (a 0-1 loss, say, and not cross-entropy)", value, 1)


def pac_bayes_bound(
    adversarial_loss: float, n: int, k: int, m: int, kl: float, delta: float = 0.05
) -> float:
    """Return the PAC-Bayes bound on the true loss, of Theorem 4.1 (Eq. 3).

    It is (1 − β_k)·L_adv + β_k + √((KL + log(2√m/δ))/2m).

    With probability 1 − δ it bounds the true loss of the weights flipped at random at rate k/2n.
    The loss must lie in [0, 1], so B = 1, and the prior behind `kl` must not have seen the m
    examples. The uniform prior has `flip_kl(n, 0, k/(2*n), 0.5)`.
    """
    loss, beta, m = _unit_loss(adversarial_loss), tail_mass(n, k), whole("m", m, 1)
    complexity = real("kl", kl) + math.log(2 * math.sqrt(m) / confidence(delta))
    return (1 - beta) * loss + beta + math.sqrt(complexity / (2 * m))


def compression_bound(
    adversarial_loss: float, n: int, k: int, m: int, delta: float = 0.05
) -> float:
    """Return the paper's compression bound on the true 0-1 loss, of Theorem D.4.

    It is L_adv + √((n·log 2 − log V_k + log(1/δ))/2m) (Eq. 19 and 23).

    This is the paper's formula, and its proof does not hold. Covering the cube takes at least
    2ⁿ/V_k balls, where the proof needs at most; the union bound covers their centres and not the
    trained weights; and the proof arrives at log(2/δ).
    """
    (n, k), m = checked_ball(n, k), whole("m", m, 1)
    complexity = max(0.0, n * math.log(2) - log_ball_volume(n, k)) - math.log(confidence(delta))
    return _unit_loss(adversarial_loss) + math.sqrt(complexity / (2 * m))


def uniform_deviation(log_size: float, m: int, delta: float = 0.05) -> float:
    """Return how far true and measured loss can differ, for every model of a finite set.

    It is ε_m = √((log_size + log(2/δ))/2m), by Hoeffding's inequality and a union bound.

    With probability 1 − δ, every one of e^log_size models has its true loss within ε_m of its loss
    on m examples. The loss must lie in [0, 1], and the set be fixed before the examples are seen.
    """
    complexity = real("log_size", log_size) + math.log(2 / confidence(delta))
    return math.sqrt(complexity / (2 * whole("m", m, 1)))


def dro_bound(adversarial_loss: float, deviation: float) -> float:
    """Return the distributionally robust bound on the true loss: L_adv + ε_m (Theorem D.7, Eq. 22).

    It assumes that true and empirical loss are within ε_m, `deviation`, all over the ball. A
    trained model's ball depends on the data, so take `uniform_deviation` over the whole cube, with
    n·log 2. log V_k is enough only on examples that training never saw.
    """
    return real("adversarial_loss", adversarial_loss) + real("deviation", deviation)


def closed_form_radius(n: int, m: int, scale: float, exponent: float) -> float:
    """Return the radius k* that Proposition E.2 proposes when the sharpness is B_k = L·k^σ.

    L is `scale` and σ is `exponent`. Both must be above 0.

    k* = (log n / (2Lσ·√(2mn·log 2)))^(1/(σ−1)) (Eq. 27), or n·exp(−2L·√(2mn·log 2)) at σ = 1. It
    approximates a stationary point of Eq. 23 for k ≪ n. For σ ≤ 1 that is a maximum, not the
    minimum that the paper claims: see `best_radius`. It may exceed n, or be infinite.
    """
    n, m = whole("n", n, 2), whole("m", m, 1)
    slope = 2 * positive("scale", scale) * math.sqrt(2 * m * n * math.log(2))
    if (exponent := positive("exponent", exponent)) == 1:
        return n * math.exp(-slope)
    with np.errstate(over="ignore"):
        return float(np.float64(math.log(n) / (slope * exponent)) ** (1 / (exponent - 1)))


class BestRadius(NamedTuple):
    """The radius `k` with the lowest compression bound, and that `bound`.

    With `is_endpoint`, k is the least or largest radius given, and so shows no trade-off.
    """

    k: int
    bound: float
    is_endpoint: bool


def best_radius(
    radii: Sequence[int], adversarial_losses: Sequence[float], n: int, m: int, delta: float = 0.05
) -> BestRadius:
    """Return the measured radius with the lowest `compression_bound` (Eq. 23).

    Each of `adversarial_losses` is the worst 0-1 loss, L_adv, at the matching radius.
    """
    if not len(radii) == len(adversarial_losses) > 0:
        raise InputError("give at least one radius, and one adversarial loss for each")
    pairs = zip(radii, adversarial_losses, strict=True)
    bound, k = min((compression_bound(loss, n, k, m, delta), int(k)) for k, loss in pairs)
    return BestRadius(k, bound, k in (min(radii), max(radii)))
