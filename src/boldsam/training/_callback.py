"""`Callback`, the base class of code that the training loop calls, and the `State` that it gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.recipe import Recipe


@dataclass(eq=False)
class State:
    """The model, optimizer, step and metrics of a run. Every hook of a `Callback` gets it.

    Attributes:
        recipe: Every setting of the run.
        model: The model in training.
        optimizer: Its optimizer.
        path: The run's folder.
        rank: 0, or this process's number under `torchrun`. Every rank calls every hook.
        epochs: How many epochs the run has, unless it is stopped.
        steps_per_epoch: How many steps each has.
        history: The metrics of each epoch so far, from `on_epoch_end` this one's too.
        epoch: The number of the epoch under way, from 1.
        step: How many steps have been taken, those before a resume included.
        loss: The latest step's loss, or None. On a GPU, reading it waits for that step.
        metrics: This epoch's. Numbers that you add, up to `on_epoch_end`, are stored with them.
    """

    recipe: Recipe
    model: nn.Module
    optimizer: torch.optim.Optimizer
    path: Path
    rank: int
    epochs: int
    steps_per_epoch: int
    history: list[dict[str, Any]] = field(default_factory=list)
    epoch: int = 0
    step: int = 0
    loss: Tensor | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    _is_stopped: bool = False
    _kept_epoch: int | None = None
    _losses: Sequence[Tensor] = ()  # Of each of the latest step's passes.
    _rows: Tensor | None = None  # The latest step's training examples.
    _outputs: list[Tensor] = field(default_factory=list)  # For those, from its first pass.
    _margins: Tensor | None = None  # At the end, each training example's mean margin.
    _faults: Tensor | None = None  # The bits that are flipped in all of this step's passes.
    _news: list[str] = field(default_factory=list)  # Lines for the progress report.
    _generator: torch.Generator = field(default_factory=torch.Generator)  # Of the epoch's batches.

    def stop(self) -> None:
        """Make this epoch the last. The run is then scored and stored as a finished one.

        A run that trains for faults goes on to its end, and a posterior to its first sample. Both
        warn that they do.
        """
        self._is_stopped = True


def progress_of(state: State) -> tuple[int, int]:
    """Return the steps taken and the total, for the run or for an ensemble's current member."""
    steps = state.recipe.epochs * state.steps_per_epoch
    return state.step % steps, steps


class Callback:
    """The base class of code that the training loop calls. Override the hooks that you need.

    Your callbacks run in the order given, each after the built-in ones that steer training, and
    before the epoch is saved.
    """

    def on_start(self, state: State) -> None:
        """Called before the first epoch. After a resume, `state.history` has the finished ones."""

    def on_epoch_start(self, state: State) -> None:
        """Called before each epoch, when the model has been put in training mode."""

    def on_step_start(self, state: State) -> None:
        """Called before each step, when the schedule has set its rates."""

    def on_step_end(self, state: State) -> None:
        """Called after each update of the weights. `state.loss` is that step's loss."""

    def on_validation_start(self, state: State) -> None:
        """Called after the epoch's last step, whether or not a validation is due."""

    def on_epoch_end(self, state: State) -> None:
        """Called when `state.metrics` is complete. Validation scores are None if none was due."""

    def on_end(self, state: State) -> None:
        """Called after the last epoch. The model, as this leaves it, is tested and stored."""

    def close(self) -> None:
        """Called however training ends, an error included."""

    def state_dict(self) -> dict[str, Any]:
        """Return the tensors and plain data that a resume needs. Each epoch saves them."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take back what `state_dict` returned. A resumed run calls this before `on_start`."""
