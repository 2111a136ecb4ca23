"""Training for faults in the last fifth of a run with `fault_rate` or `harden`.

Batch norm's statistics are fixed there, as they are in use. A norm that follows its batch takes out
the shift that flipped bits give a channel, so the model would never learn to bear that shift, which
does most of the harm.
"""

import torch

from boldsam.nn import binary_weights
from boldsam.nn.statistics import running_norms
from boldsam.optim import RandomFlips
from boldsam.recipe.presets import USUAL_SHARE
from boldsam.training._callback import Callback, State

# Rates are drawn from 0 up, so that one model serves whole memory and faulty memory alike.
_HIGHEST_RATE = 1.4


def usual_steps(state: State) -> int:
    """Count the steps before training for faults begins: all of them, in a run without faults."""
    steps, recipe = state.recipe.epochs * state.steps_per_epoch, state.recipe
    return int(USUAL_SHARE * steps) if recipe.fault_rate or recipe.harden else steps


class Toughening(Callback):
    """Fixes the norms in the last fifth of the steps, and draws each step's random bit faults."""

    def on_start(self, state: State) -> None:
        self._norms = list(running_norms(state.model).values())
        self._weights = list(binary_weights(state.model).values())

    def on_step_start(self, state: State) -> None:
        if state.step < usual_steps(state):
            return
        for norm in self._norms:
            norm.eval()
        if rate := state.recipe.fault_rate:
            faults = RandomFlips(_HIGHEST_RATE * rate * float(torch.rand(())))
            state._faults = faults.bits(self._weights)
