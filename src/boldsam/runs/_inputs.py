"""The keys of a recipe that follow from its data: the task, the family and the augmentation."""

import numpy as np

from boldsam.data import Data, Examples
from boldsam.data.harm import harmful
from boldsam.errors import InputError
from boldsam.inputs.kind import Earlier, InputKind
from boldsam.inputs.kinds import kind_of, refuse_other_keys
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.tasks import TASKS, task_for


def with_input_defaults(given: Recipe, data: Data, earlier: Earlier) -> Recipe:
    """Add the task that the labels call for, and the defaults of the data's kind."""
    has_classes = data.train.labels.dtype.kind != "f"
    task = (
        task_for(given.task)
        if given.task
        else next(t for t in TASKS.values() if t.has_classes == has_classes)
    )
    if (task.has_classes or task.learns_normal) != has_classes:
        wanted = "whole numbers" if task.has_classes else "floats"
        raise InputError(f"for {task.name}, the labels of the data must be {wanted}")
    task.check_labels(np.concatenate([data.train.labels, data.test.labels]))
    if task is not task_for(None):
        given |= {"task": task.name}
    refuse_other_keys(kind := kind_of(data, given), given)
    return given | kind.defaults(given, data, earlier)


def harmful_defaults(
    recipe: Recipe, given: Recipe, kind: InputKind, train: Examples, own: Preprocessing
) -> list[str]:
    """Name each default augmentation that would mix up the training examples' labels."""
    names = [name for name in kind.augmentations_in(recipe) if name not in given]
    return harmful(names, kind, train, own, recipe) if names and not given.augment else []
