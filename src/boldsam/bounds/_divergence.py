"""Divergences between coin flips, and the confidence limits that invert them."""

import math

from scipy import special

from boldsam._core.checks import confidence, real, whole


def _term(own: float, other: float, excess: float) -> float:
    """Return own·log(own/other). `excess` is own − other, which the caller knows to more digits."""
    if own == 0:
        return 0.0
    if other == 0:
        return math.inf
    if abs(excess) < other / 2:
        return own * math.log1p(excess / other)
    return own * (math.log(own) - math.log(other))


def _kl(q: float, p: float) -> float:
    return max(0.0, _term(q, p, q - p) + _term(1 - q, 1 - p, p - q))


def binary_kl(q: float, p: float) -> float:
    """Return the KL divergence between two coins of chances q and p. It may be infinite.

    kl(q‖p) = q·log(q/p) + (1−q)·log((1−q)/(1−p)), for q and p in [0, 1].
    """
    return _kl(real("q", q, 1), real("p", p, 1))


def flip_kl(n: int, d: int, q: float, p: float) -> float:
    """Return the KL divergence between two ways of flipping n bits at random.

    It is (n − d)·kl(q‖p) + d·kl(q‖1 − p), for 0 ≤ d ≤ n, and q and p in [0, 1].

    The posterior flips each of n bits of w with chance q, the prior flips each bit of w₀ with
    chance p, and w and w₀ differ in d bits.
    """
    n = whole("n", n, 1)
    d, q, p = whole("d", d, 0, n), real("q", q, 1), real("p", p, 1)
    # 1 − (1 − p) would lose the digits of a tiny p.
    apart = max(0.0, _term(q, 1 - p, q + p - 1) + _term(1 - q, p, 1 - q - p))
    return sum(count * kl for count, kl in [(n - d, _kl(q, p)), (d, apart)] if count)


def kl_inverse(rate: float, divergence: float) -> float:
    """Return the largest p in [rate, 1] with kl(rate‖p) ≤ `divergence`, which is at least 0.

    It is rounded up, so it stays an upper bound.
    """
    rate, divergence = real("rate", rate, 1), real("divergence", divergence)
    low, high = rate, 1.0 if divergence else rate
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if _kl(rate, middle) <= divergence else (low, middle)
    return high


def clopper_pearson(errors: int, trials: int, delta: float = 0.05) -> float:
    """Return the exact upper confidence limit on an error rate, from a count of errors.

    It is the p at which P[Bin(trials, p) ≤ errors] = δ, or 1 if every trial is an error. It is
    above the true rate with probability 1 − δ, if the trials are independent and the classifier was
    fixed before they were seen.
    """
    trials = whole("trials", trials, 1)
    errors, delta = whole("errors", errors, 0, trials), confidence(delta)
    if errors == trials:
        return 1.0
    return float(special.betainccinv(errors + 1, trials - errors, delta))
