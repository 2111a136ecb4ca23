"""Finding a run's data again, and test examples for a trained model."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from boldsam.data import Data, Examples, from_dataset
from boldsam.data.internal import (
    READING_KEYS,
    Reading,
    dataset_pool,
    digest_of,
    read_pool,
    reading_of,
)
from boldsam.errors import InputError
from boldsam.runs._factories import CUSTOM
from boldsam.runs._run import DataSource, Run


def is_named(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def reading_in(recipe: Mapping[str, Any]) -> Reading:
    return reading_of(**{key: recipe[key] for key in READING_KEYS if key in recipe})


def _datasets(source: Any) -> tuple[Any, Any]:
    parts = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if isinstance(parts[0], np.ndarray | Tensor | Mapping):
        raise InputError(
            "data must be a name, a path, a torch Dataset, a pair of them or a boldsam.data.Data: "
            "put arrays in Data(Examples(...), Examples(...), classes)"
        )
    return parts


def loaded(source: Any, recipe: Mapping[str, Any]) -> Data:
    if is_named(source):
        return read_pool(source, reading_in(recipe)).data()
    allowed = () if isinstance(source, Data) else ("image_size",)
    if unused := [key for key in READING_KEYS if key in recipe and key not in allowed]:
        raise InputError(f"{unused[0]} is for data that is read from files: leave it out")
    if isinstance(source, Data):
        return source
    return from_dataset(*_datasets(source), image_size=recipe.get("image_size"))


def stored_source(run: Run) -> str:
    """Where the run's data was, as a name or an absolute path."""
    if run.recipe["data"] == CUSTOM and "location" not in run._record["data"]:
        raise InputError(f"{run.path} was trained on data held in memory: pass the data again")
    return run._record["data"].get("location", run.recipe["data"])


def own_data(run: Run, given: DataSource | None) -> Data:
    """The data that the run was trained on, wherever it now is."""
    source = stored_source(run) if given is None else given
    data = source if isinstance(source, Data) else loaded(source, run.recipe)
    if digest_of(data) != run._record["data"]["sha256"]:
        raise InputError(
            f"the data is not what {run.path} was trained on ({run.recipe['data']}, as it was then)"
        )
    return data


class Origin(NamedTuple):
    """What a trained model knows of its data."""

    source: str | None
    sha256: str
    reading: Reading  # As in training.
    fitting: Reading  # For other data.


class Scored(NamedTuple):
    examples: Examples
    classes: list[str]
    own: Data | None  # The whole, if it is what the model was trained on.


def examples_for(source: Any, origin: Origin) -> Scored:
    """Other data with no test part is all test data."""
    if isinstance(source, Data):
        is_own = digest_of(source) == origin.sha256
        columns = origin.fitting.columns
        if columns and source.columns and tuple(source.columns) != columns:
            raise InputError("the data has other columns than the model, or has them reordered")
        return Scored(source.test, list(source.classes), source if is_own else None)
    is_home = is_named(source) and origin.source is not None and _same(source, origin.source)
    reading = origin.reading if is_home else origin.fitting
    pool = (
        read_pool(source, reading)
        if is_named(source)
        else dataset_pool(*_datasets(source), None, reading)
    )
    if pool.is_split_here and not is_home:
        with suppress(InputError):  # It is too small to have been split.
            if digest_of(data := pool.data()) == origin.sha256:
                return Scored(data.test, list(data.classes), data)
        warnings.warn(
            f"the data has no test part, so all {len(pool.examples):,} examples are scored. Any "
            "that the model was trained on make the scores too good",
            stacklevel=4,
        )
        return Scored(pool.examples, list(pool.classes), None)
    is_own = digest_of(data := pool.data()) == origin.sha256
    if pool.is_split_here and not is_own:
        warnings.warn(
            f"{source} has changed, so its test part may now hold examples that the model was "
            "trained on",
            stacklevel=4,
        )
    return Scored(data.test, list(data.classes), data if is_own else None)


def _same(one: str | os.PathLike[str], other: str) -> bool:
    return Path(one).expanduser().resolve() == Path(other).expanduser().resolve()


def refresh_batches(
    train: Examples, count: int, size: int, preprocess: Callable[[np.ndarray], Tensor]
) -> list[Tensor]:
    """Up to `count` whole batches, not augmented. Every prefix of `train` is stratified."""
    count = min(count, max(1, len(train) // size))
    return [preprocess(train.inputs[at * size : (at + 1) * size]) for at in range(count)]
