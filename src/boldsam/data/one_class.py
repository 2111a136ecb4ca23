"""Keeping faults out of the training data of a model that learns only what is normal."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from boldsam.data.data_sets import Data
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, name_of, named
from boldsam.examples.rows import joined_rows, spooled
from boldsam.sources.normal import UNLABELLED, is_among, normal_classes
from boldsam.sources.pool import Pool, with_test_last
from boldsam.sources.reading import Reading


def pool_with_faults_tested(pool: Pool, reading: Reading) -> Pool:
    """Move a pool's faults to its test part, if it is read for such a model."""
    if not (reading.learns_normal and reading.normal):
        return pool
    is_fault = _are_faults(pool, reading)[pool.examples.labels]
    rows = np.arange(len(is_fault))
    is_test = is_fault | (rows >= pool.train_size)
    if is_test.all():
        return pool if not reading.is_for_new_model else _refuse()
    pool = replace(pool, examples=named(pool.examples, pool.train_size))
    moved = with_test_last(pool, is_test, (rows < pool.unused) & ~is_test)
    return replace(moved, is_split_here=pool.is_split_here)


def with_faults_tested(data: Data, reading: Reading) -> Data:
    """Move the faults of data that the caller holds to its test part, as is done for a pool."""
    if not reading.learns_normal:
        return data
    if data.train.labels.dtype.kind == "f":
        raise InputError("for anomaly, labels are whole numbers: give every normal example 0")
    if not reading.normal or not (is_fault := _are_faults(data, reading)[data.train.labels]).any():
        return data
    if is_fault.all():
        _refuse()
    train, test = named(data.train, len(data.train)), named(data.test, 0)
    faults = train.take(is_fault)
    inputs = spooled(joined_rows(faults.inputs, test.inputs))
    names: Any = [name_of(part, at) for part in (faults, test) for at in range(len(part))]
    tested = Examples(inputs, np.concatenate([faults.labels, test.labels]), names=names)
    return replace(data, train=train.take(~is_fault), test=tested)


def _are_faults(data: Pool | Data, reading: Reading) -> np.ndarray:
    """Return a mask of the classes that are faults. Data for scoring need not have every label."""
    normal = [*reading.normal, UNLABELLED]
    if reading.is_for_new_model:
        normal = normal_classes(data.classes, reading.normal)
    return ~is_among(data.classes, normal)


def _refuse() -> NoReturn:
    raise InputError("no training example is normal: record the healthy machine, or mend --normal")
