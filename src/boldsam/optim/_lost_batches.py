"""Detect gradients that were accumulated outside a step's closure, and so would be lost."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from boldsam.errors import TrainingError
from boldsam.optim.ascent import gradients

# A weak reference to a gradient tensor, and its count of in-place writes.
Mark = tuple["weakref.ref[Tensor]", int]

_MEND = "Run every micro-batch inside `for _ in boldsam.optim.passes(optimizer)`"


def mark_of(parameters: Sequence[Tensor]) -> Mark | None:
    """Identify the first gradient as it is now, so that a later change to it can be seen."""
    grad = next(iter(gradients(parameters).values()), None)
    return None if grad is None else (weakref.ref(grad), grad._version)


def check_closure(closure: Any, parameters: Sequence[Tensor], last_step: Mark | None) -> None:
    """Warn or raise if gradients were accumulated since the last step, outside `closure`.

    The probing pass repeats only the closure, so the update would lose them.
    """
    # Lightning's closure is a partial, whose first argument is the module.
    module = next(iter(getattr(closure, "args", ())), None)
    if getattr(getattr(module, "_trainer", None), "accumulate_grad_batches", 1) > 1:
        raise TrainingError(
            "Lightning's automatic mode repeats only the last micro-batch, so the others would be "
            f"lost: set automatic_optimization = False. {_MEND}"
        )
    grad = next(iter(gradients(parameters).values()), None)
    if grad is None or (last_step and last_step[0]() is grad and last_step[1] == grad._version):
        return
    if grad.to_dense().any():
        warnings.warn(
            "a gradient was computed outside the closure, and the probing pass cannot repeat it: "
            f"the update comes from the closure alone. {_MEND}",
            stacklevel=4,
        )
