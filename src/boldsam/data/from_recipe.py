"""Loading the data that a recipe names, or that a caller passes with it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from boldsam._core.spelling import listed_sources
from boldsam.data.data_sets import Data, data_in
from boldsam.data.loading import frames_in, read_pool
from boldsam.data.one_class import with_faults_tested
from boldsam.data.options import reading_in, reread
from boldsam.data.torch_sets import dataset_data
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.sources.reading import READING_KEYS
from boldsam.tasks import task_for

DataSource = Data | str | os.PathLike[str] | list[Any] | Dataset[Any] | tuple[Any, Any]


def is_named(source: object) -> bool:
    """Say whether a source is a name or a path, or a list of those."""
    return all(isinstance(one, str | os.PathLike) for one in listed_sources(source) or [None])


def datasets_in(source: Any) -> tuple[Any, Any]:
    """Return a source's training and test Datasets, of which the second may be None."""
    parts = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if isinstance(source, list) and any(
        isinstance(one, Data | str | os.PathLike) or frames_in(one) for one in source
    ):
        raise InputError("only names and paths can be joined in a list: join other data yourself")
    if isinstance(parts[0], np.ndarray | Tensor | Mapping):
        raise InputError(
            "data must be a name, a path, a data frame or a torch Dataset, a pair of them or a "
            "boldsam.data.Data: put arrays in Data(Examples(...), Examples(...), classes)"
        )
    return parts


def loaded(source: Any, recipe: Recipe, fitted: Preprocessing | None = None) -> Data:
    """Read a source as the recipe says. With `fitted`, read it as that trained model did."""
    if is_named(source) or frames_in(source):
        return data_in(read_pool(source, reading_in(recipe, fitted)))
    allowed = [
        "copies",
        "reader",
        "task",
        "background",
        "normal",
        *["image_size", "grey"] * (not isinstance(source, Data)),
    ]
    if unused := [key for key in READING_KEYS if key in recipe and key not in allowed]:
        raise InputError(f"{unused[0]} is for data that is read from files: leave it out")
    if isinstance(source, Data):
        reading = reading_in(recipe, fitted)
        return with_faults_tested(reread(source, reading), reading)
    if not (task := task_for(recipe.task)).has_classes:
        raise InputError(
            f"for {task.name}, put arrays in Data(Examples(...), Examples(...), [name])"
        )
    return dataset_data(*datasets_in(source), None, reading_in(recipe, fitted))


def refresh_batches(
    train: Examples, recipe: Recipe, preprocess: Callable[[np.ndarray], Tensor]
) -> list[Tensor]:
    """Return up to `refresh` training batches, not augmented, for refreshing the norms."""
    size = recipe.batch_size
    count = min(recipe.refresh, max(1, len(train) // size))
    return [preprocess(train.inputs[at * size : (at + 1) * size]) for at in range(count)]
