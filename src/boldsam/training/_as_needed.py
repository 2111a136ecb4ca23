"""The steering of `k = "as-needed"`: no probe until the model memorises, and then a changing k.

Each value of k follows from the run's history, so a resumed run needs no state of its own.
"""

import math
from statistics import fmean
from typing import Any, NamedTuple

from boldsam.store import History
from boldsam.tasks import Task
from boldsam.training._callback import Callback, State
from boldsam.training._toughening import usual_steps

# A model memorises if its training loss has fallen this far, and validation has gained nothing.
_FALL = 0.1
# One epoch's loss is noisy, and a false alarm costs points. So stretches are compared.
_STRETCHES, _LEAST_EPOCHS = 6, 3
_LATEST_START = 0.75  # A later probe has too few steps, at too low a rate, to undo anything.
_FIRST_SHARE, _LEAST_SHARE, _MOST_SHARE, _FACTOR = 0.006, 0.0005, 0.02, 1.25


class _Losses(NamedTuple):
    epoch: int
    train: float
    validation: float


def _smoothed(points: list[_Losses], width: int) -> list[_Losses]:
    """Return the moving averages of both losses, each over `width` validated epochs."""
    windows = (points[end - width : end] for end in range(width, len(points) + 1))
    return [
        _Losses(own[-1].epoch, fmean(p.train for p in own), fmean(p.validation for p in own))
        for own in windows
    ]


def _onset(means: list[_Losses], width: int, last_epoch: float) -> _Losses | None:
    """Return the first point, up to `last_epoch`, at which the model memorises, or None."""
    for at, now in enumerate(means):
        if now.epoch <= last_epoch and any(
            then.train - now.train >= _FALL and then.validation <= now.validation
            for then in means[: max(0, at + 1 - width)]
        ):
            return now
    return None


def share_after(points: list[_Losses], epochs: int, every: int = 1) -> float:
    """Return the share of the bits to probe after these epochs, or 0 if it has not memorised.

    The share rises while the two losses lie further apart than when probing began, and falls
    otherwise.
    """
    width = max(_LEAST_EPOCHS, epochs // every // _STRETCHES)
    if (onset := _onset(_smoothed(points, width), width, _LATEST_START * epochs)) is None:
        return 0
    share, gap = _FIRST_SHARE, onset.validation - onset.train
    for point in (point for point in points if point.epoch > onset.epoch):
        share *= _FACTOR if point.validation - point.train > gap else 1 / _FACTOR
        share = min(max(share, _LEAST_SHARE), _MOST_SHARE)
    return share


class ProbeAsNeeded(Callback):
    """Sets the optimizer's k before each epoch, from the training and validation losses so far."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def on_start(self, state: State) -> None:
        optimizer: Any = state.optimizer
        self._optimizer, self._own_k = optimizer, optimizer.k

    def _points(self, history: History) -> list[_Losses]:
        return [
            _Losses(epoch["epoch"], epoch["train_loss"], loss)
            for epoch in history
            if (loss := self._task.mean_loss(epoch, "validation_")) is not None
        ]

    def on_epoch_start(self, state: State) -> None:
        if self._optimizer.k != self._own_k:  # A user's callback has taken over.
            self._own_k = None
            return
        recipe = state.recipe
        usual = math.ceil(usual_steps(state) / state.steps_per_epoch)
        points = self._points(state.history[recipe.real_epochs : usual])
        share = share_after(points, usual, recipe.validate_every)
        self._optimizer.k = share
        self._own_k = self._optimizer.k
        if share and not any(epoch["k"] for epoch in state.history):
            state._news.append(
                f"The training loss still falls, and the validation loss no longer does: the model "
                f"has begun to memorise. The probe is on from epoch {state.epoch}."
            )
