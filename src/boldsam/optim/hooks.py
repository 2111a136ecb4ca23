"""The hooks through which a posterior takes part in an optimizer's step."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any

from torch import Tensor

from boldsam.nn.statistics import fixed_norms


class StepHooks:
    """The methods that an optimizer calls during a step. They do nothing until overridden."""

    # True if the hooks change the weights for the passes, so that a plain `backward()` is wrong.
    needs_passes = False
    # True if distributed processes must draw the same random numbers and share these gradients.
    needs_ranks = False
    # The model's batch norms, and those of them that were in eval mode at the last step.
    norms: Mapping[str, Any] = MappingProxyType({})
    fixed: Sequence[str] = ()

    def begin(self) -> None:
        """Prepare for a new step, before its first forward pass."""

    def around_passes(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def unprobed(self) -> Sequence[Tensor]:
        """Return the parameters that the probe must not move."""
        return ()

    def scales(self, parameters: Sequence[Tensor]) -> list[Tensor] | None:
        """Return factors that stretch the probe's ball, one tensor a parameter, or None."""
        return None

    def before_update(self) -> int:
        """Act on the final gradients just before the update, and return the bits flipped here."""
        return 0

    def stepped(self, skipped: bool) -> None:
        self.fixed = fixed_norms(self.norms)
        self.after_step(skipped)

    def after_step(self, skipped: bool) -> None:
        """React to the end of a step. `skipped` says that a non-finite gradient cancelled it."""
