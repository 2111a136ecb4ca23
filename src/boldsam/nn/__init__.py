"""Layers whose weights are bits, their latent twins, and ways to look at the bits."""

from boldsam.nn._backend import plain_torch
from boldsam.nn._layers import BoolConv2d, BoolLinear, LatentConv2d, LatentLinear
from boldsam.nn._per_channel import Scale, Shift
from boldsam.nn._sign import Sign
from boldsam.nn._weights import binary_weights, boolean_weights, flipped, latent_weights

__all__ = [
    "BoolConv2d",
    "BoolLinear",
    "LatentConv2d",
    "LatentLinear",
    "Scale",
    "Shift",
    "Sign",
    "binary_weights",
    "boolean_weights",
    "flipped",
    "latent_weights",
    "plain_torch",
]
