"""Noticing a closure that repeats only a part of the batch."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from boldsam.errors import TrainingError

# A gradient, and how often it had been written to.
Mark = tuple["weakref.ref[Tensor]", int]

_MEND = "Run every micro-batch inside `for _ in boldsam.optim.passes(optimizer)`"


def mark_of(grads: Sequence[Tensor]) -> Mark | None:
    return (weakref.ref(grads[0]), grads[0]._version) if grads else None


def check_closure(closure: Any, grads: Sequence[Tensor], last_step: Mark | None) -> None:
    """`grads` are those that stand before the closure's first call."""
    # Lightning's closure is a partial, whose first argument is the module.
    module = next(iter(getattr(closure, "args", ())), None)
    if getattr(getattr(module, "_trainer", None), "accumulate_grad_batches", 1) > 1:
        raise TrainingError(
            "Lightning's automatic mode repeats only the last micro-batch, so the others would be "
            f"lost: set automatic_optimization = False. {_MEND}"
        )
    if not grads or (
        last_step and last_step[0]() is grads[0] and last_step[1] == grads[0]._version
    ):
        return
    if grads[0].to_dense().any():
        warnings.warn(
            "a gradient was computed outside the closure, and the probing pass cannot repeat it: "
            f"the update comes from the closure alone. {_MEND}",
            stacklevel=4,
        )
