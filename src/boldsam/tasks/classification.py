"""The task of naming one class for each example. The model's outputs are logits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from boldsam import metrics
from boldsam.errors import InputError
from boldsam.tasks.task import Row, Scores, Task

_UNCERTAINTY = ("entropy", "aleatoric", "epistemic")


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


class Classification(Task):
    name, has_classes = "classification", True
    view = "classes"
    epoch_scores, step_score = ("accuracy", "nll", "ece"), "accuracy"
    progress = "validation {:.1%}"
    search_columns = {
        "validation_accuracy": ("Validation", "{:.2%}"),
        "validation_nll": ("NLL", "{:.3f}"),
        "train_accuracy": ("Training", "{:.2%}"),
        "sharpness": ("Sharpness", "{:.3f}"),
    }
    panels = {
        "Loss (nats)": {"train_loss": "training", "validation_nll": "validation"},
        "Accuracy": {"train_accuracy": "training", "validation_accuracy": "validation"},
    }

    def fitted(self, labels: np.ndarray, names: Sequence[str]) -> Task:
        if len(labels) < 2 or len(names) < 2:
            raise InputError("training needs at least two examples and two classes")
        return self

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

    def margins(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each label's logit, less the largest other one (Pleiss et al., 2020)."""
        others, own = outputs.T.copy(), (labels, np.arange(len(labels)))
        logits, others[own] = others[own], -np.inf
        return logits - others.max(axis=0)

    def outputs_behind(self, prediction: metrics.Prediction) -> np.ndarray:
        return np.log(np.maximum(prediction.probabilities, np.finfo(float).tiny))

    def prediction(self, outputs: np.ndarray) -> metrics.Prediction:
        return metrics.average([softmax(outputs)])

    def packed_prediction(self, model: Any, inputs: Any) -> metrics.Prediction:
        return model.uncertainty(inputs)

    def answers(
        self, prediction: metrics.Prediction, names: Sequence[str], top: int | None = None
    ) -> list[Row]:
        found, parts = [], _UNCERTAINTY * (prediction.draws > 1)
        for at, own in enumerate(prediction.probabilities):
            order = (-own).argsort(kind="stable")[: top or 1]
            ranked = [{"class": names[one], "confidence": float(own[one])} for one in order]
            doubts = {part: float(getattr(prediction, part)[at]) for part in parts}
            is_unknown = prediction.unknown is not None and prediction.unknown[at]
            answer = ranked[0] | ({"class": None} if is_unknown else {})
            found.append(answer | doubts | ({"top": ranked} if top else {}))
        return found

    def fields(self, draws: int) -> list[str]:
        return ["class", "confidence", *_UNCERTAINTY * (draws > 1)]

    def score_line(self, scores: Mapping[str, Any]) -> str:
        line = "accuracy {accuracy:.2%}, NLL {nll:.3f}, ECE {ece:.3f}"
        return (line + ", unknown {unknown:.1%}" * ("unknown" in scores)).format_map(scores)

    def scores(self, prediction: metrics.Prediction, labels: np.ndarray) -> Scores:
        p = prediction.probabilities
        scores = {
            "accuracy": metrics.accuracy(p, labels),
            "nll": metrics.negative_log_likelihood(p, labels),
            "ece": metrics.expected_calibration_error(p, labels),
            "brier": metrics.brier_score(p, labels),
            "examples": len(labels),
        }
        if prediction.unknown is not None:
            scores["unknown"] = float(prediction.unknown.mean())
        if prediction.draws > 1:
            scores |= {part: float(getattr(prediction, part).mean()) for part in _UNCERTAINTY}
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

    def confusions(
        self, prediction: metrics.Prediction, labels: np.ndarray
    ) -> list[tuple[int, int, int]]:
        pairs = zip(labels.tolist(), prediction.probabilities.argmax(axis=1).tolist(), strict=True)
        return [(*pair, count) for pair, count in sorted(Counter(pairs).items())]

    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        return scores[f"{prefix}nll"]

    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        accuracy = scores[f"{prefix}accuracy"]
        return () if accuracy is None else (accuracy, -scores[f"{prefix}nll"])
