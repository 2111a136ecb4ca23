"""One class for each example. The outputs are logits."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from boldsam import metrics
from boldsam.errors import InputError, TrainingError
from boldsam.tasks._task import Scores, Task


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


class Classification(Task):
    epoch_scores = ("accuracy", "nll", "ece")
    step_score = "accuracy"

    def check_outputs(self, shape: list[int], names: Sequence[str]) -> None:
        if len(shape) != 2 or shape[1] < len(names):
            raise InputError(
                f"the model must give a score for each of {len(names)} classes, not outputs of "
                f"shape {shape}"
            )

    def loss(
        self, functional: ModuleType, outputs: Any, labels: Any, smoothing: float, weights: Any
    ) -> Any:
        return functional.cross_entropy(outputs, labels, weights, label_smoothing=smoothing)

    def imitation(self, functional: ModuleType, outputs: Any, taught: Any, heat: float) -> Any:
        own, goal = ((v / heat).log_softmax(1) for v in (outputs[:, : taught.shape[1]], taught))
        return functional.kl_div(own, goal.to(own), reduction="batchmean", log_target=True)

    def score_batch(self, outputs: Any, labels: Any) -> Any:
        return (outputs.argmax(dim=1) == labels).float().mean()

    def read(self, outputs: np.ndarray) -> metrics.Prediction:
        if not np.isfinite(outputs).all():
            raise TrainingError(
                "the model's outputs are not finite: train with a lower lr or real_lr"
            )
        return metrics.average([softmax(outputs)])

    def scores(self, prediction: metrics.Prediction, labels: np.ndarray) -> Scores:
        p = prediction.probabilities
        scores = {
            "accuracy": metrics.accuracy(p, labels),
            "nll": metrics.negative_log_likelihood(p, labels),
            "ece": metrics.expected_calibration_error(p, labels),
            "brier": metrics.brier_score(p, labels),
            "examples": len(labels),
        }
        if prediction.draws > 1:
            parts = ("entropy", "aleatoric", "epistemic")
            scores |= {part: float(getattr(prediction, part).mean()) for part in parts}
            scores["draws"] = prediction.draws
        return scores

    def details(
        self, prediction: metrics.Prediction, labels: np.ndarray, names: Sequence[str]
    ) -> Scores:
        matrix = metrics.confusion_matrix(prediction.probabilities, labels)
        recall = {
            name: float(row[at] / row.sum()) if row.any() else None
            for at, (name, row) in enumerate(zip(names, matrix, strict=False))
        }
        return {"recall": recall, "confusion": matrix[: len(recall), : len(recall)].tolist()}

    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        return scores[f"{prefix}nll"]

    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        accuracy = scores[f"{prefix}accuracy"]
        return () if accuracy is None else (accuracy, -scores[f"{prefix}nll"])
