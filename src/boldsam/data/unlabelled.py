"""Examples without labels: reading them, and keeping out those that a score is taken on."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.progress import counted
from boldsam.data.data_sets import Data
from boldsam.errors import InputError
from boldsam.examples.labelled import require_finite
from boldsam.examples.rows import Rows, Spool, joined_rows
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.splits.families import Relatives


def read_unlabelled(path: Path, data: Data, own: Preprocessing) -> np.ndarray:
    """Read examples without labels, as `predict` would for a model with this preprocessing."""
    known = data.train.inputs
    spool = Spool(known.dtype, known.shape[1:])
    if not path.expanduser().exists():
        raise InputError(f"there are no unlabelled examples at {path}: check the path")
    found = own.read_all([path], data.input_shape)
    for _, example in counted(found, "Reading unlabelled examples", "examples"):
        if isinstance(example, InputError):
            raise example
        spool.extend(example[None])
    require_finite(inputs := spool.finish(), path, has_gaps=known.ndim == 2)
    return inputs


def digest_of_inputs(inputs: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(inputs).data).hexdigest()


def without_copies(inputs: np.ndarray, labelled: Any, scored: Sequence[Any]) -> Rows:
    """Return the inputs that are not among the `labelled`, and no near copy of a `scored` one."""
    everything, count = joined_rows(inputs, labelled, *scored), len(inputs)
    relatives = Relatives(everything, np.zeros(len(everything), int))
    leaks = relatives.of(np.arange(len(everything)) >= count + len(labelled))[:count]
    if leaks.any():
        warnings.warn(
            f"{leaks.sum():,} of the {count:,} unlabelled examples are copies of test or "
            "validation examples, and are left out",
            stacklevel=6,
        )
    marks = relatives.fingerprints
    if not (is_new := ~(leaks | np.isin(marks[:count], marks[count:]))).any():
        raise InputError("every unlabelled example is in the data already: leave out unlabelled")
    return Rows(inputs, np.flatnonzero(is_new))
