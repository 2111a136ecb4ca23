"""The posterior that samples weights by stochastic gradient Langevin dynamics."""

import math
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn

from boldsam._core.checks import check_non_negative, positive, whole
from boldsam.bayes._chain import Chain
from boldsam.bayes._samples import Sample, holding_sample, sample_of
from boldsam.bayes._setup import real_parameters
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import InputError
from boldsam.optim import Probe
from boldsam.optim.sam import Probed


class _Langevin(Chain):
    """Step hooks that add SGLD's noise after each SGD step, and keep the newest samples."""

    needs_ranks = True

    def __init__(
        self,
        model: nn.Module,
        base: torch.optim.SGD,
        data_weight: float,
        burn_in: int,
        thin: int,
        keep: int,
    ) -> None:
        super().__init__(burn_in, thin)
        self.model, self.base, self.data_weight = model, base, data_weight
        self.samples: deque[Sample] = deque(maxlen=whole("keep", keep, 1))

    def before_update(self) -> int:
        if any(group["momentum"] for group in self.base.param_groups):
            raise InputError(
                "momentum would change the density that SGLD samples: give the scheduler "
                "cycle_momentum=False"
            )
        return 0

    def after_step(self, skipped: bool) -> None:
        # An optimizer may skip a bad batch, but a chain that did would no longer be this one.
        if skipped:
            raise self.diverged()
        for group in self.base.param_groups:
            size = math.sqrt(2 * group["lr"] / self.data_weight)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.add_(torch.randn_like(parameter), alpha=size)
        super().after_step(skipped)

    def collect(self) -> None:
        self.require_finite(self.model.parameters())
        self.samples.append(sample_of(self.model))


class SGLD(Posterior):
    """A posterior that samples by SGD with added noise (Welling and Teh, 2011).

    A step is θ ← θ − η·∇(λ·L − log p) + √(2η)·noise, with η = lr/λ.

    The model holds the latest iterate. A non-finite gradient raises `TrainingError`.

    Args:
        model: A model with real weights.
        data_weight: λ, the weight of the mean loss. The number of examples gives Bayes's rule.
        probe: An `EuclideanBall` makes the posterior flat.
        lr: η·λ, which is the rate of the same step in SGD.
        prior_std: The prior is N(0, prior_std²), on every trainable parameter.
        burn_in: Steps before collecting starts.
        thin: Steps from one sample to the next.
        keep: Only this many of the newest samples are kept, on the CPU.
        refresh: See `Posterior`.
    """

    def __init__(
        self,
        model: nn.Module,
        data_weight: float,
        *,
        probe: Probe | None = None,
        lr: float = 0.1,
        prior_std: float = 1.0,
        burn_in: int = 0,
        thin: int = 100,
        keep: int = 30,
        refresh: Iterable[Any] | None = None,
    ) -> None:
        parameters = real_parameters(model, "SGLD")
        data_weight = positive("data_weight", data_weight)
        check_non_negative(lr=lr)
        decay = 1 / (data_weight * positive("prior_std", prior_std) ** 2)
        base = torch.optim.SGD(parameters.values(), lr, weight_decay=decay)
        self._chain = _Langevin(model, base, data_weight, burn_in, thin, keep)
        super().__init__(model, Probed(model, base, probe), self._chain, refresh)

    @property
    def collected(self) -> int:
        """How many samples are kept now."""
        return len(self._chain.samples)

    def _population(self) -> int:
        if not self.collected:
            raise self._chain.none_yet()
        return self.collected

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        return holding_sample(self.model, self._chain.samples[index % self.collected])

    def _state(self) -> dict[str, Any]:
        return {"steps": self._chain.steps, "samples": list(self._chain.samples)}

    def _load_state(self, state: dict[str, Any]) -> None:
        keep = max(self._chain.samples.maxlen or 0, len(state["samples"]))
        self._chain.steps, self._chain.samples = state["steps"], deque(state["samples"], keep)


def from_recipe(fitting: Fitting) -> SGLD:
    keep = fitting.recipe.draws or 1
    options = fitting.gaussian() | fitting.chain(keep)
    return SGLD(fitting.model, fitting.data_weight, keep=keep, **options)
