"""The Bernoulli posterior: a chance for each Boolean weight, fitted by natural gradients."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from boldsam._core.checks import check_name, check_non_negative, positive, real
from boldsam.backends.signs import hard_sign
from boldsam.bayes._setup import trainable
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import InputError
from boldsam.nn import boolean_weights
from boldsam.nn.weights import require_bits
from boldsam.optim import HammingBall, Probe
from boldsam.optim.ascent import gradient
from boldsam.optim.hooks import StepHooks
from boldsam.optim.sam import Probed
from boldsam.optim.snapshots import holding

_Named = dict[str, Tensor]


def _natural_prior(prior: float | Mapping[str, Any], weights: Mapping[str, Tensor]) -> _Named:
    chances = prior if isinstance(prior, Mapping) else dict.fromkeys(weights, prior)
    natural = {}
    for name, given in chances.items():
        check_name("trainable Boolean weight", name, weights)
        chance = torch.as_tensor(given, dtype=torch.float64, device="cpu").detach()
        if chance.shape not in ((), weights[name].shape) or not chance.logit().isfinite().all():
            raise InputError(
                f"the prior of {name!r} must be one chance between 0 and 1, or one for each bit"
            )
        if (chance != 0.5).any():
            natural[name] = (chance.logit() / 2).float().to(weights[name].device)
    return natural


class _Coins(StepHooks):
    needs_passes = True

    def __init__(
        self,
        weights: dict[str, nn.Parameter],
        base: torch.optim.Optimizer,
        data_weight: float,
        prior: _Named,
        start: float,
    ) -> None:
        self.weights, self.base, self.data_weight, self.prior = weights, base, data_weight, prior
        self.natural = {
            name: weight.detach().to(torch.promote_types(weight.dtype, torch.float32)) * start
            for name, weight in weights.items()
        }
        self.signs: _Named = {}

    def toss(self) -> _Named:
        """Draw a sign for every Boolean weight, which is +1 with chance sigmoid(2θ)."""
        return {
            name: hard_sign(theta.tanh().sub_(theta.new_empty(theta.shape).uniform_(-1, 1)))
            for name, theta in self.natural.items()
        }

    def showing(self, signs: _Named) -> AbstractContextManager[Any]:
        return holding((weight, signs[name]) for name, weight in self.weights.items())

    def begin(self) -> None:
        self.signs = self.toss()

    def around_passes(self) -> AbstractContextManager[Any]:
        return self.showing(self.signs)

    def before_update(self) -> int:
        """Update θ, set each bit to its likelier sign, and return how many bits changed.

        It then clears the bits' gradients, so that Adam moves only the real parameters.
        """
        alpha, flips = float(self.base.param_groups[0]["lr"]), 0
        for name, weight in self.weights.items():
            if (grad := gradient(weight)) is not None:
                theta = (
                    self.natural[name].mul_(1 - alpha).sub_(grad, alpha=alpha * self.data_weight)
                )
                if name in self.prior:
                    theta.add_(self.prior[name], alpha=alpha)
                mode = hard_sign(theta)
                flips += int((mode != weight).count_nonzero())
                weight.copy_(mode)
                weight.grad = None
        return flips


class Bernoulli(Posterior):
    """A posterior in which each Boolean weight is independently +1 with chance sigmoid(2θ).

    A step draws the bits, takes the gradient g there or at the probe's point, and sets
    θ ← (1 − α)·θ + α·(θ₀ − λ·g), where θ₀ is the prior's. With no probe and a loss that is
    multilinear in the bits, its fixed point is the mean-field optimum. Real parameters get one
    value, from AdamW. The model holds each bit's likelier sign.

    Args:
        model: A model with Boolean layers.
        data_weight: λ, the weight of the mean loss. Start from 100 times the number of examples.
        probe: A `HammingBall` makes the posterior flat.
        lr: α, at most 1. It is the rate of group 0.
        real_lr: AdamW's rate, in group 1.
        prior: The chance of +1: one number, or by a weight's name a number or a tensor like it.
        start: θ begins as this multiple of the model's signs.
        weight_decay: AdamW's decay of the real parameters.
        refresh: See `Posterior`.
    """

    def __init__(
        self,
        model: nn.Module,
        data_weight: float,
        *,
        probe: Probe | None = None,
        lr: float = 3e-3,
        real_lr: float = 3e-3,
        prior: float | Mapping[str, Any] = 0.5,
        start: float = 1.0,
        weight_decay: float = 0.0,
        refresh: Iterable[Any] | None = None,
    ) -> None:
        parameters = trainable(model, "Bernoulli")
        weights = {name: w for name, w in boolean_weights(model).items() if name in parameters}
        if not weights:
            raise InputError(
                "Bernoulli found no trainable Boolean weights: use BoolLinear and BoolConv2d, or "
                "a posterior for real weights such as SGVB"
            )
        require_bits(weights)
        check_non_negative(real_lr=real_lr, weight_decay=weight_decay)
        groups: list[dict[str, Any]] = [
            {"params": list(weights.values()), "lr": real("Bernoulli's lr", lr, 1)},
            {"params": [p for name, p in parameters.items() if name not in weights]},
        ]
        base = torch.optim.AdamW(groups, real_lr, weight_decay=weight_decay)
        self._coins = _Coins(
            weights,
            base,
            positive("data_weight", data_weight),
            _natural_prior(prior, weights),
            real("start", start),
        )
        super().__init__(model, Probed(model, base, probe), self._coins, refresh)

    @property
    def marginals(self) -> _Named:
        """Each bit's chance of +1, by the weight's name."""
        return {name: (2 * theta).sigmoid() for name, theta in self._coins.natural.items()}

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        return self._coins.showing(self._coins.toss())

    def _settings(self) -> dict[str, Any]:
        return {"parameters": list(self._coins.natural)}

    def _state(self) -> dict[str, Any]:
        return {"natural": dict(self._coins.natural)}

    def _load_state(self, state: dict[str, Any]) -> None:
        for name, theta in self._coins.natural.items():
            theta.copy_(state["natural"][name])


def from_recipe(fitting: Fitting) -> Bernoulli:
    recipe = fitting.recipe
    k: Any = recipe.k if "k" in recipe else 0
    rates = {key: getattr(recipe, key) for key in ("lr", "real_lr", "weight_decay")}
    probe = HammingBall(k, rho=recipe.rho)
    return Bernoulli(fitting.model, fitting.data_weight, probe=probe, **rates)
