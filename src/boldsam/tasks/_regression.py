"""One measurement for each example. The one output is in the label's own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from boldsam.errors import InputError, TrainingError
from boldsam.tasks._task import Scores, Task


@dataclass
class Regression(Task):
    spread: float = 1.0  # The loss counts in these, so that no rate depends on the units.

    epoch_scores = ("rmse", "mae", "r2")
    step_score = "rmse"

    def fitted(self, labels: np.ndarray) -> Task:
        return Regression(float(labels.std()))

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

    def read(self, outputs: np.ndarray) -> np.ndarray:
        if not np.isfinite(outputs).all():
            raise TrainingError(
                "the model's outputs are not finite: train with a lower lr or real_lr"
            )
        return outputs[:, 0].astype(float)

    def scores(self, prediction: np.ndarray, labels: np.ndarray) -> Scores:
        """R² is None if the labels do not vary."""
        errors = prediction - labels
        square = float(np.square(errors).mean())
        return {
            "rmse": square**0.5,
            "mae": float(np.abs(errors).mean()),
            "r2": 1 - square / float(labels.var()) if np.ptp(labels) else None,
            "examples": len(labels),
        }

    def details(self, prediction: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Scores:
        return {}

    def mean_loss(self, scores: Mapping[str, Any], prefix: str = "") -> float | None:
        rmse = scores[f"{prefix}rmse"]
        return None if rmse is None else (rmse / self.spread) ** 2

    def merit(self, scores: Mapping[str, Any], prefix: str = "") -> tuple[float, ...]:
        return () if (rmse := scores[f"{prefix}rmse"]) is None else (-rmse,)
