"""Measure how many signs of latent weights a Euclidean step, such as SAM's, changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from boldsam import bounds
from boldsam._core.checks import real
from boldsam.errors import InputError
from boldsam.landscape.surface import LossFn, Surface, undisturbed
from boldsam.nn import latent_weights
from boldsam.optim import EuclideanBall
from boldsam.optim.ascent import carrying, sign_changes


@dataclass(frozen=True)
class LatentReport:
    """How many signs theory expects a step of length ρ to change, and how many SAM's does.

    Attributes:
        confident_share: Proposition 3.1's share of latent weights with |w̃| > ρ.
        expected_flips: Eq. 29's, for a random direction.
        equivalent_radius: Eq. 30's, as if every weight had the mean size.
        probe_flips: The signs that SAM's probe, along the gradient, really changes.
    """

    confident_share: float
    expected_flips: float
    equivalent_radius: float
    probe_flips: int


def _sizes(model: nn.Module) -> Tensor:
    if not (weights := latent_weights(model)):
        raise InputError('the model has no latent weights: this is for weights="latent" (STE)')
    return torch.cat(
        [weight.detach().abs().flatten().cpu().double() for weight in weights.values()]
    )


def confident_share(model: nn.Module, rho: float) -> float:
    """Return the share of latent weights with |w̃| > ρ, which no step of ℓ∞ size ρ can flip.

    At 1, Proposition 3.1 says that SAM's probe changes no sign.
    """
    return float((_sizes(model) > real("rho", rho)).double().mean())


def latent_predictions(model: nn.Module, rho: float) -> dict[str, float]:
    """Return the three fields of a `LatentReport` that follow from the weights and ρ alone."""
    sizes = _sizes(model)
    return {
        "confident_share": confident_share(model, rho),
        "expected_flips": bounds.expected_flips(sizes.numpy(), rho),
        "equivalent_radius": bounds.equivalent_radius(len(sizes), float(sizes.mean()), rho),
    }


def latent_report(
    model: nn.Module,
    loss_fn: LossFn,
    rho: float,
    *,
    adaptive: bool = False,
    batches: Iterable[Any] | None = None,
) -> LatentReport:
    """Compare the signs that SAM's probe changes in an STE model with what theory expects.

    This measures the vanishing perturbation of the paper's section 3.1.

    The probe is that of `SAM(model, ..., rho, adaptive=adaptive)`, over all trainable parameters.
    """
    expected, surface = latent_predictions(model, rho), Surface(model, loss_fn, batches)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("every parameter is frozen, so SAM would move none: unfreeze the model")
    with undisturbed(model):
        grads = surface.gradients(parameters)
    offsets = EuclideanBall(rho, adaptive=adaptive).offsets(carrying(parameters, grads))
    flips = sign_changes(parameters, offsets, latent_weights(model).values())
    return LatentReport(**expected, probe_flips=int(flips))
