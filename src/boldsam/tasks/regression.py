"""The task of predicting one number for each example, in the label's own units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from boldsam._core.outliers import bulk_of
from boldsam.errors import InputError
from boldsam.tasks.task import Row, Scores, Task

# What loggers write for "no reading": nines, or the end of a type's range.
_MARKER = re.compile(r"-?(9{3,}(\.9+)?|3276[78]|65535|214748364[78]|4294967295|.*e\+[3-9]\d+)")


@dataclass
class Regression(Task):
    spread: float = 1.0  # The loss counts in these, so that no rate depends on the units.

    name, has_classes = "regression", False
    view = "numbers"
    epoch_scores: ClassVar[tuple[str, ...]] = "rmse", "mae", "r2"
    step_score = "rmse"
    progress = "validation RMSE {:.4g}"
    search_columns = {"validation_rmse": ("Validation RMSE", "{:.6g}")}
    panels = {
        "RMSE, in the label's units": {"train_rmse": "training", "validation_rmse": "validation"}
    }

    def check_labels(self, labels: np.ndarray) -> None:
        """Refuse a label that is a logger's marker, which would ruin the loss and the scores."""
        values, counts = np.unique(labels, return_counts=True)
        low, high = bulk_of(values, counts) if len(values) > 2 else (-np.inf, np.inf)
        for at in np.flatnonzero((values < low) | (values > high)).tolist():
            if _MARKER.fullmatch(value := f"{values[at]:.10g}"):
                raise InputError(
                    f"the label is {value} in {counts[at]:,} examples, while most lie between "
                    f"{low:g} and {high:g}, so that seems to mark a failed reading: remove those "
                    "examples"
                )

    def fitted(self, labels: np.ndarray, names: Sequence[str]) -> Task:
        if not np.ptp(labels):
            raise InputError(f"{self.name} needs training labels that differ")
        return type(self)(float(labels.std()))

    def check_outputs(self, shape: list[int], names: Sequence[str]) -> None:
        if shape[1:] != [1]:
            raise InputError(f"for regression the model must give outputs of [n, 1], not {shape}")

    def loss(
        self, functional: ModuleType, outputs: Any, labels: Any, smoothing: float, weights: Any
    ) -> Any:
        return ((outputs[:, 0] - labels) / self.spread).square().mean().float()

    def imitation(self, functional: ModuleType, outputs: Any, taught: Any, heat: float) -> Any:
        return self.loss(functional, outputs, taught[:, 0], 0, None) / heat**2

    def score_batch(self, outputs: Any, labels: Any) -> Any:
        return (outputs.detach()[:, 0] - labels).square().mean().sqrt()

    def margins(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each error's size, negated, in standard deviations of the training labels."""
        return -np.abs(outputs[:, 0] - labels) / self.spread

    def suspicion(self, margins: np.ndarray) -> np.ndarray:
        return abs(margins) / (1 + abs(margins))

    def prediction(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0].astype(float)

    def answers(
        self, prediction: np.ndarray, names: Sequence[str], top: int | None = None
    ) -> list[Row]:
        return [{"value": value} for value in prediction.tolist()]

    def fields(self, draws: int) -> list[str]:
        return ["value"]

    def scores(self, prediction: np.ndarray, labels: np.ndarray) -> Scores:
        """Return the errors and R², which is None if the labels do not vary."""
        errors = prediction - labels
        square = float(np.square(errors).mean())
        return {
            "rmse": square**0.5,
            "mae": float(np.abs(errors).mean()),
            "r2": 1 - square / float(labels.var()) if np.ptp(labels) else None,
            "examples": len(labels),
        }

    def score_line(self, scores: Mapping[str, Any]) -> str:
        explained = "" if scores["r2"] is None else f", R² {scores['r2']:.3f}"
        return f"RMSE {scores['rmse']:,.6g}, MAE {scores['mae']:,.6g}{explained}"

    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        rmse = scores[f"{prefix}rmse"]
        return None if rmse is None else (rmse / self.spread) ** 2

    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        return () if (rmse := scores[f"{prefix}rmse"]) is None else (-rmse,)
