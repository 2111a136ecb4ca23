"""Putting together a run's training examples, unlabelled ones too, and its teacher's logits."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.nn.outputs import BATCH
from boldsam.recipe import Recipe
from boldsam.recipe.values import CUSTOM
from boldsam.store import StoredRun
from boldsam.teachers._earlier import teacher_from
from boldsam.teachers._head import head_logits
from boldsam.teachers._pretrained import Pretrained


class Lessons(NamedTuple):
    """The training examples, and the teacher's logits for them if there is a teacher."""

    train: Examples
    live: Callable[[Tensor], Tensor] | None = None  # A teacher that runs on each batch.
    logits: np.ndarray | None = None  # Or each example's logits, found beforehand.
    digest: str | None = None  # Of the weights of the teacher that gave those logits.


def lessons_for(
    teacher: StoredRun | nn.Module | None,
    recipe: Recipe,
    data: Data,
    train: Examples,
    unlabelled: Any,
    preprocessing: Preprocessing,
    device: torch.device,
    quiet: bool,
    read: Callable[[Tensor], Tensor],
) -> Lessons:
    """Prepare the teacher, and add the unlabelled examples with the classes that it predicts."""
    if teacher is None:
        return Lessons(train)
    inputs, count = train.inputs, len(train)
    if unlabelled is not None:
        inputs = Spool(inputs.dtype, inputs.shape[1:]).extend(inputs).extend(unlabelled).finish()
    if isinstance(teacher, StoredRun):
        live = teacher_from(teacher, recipe, data, preprocessing, device, read)
        batches = (inputs[at : at + BATCH] for at in range(count, len(inputs), BATCH))
        guesses = [live(torch.from_numpy(preprocessing(x))).argmax(1).cpu() for x in batches]
        if not guesses:
            return Lessons(train, live)
        return Lessons(Examples(inputs, np.concatenate([train.labels, *guesses])), live)
    if len(np.unique(train.labels)) < 2:
        raise InputError("a teacher's head needs labelled examples of at least two classes")
    model = Pretrained(teacher, recipe.teacher != CUSTOM, recipe, preprocessing, device)
    features, has_head = model.features(inputs, len(data.classes))
    logits, accuracy = head_logits(features, train.labels, len(data.classes), has_head)
    if accuracy is not None and not quiet:
        print(
            f"The teacher gets {accuracy:.1%} of the labels that its head had not seen.",
            file=sys.stderr,
        )
    labels = np.concatenate([train.labels, logits[count:].argmax(1)])
    return Lessons(Examples(inputs, labels), logits=logits, digest=model.digest)
