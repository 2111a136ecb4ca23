"""Wrappers that give any torch optimizer a probe, and `SAM`, whose probe is a Euclidean ball."""

from typing import Any

import torch
from torch import Tensor, nn

from boldsam.errors import InputError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.optim._report import Losses
from boldsam.optim.ascent import gradient
from boldsam.optim.probes import EuclideanBall, Probe, check_probe
from boldsam.optim.probing import ProbingOptimizer
from boldsam.optim.targets import BoundProbe, Target


def _shared_with_base(name: str) -> Any:
    return property(
        lambda self: getattr(self.base, name),
        lambda self, value: setattr(self.base, name, value),
        doc=f"The base optimizer's `{name}`.",
    )


class Probed(ProbingOptimizer):
    """A wrapper that steps the optimizer `base` with the gradient at the point a probe chose."""

    param_groups = _shared_with_base("param_groups")
    state = _shared_with_base("state")

    def __init__(self, model: nn.Module, base: torch.optim.Optimizer, ball: Probe | None) -> None:
        self.base = base
        # torch's constructor would build groups of its own; this sets up its hooks alone.
        self.__setstate__({"defaults": base.defaults})
        self._attach(model)
        self._ball = EuclideanBall(0) if ball is None else ball
        self._boolean = list(boolean_weights(model).values())
        self._latent = list(latent_weights(model).values())
        check_probe(self._ball, self._boolean)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters to the base optimizer, whose groups this one shares."""
        self.base.add_param_group(param_group)

    def _bound_probe(self) -> BoundProbe:
        others = set(map(id, [*self._boolean, *self._hooks.unprobed()]))
        reals = [parameter for parameter in self._parameters() if id(parameter) not in others]
        return BoundProbe(self._ball, self._boolean, reals)

    def _can_undo_update(self) -> bool:
        # Any other may keep numbers outside its state.
        return type(self.base) in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)

    def _update(self, target: Target | None, losses: Losses) -> int | Tensor:
        signs = [weight >= 0 for weight in self._latent]
        for parameter in self._parameters():
            parameter.grad = gradient(parameter)  # One frozen lately may hold a stale gradient.
        self.base.step()
        changes = ((w >= 0) != before for w, before in zip(self._latent, signs, strict=True))
        return sum(changed.count_nonzero() for changed in changes)

    def state_dict(self) -> dict[str, Any]:
        """Return the base optimizer's state together with the wrapper's own."""
        return self.base.state_dict() | {"boldsam": self._own_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`, so that training continues bit for bit."""
        state, own = self._read(state_dict)
        self.base.load_state_dict(state)
        self._load_own_state(own)


def refuse_boolean_weights(model: nn.Module, base: torch.optim.Optimizer, mend: str) -> None:
    claimed = {id(parameter) for group in base.param_groups for parameter in group["params"]}
    for name, weight in boolean_weights(model).items():
        if id(weight) in claimed and weight.requires_grad:
            raise InputError(
                f"a stock optimizer would move the Boolean weight {name!r} off ±1: {mend}"
            )


class SAM(Probed):
    """Sharpness-aware minimisation for float and latent weights (Foret et al., 2021).

    It steps `base` by the gradient at w + δ, a point a little way up the loss.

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
        refuse_boolean_weights(model, base, "use BOLDSAM, whose rho perturbs the real parameters")

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"rho": self._ball.rho, "adaptive": self._ball.adaptive}

    def _load_own_state(self, own: dict[str, Any]) -> None:
        super()._load_own_state(own)
        self._ball = EuclideanBall(own["rho"], adaptive=own["adaptive"])
