"""Reports of what an optimizer step did."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

# The batch losses at the true and at the probed weights, or empty if they are unknown.
Losses = tuple[float | Tensor, ...]


@dataclass(frozen=True)
class StepReport:
    """The figures of one optimizer step. Our optimizers keep the latest as `optimizer.last_step`.

    Attributes:
        flips: Weights whose sign the update changed, Boolean or latent.
        sharpness: The batch loss at the probed weights minus that at the true ones: a lower bound
            on the batch's B_k. None unless a closure returned both losses.
        skipped: Whether a non-finite gradient made the step change nothing.
        probe_flips: Weights whose sign was different in the probing pass, Boolean or latent.
    """

    flips: int = 0
    sharpness: float | None = None
    skipped: bool = False
    probe_flips: int = 0


class PendingReport(NamedTuple):
    """A step's figures, perhaps still on a GPU. `read` waits for them, and gives a `StepReport`."""

    is_made: bool | Tensor = True
    flips: int | Tensor = 0
    probe_flips: int | Tensor = 0
    losses: Losses = ()

    def read(self) -> StepReport:
        if not self.is_made:
            return StepReport(skipped=True)
        rise = float(self.losses[1]) - float(self.losses[0]) if self.losses else None
        return StepReport(int(self.flips), rise, probe_flips=int(self.probe_flips))
