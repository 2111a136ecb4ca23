"""Layers whose weights are bits, their latent twins, and ways to look at the bits."""

from boldsam.backends.modes import plain_torch, rounded_gradients
from boldsam.nn._sign import Sign
from boldsam.nn.conversion import ConversionReport, convert
from boldsam.nn.layers import (
    BoolConv1d,
    BoolConv2d,
    BoolLinear,
    LatentConv1d,
    LatentConv2d,
    LatentLinear,
    real_activations,
)
from boldsam.nn.per_channel import Scale, Shift
from boldsam.nn.weights import binary_weights, boolean_weights, flipped, latent_weights

__all__ = [
    "BoolConv1d",
    "BoolConv2d",
    "BoolLinear",
    "ConversionReport",
    "LatentConv1d",
    "LatentConv2d",
    "LatentLinear",
    "Scale",
    "Shift",
    "Sign",
    "binary_weights",
    "boolean_weights",
    "convert",
    "flipped",
    "latent_weights",
    "plain_torch",
    "real_activations",
    "rounded_gradients",
]
