"""Computing a batch's loss: the task's or the user's, with any mixup and distillation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.recipe import Recipe
from boldsam.recipe.factories import blaming, imported
from boldsam.tasks import Task
from boldsam.training.batches import Batch

Loss = Callable[[Tensor, Tensor], Tensor]
Teacher = Callable[[Tensor], Tensor]
Read = Callable[[Tensor], Tensor]

_AUXILIARY_WEIGHT = 0.3  # As in GoogLeNet.


class Objective(NamedTuple):
    """The parts that make up the training loss."""

    recipe: Recipe
    task: Task
    criterion: Loss
    teacher: Teacher | None
    read: Read  # From the model's outputs to the task's.
    output_shape: Sequence[int]  # Of one example, in eval mode.

    def prepared(
        self, batch: Batch, mixer: np.random.Generator | None
    ) -> tuple[Tensor, Callable[[list[Tensor]], Tensor]]:
        """Return a batch's inputs, after any mixup, and a function from the outputs to the loss.

        Nothing is mixed without a `mixer`. The teacher runs here, once, so that all passes of a
        step share its logits.
        """
        x, y, known, share = batch.x, batch.y, batch.taught, 1.0
        if mixer and (alpha := self.recipe.mixup):
            share = float(mixer.beta(alpha, alpha))
            share = max(share, 1 - share)  # So that `y` stays the main label, for the accuracy.
            x = x.lerp(x.roll(1, 0), 1 - share)
        taught = known if self.teacher is None else self.teacher(x)

        def against_labels(outputs: Tensor) -> Tensor:
            loss = self.criterion(outputs, y)
            if share < 1:
                loss = share * loss + (1 - share) * self.criterion(outputs, y.roll(1))
            return loss

        def loss_of(heads: list[Tensor]) -> Tensor:
            outputs, *others = heads
            loss = against_labels(outputs)
            for auxiliary in others:
                loss = loss + _AUXILIARY_WEIGHT * against_labels(auxiliary)
            if taught is None:
                return loss
            weight, heat = self.recipe.distill, self.recipe.distill_temperature
            gap = self.task.imitation(F, self.read(outputs), taught, heat)
            if known is not None and share < 1:  # Those logits are of the examples before mixing.
                other = self.task.imitation(F, self.read(outputs), known.roll(1, 0), heat)
                gap = share * gap + (1 - share) * other
            return (1 - weight) * loss + weight * heat**2 * gap

        return x, loss_of


def criterion_for(
    recipe: Recipe,
    task: Task,
    own: Loss | None,
    labels: np.ndarray,
    classes: Sequence[str],
    like: Tensor,
    read: Read,
) -> Loss:
    """Return the function from outputs and labels to a loss: the user's own, or else the task's.

    `labels` are those of the training examples, and `like` is an output of the model.
    """
    if recipe.loss is None:
        weights = None
        if recipe.class_weights is not None:
            spare = [1.0] * (like.shape[1] - len(classes))
            weights = like.new_tensor(_class_weights(recipe.class_weights, labels, classes) + spare)
        return lambda outputs, y: task.loss(F, read(outputs), y, recipe.label_smoothing, weights)
    function = imported(recipe.loss) if own is None else own
    if isinstance(function, type):
        with blaming(recipe.loss, "make a loss from"):
            function = function()
    if isinstance(function, nn.Module):
        function.to(like.device)

    def checked(outputs: Tensor, labels: Tensor) -> Tensor:
        with blaming(recipe.loss, "take the loss with"):
            loss = function(outputs, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError(
                "the loss must return one number for the batch, such as a mean, as a tensor that "
                "is computed from the outputs"
            )
        return loss.reshape(())

    return checked


def _class_weights(
    given: str | list[float] | dict[str, float], labels: np.ndarray, classes: Sequence[str]
) -> list[float]:
    """Return one weight for each class, from any form of the key `class_weights`."""
    if isinstance(given, str):
        counts = np.bincount(labels, minlength=len(classes))
        return (len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))).tolist()
    if isinstance(given, dict):
        if unknown := [name for name in given if name not in classes]:
            raise InputError(
                f"class_weights names {unknown[0]!r}, and the classes are {listed(classes)}"
            )
        return [given.get(name, 1.0) for name in classes]
    if len(given) != len(classes):
        raise InputError(
            f"class_weights has {len(given)} numbers for {len(classes)} classes: give one each "
            f"for {listed(classes)}"
        )
    return given
