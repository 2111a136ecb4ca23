"""Recording how well the model agreed with each training example's label, over all epochs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.training._callback import Callback, State
from boldsam.training.loop import Trainer

# Outputs wait to be handled together, since that is cheaper and does not make a GPU wait.
_MOST_WAITING_STEPS, _MOST_WAITING_VALUES = 256, 1 << 22
# An epoch counts in full while this share of the margins is below zero, and by the cube below that.
_FULL_SHARE = 0.2
_FIRST_WEIGHT = 0.001  # The first epoch's margins mostly tell how early an example came.
_LARGEST = torch.finfo(torch.float16).max


class Margins(Callback):
    """Keeps each training example's mean margin, from the outputs that its steps gave anyway.

    A model learns a wrong label late, so the mean stays low even if the final model agrees with it.
    Epochs with few errors count for less, since by then a model has memorised the wrong labels.
    Under mixup, a blend counts for the example with the larger share.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._task, self._read, self._world = trainer.task, trainer.objective.read, trainer.world
        self._labels = trainer.batches.train.labels
        self._means = np.full(len(self._labels), np.nan, np.float32)
        self._weights = np.zeros(len(self._labels), np.float32)
        self._rows: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._found: list[tuple[np.ndarray, np.ndarray]] = []  # This epoch's rows and margins.

    def on_step_end(self, state: State) -> None:
        if state._rows is None:
            return
        self._rows.append(state._rows)
        self._outputs += state._outputs
        values = len(self._outputs) * self._outputs[0].numel()
        if len(self._rows) >= _MOST_WAITING_STEPS or values >= _MOST_WAITING_VALUES:
            self._measure()

    def _measure(self) -> None:
        if not self._rows:
            return
        rows = torch.cat(self._rows).numpy()
        outputs = self._read(torch.cat(self._outputs)).float().cpu().numpy()
        self._rows, self._outputs = [], []
        if (margins := self._task.margins(outputs, self._labels[rows])) is not None:
            self._found.append((rows[rows >= 0], margins[rows >= 0]))

    def on_validation_start(self, state: State) -> None:
        self._measure()
        found, self._found = self._world.joined(self._found), []
        if not found:
            return
        rows, margins = map(np.concatenate, zip(*found, strict=True))
        weight = min(1, (1 + np.count_nonzero(margins < 0)) / len(margins) / _FULL_SHARE) ** 3
        weight *= _FIRST_WEIGHT if state.epoch == 1 else 1
        counts = np.bincount(rows, minlength=len(self._labels))
        sums = weight * np.bincount(rows, margins, len(counts))
        sums += np.where(self._weights, self._means, 0) * self._weights
        self._weights += weight * counts
        np.divide(sums, self._weights, self._means, where=counts > 0)

    def on_end(self, state: State) -> None:
        if self._weights.any():
            state._margins = torch.from_numpy(self._means).clamp(-_LARGEST, _LARGEST).half()

    def state_dict(self) -> dict[str, Any]:
        own = {"margins": torch.from_numpy(self._means), "weights": torch.tensor(self._weights)}
        return own if self._weights.any() else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._means, self._weights = state_dict["margins"].numpy(), state_dict["weights"].numpy()
