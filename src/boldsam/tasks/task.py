"""What training, scoring and the commands ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from boldsam.errors import InputError, TrainingError
from boldsam.tasks.alarm import Alarm

Scores = dict[str, Any]
Row = dict[str, Any]


class Task(ABC):
    """One thing that a model can learn: its labels, loss and scores, and how answers are shown.

    This layer does not import torch, so a method that takes tensors gets `torch.nn.functional`
    too. `names` are those of the model's outputs, such as a classifier's classes.

    Attributes:
        has_classes: Whether a label is a class. Otherwise it is a number, and the one output is in
            the label's units.
        learns_normal: Whether it learns from normal examples alone. Labels are then optional.
        epoch_scores: The keys of `scores` that each epoch's validation records, the main one first.
        step_score: The key for what `score_batch` measures.
        progress: How the progress line shows the main validation score.
        search_columns: The title and format of each figure in the table of `k = search`.
        panels: The panels of a run's plot: a title, and the legend of each metric in it.
        view: The key in the report's `VIEWS` of the sections that show where the model fails.
    """

    name: ClassVar[str]
    has_classes: ClassVar[bool]
    learns_normal: ClassVar[bool] = False
    epoch_scores: ClassVar[tuple[str, ...]]
    step_score: ClassVar[str]
    progress: ClassVar[str]
    search_columns: ClassVar[dict[str, tuple[str, str]]]
    panels: ClassVar[dict[str, dict[str, str | None]]]
    view: ClassVar[str | None] = None

    def require_classes(self, *features: str) -> None:
        """Refuse the first of these features, if there is one and this task has no classes."""
        if features and not self.has_classes:
            raise InputError(f"{features[0]} is for classes, and {self.name} has none")

    def armed(self, alarm: Alarm | None) -> "Task":
        """Return the task of a trained model that has stored this threshold, or none."""
        return self

    def check_labels(self, labels: np.ndarray) -> None:  # noqa: B027
        """Refuse a data set's labels, the test ones included, if some cannot be meant."""

    @abstractmethod
    def fitted(self, labels: np.ndarray, names: Sequence[str]) -> "Task":
        """Return the task as it trains on these labels, or raise if nothing can be learnt."""

    @abstractmethod
    def check_outputs(self, shape: list[int], names: Sequence[str]) -> None:
        """Raise unless a model whose outputs have this shape can do the task."""

    @abstractmethod
    def loss(
        self, functional: ModuleType, outputs: Any, labels: Any, smoothing: float, weights: Any
    ) -> Any:
        """Return a batch's mean loss, with any label smoothing and class weights."""

    @abstractmethod
    def imitation(self, functional: ModuleType, outputs: Any, taught: Any, heat: float) -> Any:
        """Return the loss for differing from a teacher's outputs, at a temperature of `heat`."""

    @abstractmethod
    def score_batch(self, outputs: Any, labels: Any) -> Any:
        """Return a training batch's score as a tensor, so that a GPU need not wait for it."""

    def margins(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """Say how well each example's outputs agree with its label. Wrong labels score lowest.

        Training records the mean of these over the epochs. A task that gives None has no record.
        """
        return None

    def outputs_behind(self, prediction: Any) -> np.ndarray:
        """Return outputs that would give this prediction, for `margins`."""
        return prediction[:, None]

    def suspicion(self, margins: np.ndarray) -> np.ndarray:
        """Turn margins into a scale from 0 to 1, on which a label that looks wrong is over 0.5."""
        return 0.5 - 0.5 * np.tanh(margins / 2)

    def read(self, outputs: np.ndarray) -> Any:
        """Return the prediction that a torch model's outputs stand for, if they are finite."""
        if not np.isfinite(outputs).all():
            raise TrainingError(
                "the model's outputs are not finite: train with a lower lr or real_lr"
            )
        return self.prediction(outputs)

    @abstractmethod
    def prediction(self, outputs: np.ndarray) -> Any:
        """Turn finite outputs into what `scores` takes."""

    def packed_prediction(self, model: Any, inputs: Any) -> Any:
        """Run a packed model on raw inputs, and return what `scores` takes."""
        return self.prediction(model.outputs(inputs))

    @abstractmethod
    def answers(self, prediction: Any, names: Sequence[str], top: int | None = None) -> list[Row]:
        """Return the fields that `predict` prints for each input, with the answer itself first."""

    def compared(self, prediction: Any, labels: np.ndarray, names: Sequence[str]) -> list[Row]:
        """Return each example's `label` and what was `predicted`, with any `confidence`."""
        return [
            {
                "label": names[label] if self.has_classes else label,
                "predicted": next(iter(answer.values())),
                "confidence": answer.get("confidence"),
            }
            for label, answer in zip(labels.tolist(), self.answers(prediction, names), strict=True)
        ]

    @abstractmethod
    def fields(self, draws: int) -> list[str]:
        """Name the fields of an answer, for the header of a table that has no rows."""

    @abstractmethod
    def scores(self, prediction: Any, labels: np.ndarray) -> Scores:
        """Return the scores that a run stores as its result."""

    def details(self, prediction: Any, labels: np.ndarray, names: Sequence[str]) -> Scores:
        """Return the further scores that `evaluate` gives."""
        return {}

    def confusions(self, prediction: Any, labels: np.ndarray) -> list[tuple[int, int, int]]:
        """List each pair of a label and a predicted class that occurs, with its count."""
        return []

    @abstractmethod
    def score_line(self, scores: Mapping[str, Any]) -> str:
        """Put the scores into a few words, such as "accuracy 91.20%"."""

    @abstractmethod
    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        """Return the one score that is on the scale of `loss`. The keys start with `prefix`."""

    @abstractmethod
    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        """Return a value that is greater for better scores, and empty if there are none."""
