"""Summarise a sharpness search: how B_k grows with k, and in which layers the worst bits lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from boldsam.errors import InputError
from boldsam.landscape.surface import Bits, bit_count, required_weights
from boldsam.nn.weights import checked_positions, split_by_layer


class Smoothness(NamedTuple):
    """A power law B_k ≈ L·k^σ, fitted to a model's sharpness at several radii.

    Definition E.1 asks for a bound at every w. This describes one w.

    Attributes:
        scale: L.
        exponent: σ.
        r_squared: The share of log B_k's variance that the line explains.
        envelope: The least L for which no measured point lies above L·k^σ.
    """

    scale: float
    exponent: float
    r_squared: float
    envelope: float


def fit_smoothness(radii: Sequence[int], values: Sequence[float]) -> Smoothness:
    """Fit the power law B_k = L·k^σ to the sharpness `values` measured at `radii`.

    It is least squares on log B_k = log L + σ·log k, over the points where both are above 0.
    """
    k, b = np.asarray(radii, float), np.asarray(values, float)
    if k.ndim != 1 or k.shape != b.shape:
        raise InputError("give one value for each radius")
    usable = (k > 0) & (b > 0) & np.isfinite(b)
    x, y = np.log(k[usable]), np.log(b[usable])
    if len(set(x)) < 2:
        raise InputError("a fit needs at least two radii whose sharpness is above 0")
    exponent, intercept = np.polyfit(x, y, 1)
    misses = y - intercept - exponent * x
    r_squared = 1 - misses.var() / y.var() if np.ptp(y) else 1
    found = np.exp(intercept), exponent, r_squared, np.exp(intercept + misses.max())
    return Smoothness(*map(float, found))


def layer_shares(model: nn.Module, bits: Bits) -> dict[str, float]:
    """Return the share of `bits` that lies in each binary weight, by name, or 0 with no bits."""
    weights, positions = required_weights(model), checked_positions(bits, bit_count(model))
    parts = split_by_layer(positions, list(weights.values()))
    return {
        name: len(part) / max(len(positions), 1) for name, part in zip(weights, parts, strict=True)
    }
