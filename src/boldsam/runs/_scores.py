"""Predictions on stored images, and their scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam import metrics
from boldsam.data import Examples
from boldsam.errors import TrainingError
from boldsam.runs._world import ALONE, World

_BATCH = 256


@torch.no_grad()
def predict_once(
    model: nn.Module,
    images: np.ndarray,
    preprocess: Callable[[np.ndarray], Tensor],
    world: World = ALONE,
) -> metrics.Prediction:
    """Leaves the model in eval mode. Ranks take whole batches, so none is padded or repeated."""
    model.eval()
    like = next(model.parameters())
    starts = range(0, len(images), _BATCH)
    first, end = (len(starts) * rank // world.size for rank in (world.rank, world.rank + 1))
    own = [model(preprocess(images[at : at + _BATCH]).to(like)).cpu() for at in starts[first:end]]
    logits = torch.cat([part for theirs in world.gathered(own) for part in theirs])
    if not logits.isfinite().all():
        raise TrainingError("the model's outputs are not finite: train with a lower lr or real_lr")
    return metrics.average([logits.double().softmax(dim=1).numpy()])


def score(
    model: nn.Module,
    examples: Examples,
    preprocess: Callable[[np.ndarray], Tensor],
    world: World = ALONE,
) -> dict[str, Any]:
    return scores_of(predict_once(model, examples.inputs, preprocess, world), examples.labels)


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
