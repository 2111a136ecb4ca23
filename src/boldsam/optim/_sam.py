"""Any probe round any torch optimizer, and SAM, which is that with a Euclidean ball."""

import copy
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.errors import InputError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.optim._balls import EuclideanBall, Probe, aim, check_probe, visiting
from boldsam.optim._probes import gradient, sign_changes
from boldsam.optim._probing import ProbingOptimizer, Target


class Probed(ProbingOptimizer):
    """Steps `base` by the gradient at the probed point, and shares its groups and state."""

    def __init__(self, model: nn.Module, base: torch.optim.Optimizer, ball: Probe) -> None:
        self.base = base
        # torch's constructor would build groups of its own; this sets up its hooks alone.
        self.__setstate__({"defaults": base.defaults})
        self._attach(model)
        self._ball = ball
        self._boolean = list(boolean_weights(model).values())
        self._latent = list(latent_weights(model).values())
        check_probe(ball, self._boolean)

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

    def _reals(self) -> list[nn.Parameter]:
        others = set(map(id, [*self._boolean, *self._rider.unprobed()]))
        return [parameter for parameter in self._parameters() if id(parameter) not in others]

    def _has_radius(self) -> bool:
        return self._ball.has_radius

    def _aim(self) -> Target:
        reals = self._reals()
        return aim(self._ball, self._boolean, reals, self._rider.scales(reals))

    def _visit(self, target: Target) -> AbstractContextManager[Any]:
        return visiting(self._model, self._reals(), target)

    def _probe_flips(self, target: Target) -> int | Tensor:
        return len(target["bits"]) + sign_changes(self._reals(), target["offsets"], self._latent)

    def _must_read_step(self) -> bool:
        # Any other may keep numbers outside its state, which cannot be taken back.
        return type(self.base) not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)

    def _update(self, target: Target | None) -> int | Tensor:
        signs = [weight >= 0 for weight in self._latent]
        for parameter in self._parameters():
            parameter.grad = gradient(parameter)  # One frozen lately may hold a stale gradient.
        self.base.step()
        changes = ((w >= 0) != before for w, before in zip(self._latent, signs, strict=True))
        return sum(changed.count_nonzero() for changed in changes)

    def state_dict(self) -> dict[str, Any]:
        """The base optimizer's state, and the wrapper's own."""
        return self.base.state_dict() | {"boldsam": self._own_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue, bit for bit, from a `state_dict`."""
        own = self._own_state_in(state_dict)
        self.base.load_state_dict(
            {key: copy.deepcopy(value) for key, value in state_dict.items() if key != "boldsam"}
        )
        self._load_own_state(own)


def claimed_bits(model: nn.Module, optimizer: torch.optim.Optimizer) -> list[str]:
    """The Boolean weights that a stock optimizer would move off ±1."""
    claimed = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    return [n for n, w in boolean_weights(model).items() if id(w) in claimed and w.requires_grad]


class SAM(Probed):
    """Steps `base` by the gradient at w + δ, for float and latent weights (Foret et al., 2021).

    It shares its groups and state with `base`, so a scheduler may be given either.

    Args:
        model: The model, whose running statistics are guarded in the second pass.
        base: Any optimizer whose `step` needs no closure.
        rho: The radius: δ = ρ·g/‖g‖. Latent weights may need far more than the usual 0.05.
        adaptive: Use δ = ρ·T²g/‖Tg‖ with T = |w| (Kwon et al., 2021).
    """

    _ball: EuclideanBall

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
        super().__init__(model, base, EuclideanBall(rho, adaptive=adaptive))
        if names := claimed_bits(model, base):
            raise InputError(
                f"SAM would move the Boolean weight {names[0]!r} off ±1: use BOLDSAM, whose rho "
                "perturbs the real parameters"
            )

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"rho": self._ball.rho, "adaptive": self._ball.adaptive}

    def _load_own_state(self, own: dict[str, Any]) -> None:
        super()._load_own_state(own)
        self._ball = EuclideanBall(own["rho"], adaptive=own["adaptive"])
