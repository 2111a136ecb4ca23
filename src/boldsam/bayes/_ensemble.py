"""The ensemble posterior, whose equally likely draws are models that were trained apart."""

import copy
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn

from boldsam.backends.signs import hard_sign
from boldsam.bayes._samples import Sample, holding_sample, put_sample, sample_of
from boldsam.bayes._setup import trainable, users_optimizer
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import TrainingError
from boldsam.nn import boolean_weights
from boldsam.nn.checkpoint import fitting_state, stored_weights
from boldsam.optim import BOLD, BOLDSAM, Probe
from boldsam.optim.hooks import StepHooks
from boldsam.optim.snapshots import holding


def _reset(module: nn.Module) -> None:
    reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
    if reset and any(parameter.requires_grad for parameter in module.parameters()):
        reset()


class _Members(StepHooks):
    def __init__(self) -> None:
        self.samples: list[Sample] = []


class Ensemble(Posterior):
    """A posterior made of separately trained models (Lakshminarayanan et al., 2017).

    Train a member, `collect` it, `restart`, and so on.

    Members are kept on the CPU, with one bit for each Boolean weight.

    Args:
        model: Float, latent or Boolean. It holds the member that is training.
        optimizer: By default AdamW, or `BOLD` for Boolean weights. With `BOLDSAM` or `SAM` the
            members are flat.
        probe: An `EuclideanBall` makes a stock optimizer's members flat, and a `HammingBall` or a
            probe of your own those of the default for Boolean weights.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        probe: Probe | None = None,
    ) -> None:
        if optimizer is None and trainable(model, "Ensemble").keys() & boolean_weights(model):
            optimizer = BOLD(model) if probe is None else BOLDSAM(model, probe=probe)
            probe = None
        self._members = _Members()
        super().__init__(model, users_optimizer(model, optimizer, probe, "Ensemble"), self._members)
        self._start = sample_of(model)
        self._optimizer_start = copy.deepcopy(self.optimizer.state_dict())

    def collect(self, member: nn.Module | None = None) -> None:
        """Add a copy of the model's weights to the members, or of `member`'s if that is given.

        `member` must have the same architecture.
        """
        if member is not None:
            fitting_state(self.model, stored_weights(member))
        self._members.samples.append(sample_of(self.model if member is None else member))

    def restart(self) -> None:
        """Start the next member, by resetting the optimizer and drawing new random weights.

        Each layer's `reset_parameters` draws those. Frozen parameters, and those of a module with
        no such method, go back to their first values. Make a new scheduler after this.
        """
        put_sample(self.model, self._start)
        frozen = [p for p in self.model.parameters() if not p.requires_grad]
        with holding((parameter, parameter.detach()) for parameter in frozen):
            self.model.apply(_reset)  # Children first, so that a parent has the last word.
        for weight in boolean_weights(self.model).values():
            weight.detach().copy_(hard_sign(weight.detach()))
        self.optimizer.load_state_dict(self._optimizer_start)

    @property
    def collected(self) -> int:
        """How many members have been collected."""
        return len(self._members.samples)

    def _population(self) -> int:
        if not self.collected:
            raise TrainingError("no member has been collected yet: train one to its end first")
        return self.collected

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        return holding_sample(self.model, self._members.samples[index % self.collected])

    def _state(self) -> dict[str, Any]:
        return {"start": self._start, "samples": list(self._members.samples)}

    def _load_state(self, state: dict[str, Any]) -> None:
        self._start, self._members.samples = state["start"], list(state["samples"])


def from_recipe(fitting: Fitting) -> Ensemble:
    return Ensemble(fitting.model, fitting.optimizer())
