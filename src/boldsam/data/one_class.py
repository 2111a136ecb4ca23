"""Keeping faults out of the training data of a model that learns only what is normal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from boldsam.data.data_sets import Data
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, name_of, named
from boldsam.examples.rows import chunks, joined_rows, spooled
from boldsam.sources.normal import (
    UNLABELLED,
    is_among,
    mark_faults,
    normal_classes,
    speaks_of_fault,
)
from boldsam.sources.pool import Pool, with_test_last
from boldsam.sources.reading import Reading
from boldsam.splits.aside import TEST_SHARE

_MANY_RECORDINGS, _LONG = 10, 10  # A long recording has so many windows that do not overlap.
_NAMES_OF_LABELS, _FEW_WORDS = ("class", "target", "labels", "y"), 12


def pool_with_faults_tested(pool: Pool, reading: Reading) -> Pool:
    """Move a pool's faults to its test part, if it is read for such a model."""
    if not reading.learns_normal:
        return pool
    are_files = pool.group_names and (pool.columns or pool.sample_rate)
    if pool.is_split_here and are_files and not (reading.group or reading.test_groups):
        pool = _with_ends_tested(pool, reading)
    if not reading.normal:
        return pool
    is_fault = _are_faults(pool, reading)[pool.examples.labels]
    rows = np.arange(len(is_fault))
    is_test = is_fault | (rows >= pool.train_size)
    if is_test.all():
        return pool if not reading.is_for_new_model else _refuse()
    pool = replace(pool, examples=named(pool.examples, pool.train_size))
    moved = with_test_last(pool, is_test, (rows < pool.unused) & ~is_test)
    return replace(moved, is_split_here=pool.is_split_here)


def _with_ends_tested(pool: Pool, reading: Reading) -> Pool:
    """Test on the end of each recording, in the classes that have only a few long ones.

    Each may show another state of the machine, which would alarm for ever if none of it was learnt.
    """
    examples, rows, overlap = pool.examples, np.arange(len(pool.examples)), 0
    if pool.columns and (window := int(reading.window or 0)):
        overlap = (window - 1) // int(reading.hop or window // 2)
    is_test, is_unused = rows >= pool.train_size, rows < pool.unused
    for label in np.unique(examples.labels):
        own = rows[(examples.labels == label) & ~is_unused]
        groups = np.asarray(examples.groups)[own]
        names = np.unique(groups)
        if len(names) >= _MANY_RECORDINGS or len(own) < _LONG * (overlap + 1) * len(names):
            continue
        for recording in (own[groups == name] for name in names):
            end = len(recording) - int(TEST_SHARE * len(recording))
            is_test[recording] = np.arange(len(recording)) >= end
            is_unused[recording[max(0, end - overlap) : end]] = end < len(recording)
    is_same = np.array_equal(is_test, rows >= pool.train_size)
    return pool if is_same else with_test_last(pool, is_test, is_unused)


def refuse_columns_of_labels(data: Data, categorical: Sequence[str]) -> None:
    """Refuse an input that seems to mark the faults: they would be learnt, or found by it alone."""
    inputs = {own.strip().casefold() for names in categorical for own in (names, *names.split(","))}
    for at, name in enumerate(data.columns or ()):
        if name.casefold() in inputs:
            continue
        is_named = speaks_of_fault(name) or name.casefold() in _NAMES_OF_LABELS
        if words := (data.categories or {}).get(name):
            is_label = len(words) <= _FEW_WORDS and (
                mark_faults(words) or (is_named and len(words) == 2)
            )
        else:
            parts = (part for own in (data.train, data.test) for part in chunks(own.inputs))
            is_label = is_named and _are_flags(part[..., at] for part in parts)
        if is_label:
            raise InputError(
                f"the column {name!r} seems to mark faults: pass it to --label, and its normal "
                "values to --normal, or leave it out with --ignore. If it is an input, rename it "
                "or pass it to --categorical"
            )


def _are_flags(parts: Iterable[np.ndarray]) -> bool:
    """Say whether readings take two values, out of -1, 0 and 1."""
    found = set[float]()
    for part in parts:
        found.update(np.unique(part[~np.isnan(part)]).tolist())
        if not found <= {-1, 0, 1}:
            return False
    return len(found) == 2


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
