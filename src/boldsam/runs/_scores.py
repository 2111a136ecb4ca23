"""Predictions on stored images, and their scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam import metrics
from boldsam.data import Examples
from boldsam.errors import TrainingError

_BATCH = 256


@torch.no_grad()
def predict_once(
    model: nn.Module, images: np.ndarray, preprocess: Callable[[np.ndarray], Tensor]
) -> metrics.Prediction:
    """Leaves the model in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (images[at : at + _BATCH] for at in range(0, len(images), _BATCH))
    logits = torch.cat([model(preprocess(batch).to(like)).cpu() for batch in batches])
    if not logits.isfinite().all():
        raise TrainingError("the model's outputs are not finite: train with a lower lr or real_lr")
    return metrics.average([logits.double().softmax(dim=1).numpy()])


def score(
    model: nn.Module, examples: Examples, preprocess: Callable[[np.ndarray], Tensor]
) -> dict[str, Any]:
    return scores_of(predict_once(model, examples.inputs, preprocess), examples.labels)


def scores_of(prediction: metrics.Prediction, labels: np.ndarray) -> dict[str, Any]:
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
