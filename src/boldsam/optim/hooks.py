"""How a posterior takes part in an optimizer's step, so that it needs no passes of its own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any

from torch import Tensor

from boldsam.nn.internal import fixed_norms


class StepHooks:
    """What an optimizer calls in the course of a step. These do nothing."""

    # Whether a gradient that was taken outside the passes would be at the wrong weights.
    needs_passes = False
    # Whether the ranks would drift apart unless they drew its numbers alike, or shared gradients.
    needs_ranks = False
    # The model's batch norms, and those of them that were in eval mode at the last step.
    norms: Mapping[str, Any] = MappingProxyType({})
    fixed: Sequence[str] = ()

    def begin(self) -> None:
        """A new step starts."""

    def around_passes(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def unprobed(self) -> Sequence[Tensor]:
        """Parameters that the probe must leave alone."""
        return ()

    def scales(self, parameters: Sequence[Tensor]) -> list[Tensor] | None:
        """The axes of the probe's ball, if it is not round."""
        return None

    def before_update(self) -> int:
        """The gradients are final and finite. Returns the bits that this flipped."""
        return 0

    def stepped(self, skipped: bool) -> None:
        self.fixed = fixed_norms(self.norms)
        self.after_step(skipped)

    def after_step(self, skipped: bool) -> None:
        """The update has been made, or skipped."""
