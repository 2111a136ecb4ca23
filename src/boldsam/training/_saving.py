"""Saving the state of training after each epoch, and loading it to resume."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from boldsam._core.user_code import reported_as
from boldsam.bayes.posterior import can_stop, distribution_of, load_stored
from boldsam.nn.checkpoint import restore_weights, stored_weights
from boldsam.store import RESUME, Metrics, RunFolder
from boldsam.training._callback import Callback, State
from boldsam.training.loop import Trainer


class Checkpoints(Callback):
    """Saves the model, optimizer, history and callbacks' states after each epoch.

    Only rank 0 touches the folder, so the other ranks' machines need not see it.
    """

    def __init__(self, trainer: Trainer, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self._posterior, self._world, self._folder = trainer.posterior, trainer.world, folder
        self._callbacks: dict[str, Callback] = {}
        seen: Counter[str] = Counter()
        for callback in callbacks:
            seen[name := type(callback).__name__] += 1
            self._callbacks[f"{name} {seen[name]}"] = callback

    def restore(self, state: State) -> None:
        """Load the last saved epoch into `state` and the callbacks, if the folder has one."""
        if (stored := self._world.on_first(self._folder.resumable)) is not None:
            with reported_as(f"cannot continue from {self._folder.path / RESUME}"):
                self._load(state, stored)

    def _load(self, state: State, stored: dict[str, Any]) -> None:
        if self._posterior:
            load_stored(self._posterior, stored)
        else:
            restore_weights(state.model, stored["model"])
            state.optimizer.load_state_dict(stored["optimizer"])
        for name, own in stored.get("callbacks", {}).items():
            if name in self._callbacks:
                self._callbacks[name].load_state_dict(own)
        state.history = Metrics(epochs=stored["history"], test=None).epochs
        state._is_stopped = stored.get("stopped", False)
        state.epoch, state.metrics = len(state.history), state.history[-1]
        state.step = state.epoch * state.steps_per_epoch

    def on_epoch_end(self, state: State) -> None:
        state._is_stopped = any(self._world.gathered(state._is_stopped))
        if state._is_stopped and (reason := self._reason_to_go_on(state)):
            warnings.warn(f"{reason}, so training goes on", stacklevel=2)
            state._is_stopped = False
        state.history[-1] = state.metrics = {
            str(name): _as_figure(name, value) for name, value in state.metrics.items()
        }
        self._world.on_first(lambda: self._folder.save_epoch(self._whole(state)))

    def _reason_to_go_on(self, state: State) -> str | None:
        """Say why a stop would leave the run without something that it was asked for."""
        if (state.recipe.fault_rate or state.recipe.harden) and state.epoch < state.epochs:
            return "fault_rate and harden need the last fifth of the epochs"
        if self._posterior and not can_stop(self._posterior):
            return "the posterior has no sample yet"
        return None

    def _whole(self, state: State) -> dict[str, Any]:
        return {
            "model": stored_weights(state.model),
            "optimizer": state.optimizer.state_dict(),
            **({"posterior": distribution_of(self._posterior)} if self._posterior else {}),
            "history": state.history,
            "callbacks": {n: own for n, c in self._callbacks.items() if (own := c.state_dict())},
            "stopped": state._is_stopped,
        }


def _as_figure(name: str, value: Any) -> int | float | None:
    """Turn a metric into a number that JSON can hold, or None. A callback may add a tensor."""
    if value is None or isinstance(value, int):
        return value
    with reported_as(f"the metric {name!r} must be one number"):
        number = float(value.item() if hasattr(value, "item") else value)
    return number if math.isfinite(number) else None
