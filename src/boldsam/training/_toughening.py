"""The last fifth of a run with a `fault_rate` or `harden`, in which the norms are fixed.

A norm that follows its batch takes out the shift that flipped bits give a channel, so a model
would never learn to bear it. In use the norms are fixed, and that shift does most of the harm.
"""

import math
from typing import Any

import torch

from boldsam.nn import binary_weights
from boldsam.nn.internal import running_norms
from boldsam.optim import RandomFlips
from boldsam.recipe.presets import HARDENINGS, USUAL_HARDENING, USUAL_SHARE
from boldsam.training._callback import Callback, State

# Rates are drawn from 0 up, so that one model serves whole memory and faulty memory alike.
_HIGHEST_RATE = 1.4


def usual_steps(state: State) -> int:
    """Those before the toughening, or all."""
    steps, recipe = state.recipe.epochs * state.steps_per_epoch, state.recipe
    return max(1, int(USUAL_SHARE * steps)) if recipe.fault_rate or recipe.harden else steps


class Toughening(Callback):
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


class HardeningRadius(Callback):
    """For a k that is a count or a share."""

    def on_start(self, state: State) -> None:
        self._hardening = HARDENINGS.get(state.recipe.model, USUAL_HARDENING)
        self._optimizer: Any = state.optimizer
        self._paused_k = 0

    def on_step_start(self, state: State) -> None:
        k: Any = state.recipe.k
        if state.step >= usual_steps(state):
            lesser = k * self._hardening.share_of_k
            self._optimizer.k = math.ceil(lesser) if isinstance(k, int) else lesser
        elif state.step % self._hardening.period:
            self._paused_k, self._optimizer.k = self._optimizer.k, 0

    def on_step_end(self, state: State) -> None:
        if self._paused_k:  # Checkpoints and metrics read it between steps.
            self._optimizer.k, self._paused_k = self._paused_k, 0
