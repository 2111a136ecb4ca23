"""Measure how a Boolean or latent model's loss changes when its weights' signs flip.

Every function works in eval mode, and leaves the model as it found it: weights, buffers, modes,
gradients and torch's random state. Bits are positions in `boldsam.nn.binary_weights(model)`.

`loss_fn` takes nothing and returns a scalar tensor. With `batches`, it takes one batch and returns
its mean loss, and the batches are weighted by their sizes. They are read once, and held in memory.
"""

from boldsam.landscape._curves import Smoothness, fit_smoothness, layer_shares
from boldsam.landscape._sharpness import SEARCHES, Sharpness, sharpness, sharpness_curve
from boldsam.landscape._variation import interaction, variation
from boldsam.landscape.faults import faulty_outputs
from boldsam.landscape.latent import LatentReport, confident_share, latent_report

__all__ = [
    "SEARCHES",
    "LatentReport",
    "Sharpness",
    "Smoothness",
    "confident_share",
    "faulty_outputs",
    "fit_smoothness",
    "interaction",
    "latent_report",
    "layer_shares",
    "sharpness",
    "sharpness_curve",
    "variation",
]
