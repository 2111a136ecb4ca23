"""Layers whose weights are bits, their latent twins, and ways to look at the bits."""

from boldsam.nn._backend import plain_torch, rounded_gradients
from boldsam.nn._convert import convert
from boldsam.nn._layers import (
    BoolConv1d,
    BoolConv2d,
    BoolLinear,
    LatentConv1d,
    LatentConv2d,
    LatentLinear,
    real_activations,
)
from boldsam.nn._per_channel import Scale, Shift
from boldsam.nn._report import ConversionReport
from boldsam.nn._sign import Sign
from boldsam.nn._weights import binary_weights, boolean_weights, flipped, latent_weights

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
