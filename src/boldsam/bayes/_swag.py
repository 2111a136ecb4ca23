"""The SWAG posterior: a Gaussian with the mean and covariance of an optimizer's iterates."""

import math
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from boldsam._core.checks import whole
from boldsam.bayes._chain import Chain
from boldsam.bayes._setup import real_parameters, users_optimizer
from boldsam.bayes.fitting import Fitting
from boldsam.bayes.posterior import Posterior
from boldsam.errors import InputError
from boldsam.optim import Probe
from boldsam.optim.snapshots import holding

_Named = dict[str, Tensor]


def _zeros(parameters: dict[str, nn.Parameter]) -> _Named:
    return {
        name: torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float32))
        for name, p in parameters.items()
    }


_ITERATES_OF_A_RUN = 30


class _Moments(Chain):
    """Step hooks that keep the iterates' running mean, variance and latest deviations.

    They use Welford's sums, since E[θ²] − E[θ]² would lose a small variance in float32.
    """

    def __init__(
        self, parameters: dict[str, nn.Parameter], burn_in: int, thin: int, rank: int
    ) -> None:
        super().__init__(burn_in, thin)
        self.parameters, self.count = parameters, 0
        self.mean, self.squares = _zeros(parameters), _zeros(parameters)
        self.deviations: deque[_Named] = deque(maxlen=whole("rank", rank))

    @torch.no_grad()
    def collect(self) -> None:
        self.require_finite(self.parameters.values())
        self.count += 1
        deviations = {}
        for name, parameter in self.parameters.items():
            before = parameter - self.mean[name]
            deviations[name] = parameter - self.mean[name].add_(before / self.count)
            self.squares[name].addcmul_(before, deviations[name])
        self.deviations.append(deviations)


class SWAG(Posterior):
    """A Gaussian posterior fitted to the weights that training visits (Maddox et al., 2019).

    θ ~ N(mean, (diag(variance) + D·Dᵀ/(K − 1))/2), over those iterates.

    D holds the last K iterates' `deviations`. With `rank=0` the covariance is diag(variance). Keep
    the rate constant while it collects. The model holds the latest iterate. Ten non-finite
    gradients in a row raise `TrainingError`.

    Args:
        model: A model with real weights.
        optimizer: Any torch optimizer, and AdamW by default. Its weight decay stands for the prior.
        probe: An `EuclideanBall` makes the posterior flat.
        burn_in: Steps before collecting starts.
        thin: Steps from one iterate to the next.
        rank: The most that K can be.
        refresh: See `Posterior`. A model with batch norm needs it. Pass `()` to go without.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        probe: Probe | None = None,
        burn_in: int = 0,
        thin: int = 100,
        rank: int = 20,
        refresh: Iterable[Any] | None = None,
    ) -> None:
        self._moments = _Moments(real_parameters(model, "SWAG"), burn_in, thin, rank)
        super().__init__(
            model, users_optimizer(model, optimizer, probe, "SWAG"), self._moments, refresh
        )

    def collect(self) -> None:
        """Add the model's present weights to the iterates, besides those that `thin` takes."""
        self._moments.collect()

    @property
    def collected(self) -> int:
        """How many iterates have been collected."""
        return self._moments.count

    @property
    def mean(self) -> _Named:
        """The iterates' mean, by the parameter's name."""
        self._population()
        return {name: mean.clone() for name, mean in self._moments.mean.items()}

    @property
    def variance(self) -> _Named:
        """The iterates' variance, by the parameter's name."""
        self._population()
        return {name: squares / self.collected for name, squares in self._moments.squares.items()}

    @property
    def deviations(self) -> list[_Named]:
        """The last K iterates, each less the mean of the iterates up to and including it."""
        return list(self._moments.deviations)

    def _population(self) -> None:
        if not self.collected:
            raise self._moments.none_yet()

    def _sampled(self, index: int) -> AbstractContextManager[Any]:
        if self.refresh is None and self._hooks.norms.keys() - self._hooks.fixed:
            raise InputError(
                "SWAG's draws need running statistics of their own: set posterior.refresh to some "
                "batches of training inputs"
            )
        columns = self.deviations if len(self._moments.deviations) > 1 else []
        share = 0.5 if columns else 1
        factors = (torch.randn(len(columns)) * math.sqrt(share / max(len(columns) - 1, 1))).tolist()

        def drawn(name: str) -> Tensor:
            mean, squares = self._moments.mean[name], self._moments.squares[name]
            std = (squares * (share / self.collected)).clamp_min_(0).sqrt_()
            values = mean.addcmul(std, mean.new_empty(mean.shape).normal_())
            for column, factor in zip(columns, factors, strict=True):
                values.add_(column[name], alpha=factor)
            return values

        return holding((p, drawn(name)) for name, p in self._moments.parameters.items())

    def _settings(self) -> dict[str, Any]:
        return {"rank": self._moments.deviations.maxlen, "parameters": list(self._moments.mean)}

    def _state(self) -> dict[str, Any]:
        own = {key: getattr(self._moments, key) for key in ("steps", "count", "mean", "squares")}
        return own | {"deviations": self.deviations}

    def _load_state(self, state: dict[str, Any]) -> None:
        moments = self._moments

        def beside(stored: _Named) -> _Named:
            return {n: zero.copy_(stored[n]) for n, zero in _zeros(moments.parameters).items()}

        moments.steps, moments.count = state["steps"], state["count"]
        moments.mean, moments.squares = beside(state["mean"]), beside(state["squares"])
        moments.deviations = deque(map(beside, state["deviations"]), moments.deviations.maxlen)


def from_recipe(fitting: Fitting) -> SWAG:
    chain = fitting.chain(max(rank := fitting.recipe.rank, _ITERATES_OF_A_RUN))
    return SWAG(fitting.model, fitting.optimizer(), rank=rank, refresh=(), **chain)
