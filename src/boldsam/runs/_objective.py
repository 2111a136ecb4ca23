"""A batch's loss, with label smoothing, mixup and distillation."""

from collections.abc import Callable

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from boldsam.runs._settings import Settings

Teacher = Callable[[Tensor], Tensor]


def objective(
    x: Tensor, y: Tensor, recipe: Settings, teacher: Teacher | None, mixer: np.random.Generator
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The inputs, and the loss of their logits. Both passes of a step share one teacher's pass."""
    share, smoothing = 1.0, recipe.get("label_smoothing", 0.0)
    if alpha := recipe.get("mixup"):
        share = float(mixer.beta(alpha, alpha))
        share = max(share, 1 - share)  # So that `y` stays the main label, for the accuracy.
        x = x.lerp(x.roll(1, 0), 1 - share)
    taught = None if teacher is None else teacher(x)

    def loss_of(logits: Tensor) -> Tensor:
        loss = F.cross_entropy(logits, y, label_smoothing=smoothing)
        if share < 1:
            other = F.cross_entropy(logits, y.roll(1), label_smoothing=smoothing)
            loss = share * loss + (1 - share) * other
        if taught is None:
            return loss
        weight, heat = recipe["distill"], recipe["distill_temperature"]
        own, goal = ((v / heat).log_softmax(1) for v in (logits[:, : taught.shape[1]], taught))
        gap = F.kl_div(own, goal.to(own), reduction="batchmean", log_target=True)
        return (1 - weight) * loss + weight * heat**2 * gap

    return x, loss_of
