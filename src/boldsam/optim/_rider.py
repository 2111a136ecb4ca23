"""How a posterior takes part in an optimizer's step, so that it needs no passes of its own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor


class Rider:
    """This one does nothing."""

    # Whether a gradient that was taken outside the passes would be at the wrong weights.
    needs_passes = False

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

    def after_step(self, skipped: bool) -> None:
        """The update has been made, or skipped."""
