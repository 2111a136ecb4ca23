"""Stopping early, and ending on the best epoch's weights."""

import copy
from typing import Any

from torch import nn

from boldsam.nn.checkpoint import restore_weights, stored_weights
from boldsam.recipe import Recipe
from boldsam.recipe.values import EPOCH_WORDS, is_factory
from boldsam.tasks import Task
from boldsam.training._callback import Callback, State
from boldsam.training.loop import Trainer


def epoch_words(recipe: Recipe, model: nn.Module) -> set[str]:
    """Return those values of `keep` that name an epoch: best or last.

    If the user's model has a layer of that name, the word means the layer.
    """
    words: set[str] = {recipe.keep} if isinstance(recipe.keep, str) else set(recipe.keep)
    layers = dict(model.named_modules(remove_duplicate=False)) if is_factory(recipe.model) else {}
    return words.intersection(EPOCH_WORDS).difference(layers)


def best_epoch(state: State, task: Task) -> int | None:
    """Return the number of the epoch with the best validation score, the earliest of equals.

    An epoch with real activations was scored as another model, and does not count. In a run that
    trains for faults only the last epoch counts: validation has no faults, and so would favour
    the epochs that have seen the fewest.
    """
    recipe = state.recipe
    first = recipe.epochs - 1 if recipe.fault_rate or recipe.harden else recipe.real_epochs
    signed = state.history[first:]
    merits = {m["epoch"]: merit for m in signed if (merit := task.merit(m, "validation_"))}
    return max(merits, key=merits.__getitem__, default=None)


class Patience(Callback):
    """Stops the run when validation has not improved for so many epochs."""

    def __init__(self, task: Task, epochs: int) -> None:
        self._task, self._epochs = task, epochs

    def on_epoch_end(self, state: State) -> None:
        best = best_epoch(state, self._task)
        was_validated = self._task.merit(state.metrics, "validation_")
        if best and was_validated and state.epoch - best >= self._epochs:
            state.stop()


class KeepBest(Callback):
    """Ends the run on the weights of the epoch with the best validation score."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._best: dict[str, Any] = {}

    def on_epoch_end(self, state: State) -> None:
        if best_epoch(state, self._task) == state.epoch:
            weights = copy.deepcopy(stored_weights(state.model))
            self._best = {"epoch": state.epoch, "weights": weights}

    def on_end(self, state: State) -> None:
        if self._best:
            restore_weights(state.model, self._best["weights"])
            state._kept_epoch = self._best["epoch"]

    def state_dict(self) -> dict[str, Any]:
        return self._best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict


class FallBack(Callback):
    """Ends the run on its starting weights, as epoch 0, if training has made validation worse."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._start: dict[str, Any] = {}

    def _merit(self) -> list[float]:
        return list(self._trainer.task.merit(self._trainer.score(self._trainer.validation)))

    def on_start(self, state: State) -> None:
        if not state.history:
            weights = copy.deepcopy(stored_weights(state.model))
            self._start = {"merit": self._merit(), "weights": weights}

    def on_end(self, state: State) -> None:
        if self._start["merit"] > self._merit():
            restore_weights(state.model, self._start["weights"])
            state._kept_epoch = 0

    def state_dict(self) -> dict[str, Any]:
        return self._start

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._start = state_dict


def stopping(trainer: Trainer) -> list[Callback]:
    """Return the callbacks that decide when the run ends, and on which weights."""
    recipe, task = trainer.recipe, trainer.task
    callbacks: list[Callback] = [Patience(task, recipe.patience)] if recipe.patience else []
    if "best" in epoch_words(recipe, trainer.model):
        callbacks.append(KeepBest(task))
    if recipe.fall_back and len(trainer.validation):
        callbacks.append(FallBack(trainer))
    return callbacks
