"""The data that a recipe names, and the parts into which it divides that."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from boldsam.data._datasets import from_dataset
from boldsam.data._examples import Data, Examples, unread
from boldsam.data._load import read_pool
from boldsam.data._pool import READING_KEYS, Reading, reading_of
from boldsam.data._split import split_unread
from boldsam.errors import InputError
from boldsam.recipe import Recipe

DataSource = Data | str | os.PathLike[str] | Dataset[Any] | tuple[Dataset[Any], Dataset[Any]]

_HOLDOUT_STREAM = 1


def is_named(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def reading_in(recipe: Recipe) -> Reading:
    return reading_of(**{key: getattr(recipe, key) for key in READING_KEYS})


def datasets_in(source: Any) -> tuple[Any, Any]:
    parts = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if isinstance(parts[0], np.ndarray | Tensor | Mapping):
        raise InputError(
            "data must be a name, a path, a torch Dataset, a pair of them or a boldsam.data.Data: "
            "put arrays in Data(Examples(...), Examples(...), classes)"
        )
    return parts


def loaded(source: Any, recipe: Recipe) -> Data:
    if is_named(source):
        return read_pool(source, reading_in(recipe)).data()
    allowed = () if isinstance(source, Data) else ("image_size",)
    if unused := [key for key in READING_KEYS if key in recipe and key not in allowed]:
        raise InputError(f"{unused[0]} is for data that is read from files: leave it out")
    if isinstance(source, Data):
        return source
    return from_dataset(*datasets_in(source), image_size=recipe.image_size)


def holdout_of(data: Data, recipe: Recipe) -> np.ndarray:
    """The positions of S₁, which training never reads: ascending, and blind to the labels.

    Stored runs repeat this draw, so it takes uniform numbers alone, which NumPy keeps stable.
    """
    count, share = len(data.train), recipe.holdout
    size = round(share * count)
    if share and not 0 < size < count:
        raise InputError(f"holdout = {share} of {count} examples leaves one of the two parts empty")
    order = np.random.Generator(np.random.PCG64([recipe.seed, 0, _HOLDOUT_STREAM])).random(count)
    return np.sort(order.argsort(kind="stable")[:size])


def parts_of(data: Data, recipe: Recipe) -> tuple[Examples, Examples]:
    """The training and validation examples, whose inputs are read only as they are used."""
    train = data.train
    if len(held := holdout_of(data, recipe)):
        train = unread(train, np.delete(np.arange(len(train)), held))
    shares = recipe.validation, recipe.train_size, recipe.label_noise
    return split_unread(train, len(data.classes), *shares, recipe.seed)


def refresh_batches(
    train: Examples, recipe: Recipe, preprocess: Callable[[np.ndarray], Tensor]
) -> list[Tensor]:
    """Up to `refresh` whole batches, not augmented. Every prefix of `train` is stratified."""
    size = recipe.batch_size
    count = min(recipe.refresh, max(1, len(train) // size))
    return [preprocess(train.inputs[at * size : (at + 1) * size]) for at in range(count)]
