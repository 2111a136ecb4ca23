"""The schedule by which SGLD and SWAG collect iterates, and their check for divergence."""

from collections.abc import Iterable

from torch import Tensor

from boldsam._core.checks import whole
from boldsam.errors import TrainingError
from boldsam.optim.hooks import StepHooks


class Chain(StepHooks):
    """Step hooks that call `collect` after steps burn_in + thin, burn_in + 2·thin and so on."""

    # More non-finite gradients in a row than this mean divergence, and not just some bad batches.
    most_skips = 9

    def __init__(self, burn_in: int, thin: int) -> None:
        self.burn_in, self.thin = whole("burn_in", burn_in), whole("thin", thin, 1)
        self.steps = self._skips = 0

    def collect(self) -> None:
        raise NotImplementedError

    def after_step(self, skipped: bool) -> None:
        self._skips = self._skips + 1 if skipped else 0
        if self._skips > self.most_skips:
            raise self.diverged()
        if not skipped:
            self.steps += 1
            if self.steps > self.burn_in and (self.steps - self.burn_in) % self.thin == 0:
                self.collect()

    def none_yet(self) -> TrainingError:
        return TrainingError(
            f"no sample has been collected yet: the first comes after step "
            f"{self.burn_in + self.thin:,}, and {self.steps:,} have been taken. Train on, or "
            "lower burn_in"
        )

    def diverged(self) -> TrainingError:
        return TrainingError(
            f"the chain has diverged by step {self.steps:,}: its weights or their gradient are "
            "not finite. Train with a lower lr"
        )

    def require_finite(self, values: Iterable[Tensor]) -> None:
        if not all(value.isfinite().all() for value in values):
            raise self.diverged()
