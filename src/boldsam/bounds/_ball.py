"""The size of a Hamming ball, and the chance that random flips leave it."""

import math

import numpy as np
from scipy import special

from boldsam._core.checks import real, whole
from boldsam.errors import InputError


def checked_ball(n: int, k: int) -> tuple[int, int]:
    n = whole("n", n, 1)
    return n, whole("k", k, 0, n)


def _stirling_error(n: int) -> float:
    """Return the error of Stirling's formula: log n! − log(√(2πn)·(n/e)ⁿ)."""
    if n < 50:
        return math.lgamma(n + 1) - n * (math.log(n) - 1) - math.log(2 * math.pi * n) / 2
    return (1 / 12 - (1 / 360 - 1 / (1260 * n**2)) / n**2) / n


def _log_choose(n: int, k: int) -> float:
    """Return log C(n, k) for 0 < k < n. Log-gammas would lose seven digits at n = 10⁹."""
    entropy = k * math.log(n / k) - (n - k) * math.log1p(-k / n)
    errors = _stirling_error(n) - _stirling_error(k) - _stirling_error(n - k)
    return entropy + math.log(n / (2 * math.pi * k * (n - k))) / 2 + errors


def log_ball_volume(n: int, k: int) -> float:
    """Return log V_k, where V_k = Σ_{j ≤ k} C(n, j) counts the points within k ≤ n flips.

    This is the sum itself, not Corollary D.5's approximation of it.
    """
    n, k = checked_ball(n, k)
    whole_cube = n * math.log(2)
    if k in (0, n):
        return whole_cube if k else 0.0
    if 2 * k > n:
        return whole_cube + math.log1p(-math.exp(log_ball_volume(n, n - k - 1) - whole_cube))
    # Down from C(n, k), term j is at most exp(−2j²/n) of it.
    j = np.arange(min(k, 5 * math.isqrt(n) + 5), dtype=float)
    return _log_choose(n, k) + math.log1p(np.cumprod((k - j) / (n - k + 1 + j)).sum())


def log_ball_volume_brackets(n: int, k: int) -> tuple[float, float]:
    """Return a lower and an upper bound on log V_k, the log size of a Hamming ball.

    By Lemma E.3 (Eq. 28), k·log(n/k) ≤ log V_k ≤ k·log(e·n/k), for 1 ≤ k ≤ n/2.
    """
    n, k = checked_ball(n, k)
    if not 1 <= k <= n / 2:
        raise InputError(f"Lemma E.3 is for k from 1 to n/2 = {n // 2}, not {k}")
    return k * math.log(n / k), k * (math.log(n / k) + 1)


def tail_mass(n: int, k: int, q: float | None = None) -> float:
    """Return the chance that more than k of n bits flip at rate q: β_k of Eq. 16.

    For 0 ≤ k ≤ n and q in [0, 1]. q defaults to k/2n, where e^(−k/6) bounds this exact value. A
    value below 10⁻³⁰⁸ comes back as 0.
    """
    n, k = checked_ball(n, k)
    q = k / (2 * n) if q is None else real("q", q, 1)
    return 0.0 if k == n else float(special.betainc(k + 1, n - k, q))
