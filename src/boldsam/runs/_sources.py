"""Finding a run's data again."""

import os
from collections.abc import Callable

import numpy as np
from torch import Tensor

from boldsam.data import Data, Examples
from boldsam.data import load as load_data
from boldsam.data._examples import digest_of
from boldsam.errors import InputError
from boldsam.runs._defaults import CUSTOM
from boldsam.runs._run import Run

DataSource = Data | str | os.PathLike[str]


def loaded(source: DataSource) -> Data:
    return source if isinstance(source, Data) else load_data(source)


def stored_source(run: Run) -> str:
    """Where the run's data was, as a name or an absolute path."""
    if run.recipe["data"] == CUSTOM and "location" not in run._record["data"]:
        raise InputError(f"{run.path} was trained on data held in memory: pass the data again")
    return run._record["data"].get("location", run.recipe["data"])


def is_own(run: Run, data: Data) -> bool:
    return digest_of(data) == run._record["data"]["sha256"]


def own_data(run: Run, given: DataSource | None) -> Data:
    """The data that the run was trained on, wherever it now is."""
    data = loaded(stored_source(run) if given is None else given)
    if not is_own(run, data):
        raise InputError(
            f"the data is not what {run.path} was trained on ({run.recipe['data']}, as it was then)"
        )
    return data


def refresh_batches(
    train: Examples, count: int, size: int, preprocess: Callable[[np.ndarray], Tensor]
) -> list[Tensor]:
    """Up to `count` whole batches, not augmented. Every prefix of `train` is stratified."""
    count = min(count, max(1, len(train) // size))
    return [preprocess(train.inputs[at * size : (at + 1) * size]) for at in range(count)]
