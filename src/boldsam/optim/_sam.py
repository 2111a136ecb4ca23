"""Sharpness-aware minimisation in a Euclidean ball, round any torch optimizer."""

import copy
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.optim._probes import ascent_offsets, displaced, gradient, sign_changes
from boldsam.optim._probing import ProbingOptimizer, Target
from boldsam.optim._radius import check_non_negative


class SAM(ProbingOptimizer):
    """Steps `base` by the gradient at w + δ, for float and latent weights (Foret et al., 2021).

    It shares its groups and state with `base`, so a scheduler may be given either.

    Args:
        model: The model, whose running statistics are guarded in the second pass.
        base: Any optimizer whose `step` needs no closure.
        rho: The radius: δ = ρ·g/‖g‖. Latent weights need far more than the usual 0.05.
        adaptive: Use δ = ρ·T²g/‖Tg‖ with T = |w| (Kwon et al., 2021).
    """

    def __init__(
        self,
        model: nn.Module,
        base: torch.optim.Optimizer,
        rho: float = 0.05,
        *,
        adaptive: bool = False,
    ) -> None:
        if not isinstance(model, nn.Module) or not isinstance(base, torch.optim.Optimizer):
            raise InputError("SAM takes a model and an optimizer: SAM(model, AdamW(parameters))")
        check_non_negative(rho=rho)
        self.base = base
        # torch's constructor would build groups of its own; this sets up its hooks alone.
        self.__setstate__({"defaults": base.defaults})
        self._attach(model)
        self._rho, self._adaptive = rho, adaptive
        self._latent = list(latent_weights(model).values())
        claimed = {id(parameter) for parameter in self._parameters()}
        for name, weight in boolean_weights(model).items():
            if id(weight) in claimed and weight.requires_grad:
                raise InputError(
                    f"SAM would move the Boolean weight {name!r} off ±1: use BOLDSAM, whose rho "
                    "perturbs the real parameters"
                )

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The base optimizer's groups."""
        return self.base.param_groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self.base.param_groups = groups

    @property
    def state(self) -> Any:
        """The base optimizer's state."""
        return self.base.state

    @state.setter
    def state(self, state: Any) -> None:
        self.base.state = state

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group to the base optimizer."""
        self.base.add_param_group(param_group)

    def _has_radius(self) -> bool:
        return self._rho > 0

    def _aim(self) -> Target:
        return {"offsets": ascent_offsets(self._parameters(), self._rho, self._adaptive)}

    def _visit(self, target: Target) -> AbstractContextManager[Any]:
        return displaced(self._parameters(), target["offsets"])

    def _probe_flips(self, target: Target) -> int:
        return sign_changes(self._parameters(), target["offsets"], self._latent)

    def _update(self, target: Target | None) -> int:
        signs = [weight >= 0 for weight in self._latent]
        for parameter in self._parameters():
            parameter.grad = gradient(parameter)  # One frozen lately may hold a stale gradient.
        self.base.step()
        changes = ((w >= 0) != before for w, before in zip(self._latent, signs, strict=True))
        return int(sum(changed.count_nonzero() for changed in changes))

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"rho": self._rho, "adaptive": self._adaptive}

    def state_dict(self) -> dict[str, Any]:
        """The base optimizer's state, and SAM's own settings."""
        return self.base.state_dict() | {"boldsam": self._own_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue, bit for bit, from a `state_dict`."""
        own = self._own_state_in(state_dict)
        self.base.load_state_dict(
            {key: copy.deepcopy(value) for key, value in state_dict.items() if key != "boldsam"}
        )
        self._load_own_state(own)
        self._rho, self._adaptive = own["rho"], own["adaptive"]
