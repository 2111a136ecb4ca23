"""Predict how many signs of latent weights a random Euclidean step changes (Proposition E.4)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from boldsam._core.checks import positive, real, whole
from boldsam.errors import InputError


def expected_flips(latent: ArrayLike, rho: float) -> float:
    """Return how many signs of `latent` a random step of length ρ should change (Eq. 29).

    That is Σ_i Φ(−|w̃_i|·√n/ρ), for n latent weights and ρ ≥ 0.

    It is for a uniformly random direction and a large n. SAM's step follows the gradient, and
    moves the real parameters too, so it can flip far more signs or far fewer.
    """
    sizes, rho = np.abs(np.asarray(latent, float)), real("rho", rho)
    if not sizes.size or np.isnan(sizes).any():
        raise InputError("latent must hold at least one weight, and no NaN")
    return float(special.ndtr(-sizes * math.sqrt(sizes.size) / rho).sum()) if rho else 0.0


def equivalent_radius(n: int, magnitude: float, rho: float, *, approximate: bool = False) -> float:
    """Return the expected flips from a step of length ρ if all n weights have one size.

    With c = `magnitude`, that is Eq. 30: n·Φ(−c√n/ρ).

    `approximate` gives its right side, n·ρ/(c·√(2πn))·exp(−c²n/2ρ²), which needs c√n ≫ ρ. A value
    below 10⁻³⁰⁸ comes back as 0.
    """
    n, rho = whole("n", n, 1), real("rho", rho)
    magnitude = (positive if approximate else real)("magnitude", magnitude)
    x = magnitude * math.sqrt(n) / rho if rho else math.inf
    if approximate:
        return n * math.exp(-x * x / 2) / (x * math.sqrt(2 * math.pi))
    return n * float(special.ndtr(-x))
