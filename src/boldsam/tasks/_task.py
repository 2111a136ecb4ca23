"""What training and evaluation ask of a task."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

Scores = dict[str, Any]


class Task(Protocol):
    """This layer is free of torch, so what takes tensors gets `torch.nn.functional` too.

    `names` are those of the model's outputs: for a classifier, the classes.
    """

    epoch_scores: tuple[str, ...]  # Those of `scores` that each epoch's validation records.
    step_score: str  # What `score_batch` measures.

    def fitted(self, labels: np.ndarray) -> "Task":
        """For training on these labels."""
        return self

    def check_outputs(self, shape: list[int], names: Sequence[str]) -> None:
        """Raises unless a model whose outputs have this shape can do the task."""

    def loss(
        self, functional: ModuleType, outputs: Any, labels: Any, smoothing: float, weights: Any
    ) -> Any:
        """A batch's mean loss."""

    def imitation(self, functional: ModuleType, outputs: Any, taught: Any, heat: float) -> Any:
        """How far the outputs are from a teacher's."""

    def score_batch(self, outputs: Any, labels: Any) -> Any:
        """A tensor, so that a GPU need not wait for it to be read."""

    def read(self, outputs: np.ndarray) -> Any:
        """The prediction that a model's raw outputs stand for."""

    def scores(self, prediction: Any, labels: np.ndarray) -> Scores:
        """What a run stores as its result."""

    def details(self, prediction: Any, labels: np.ndarray, names: Sequence[str]) -> Scores:
        """What `evaluate` adds to those."""

    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        """The one of those scores that is on the scale of `loss`."""

    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        """Greater for better scores, whose keys start with `prefix`. Empty if there are none."""
