"""Tables: one CSV or Parquet file, training and test files in a folder, or a data frame."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, warn_if_rounded
from boldsam.examples.rows import Rows, Spool
from boldsam.inputs.images.decoding import entries_of
from boldsam.inputs.series._logs import in_windows
from boldsam.inputs.tables._columns import label_of, numbered_reading, roles_in, warn_of_rising
from boldsam.inputs.tables.clocks import NO_CLOCK
from boldsam.inputs.tables.rows import Sheet, TableRows
from boldsam.inputs.tables.timeline import clock_of
from boldsam.sources.cache import decoded
from boldsam.sources.frames import frame_table, table_at
from boldsam.sources.labels import look_alikes
from boldsam.sources.parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.sources.pool import Pool, Reading, pooled
from boldsam.sources.table import Table, is_table


def read_tables(path: Path, reading: Reading) -> Pool | None:
    files = tables = list(filter(is_table, entries_of(path) if path.is_dir() else [path]))
    if path.is_dir() and (files := list(pick_parts(one_for_each_part(tables)).values())):
        warn_unread([file for file in tables if not part_in(file.name)], "it is not train or test")
    if not files:
        return None
    return decoded(path, files, reading, lambda: decode_tables(files[:1], files[1:], reading))


def decode_tables(train: Sequence[Path], test: Sequence[Path], reading: Reading) -> Pool:
    reading = numbered_reading(reading) if reading.no_header else reading
    wanted, has_header = [reading.label or "label"], not reading.no_header
    tables = [table_at(file, wanted, has_header) for file in (*train, *test)]
    return _labelled_pool(tables[: len(train)], tables[len(train) :], reading)


def frame_pool(frames: Sequence[Any], reading: Reading) -> Pool:
    """Read one data frame, or one for training and one for testing."""
    reads_index = reading.reader > 2 and reading.time != NO_CLOCK
    train, *test = (frame_table(frame, reads_index) for frame in frames)
    return _labelled_pool([train], test, reading)


def _labelled_pool(train: list[Table], test: list[Table], reading: Reading) -> Pool:
    label = label_of(train[0], reading)
    return table_pool(list(map(Sheet, train)), list(map(Sheet, test)), label, reading)


def table_pool(train: list[Sheet], test: list[Sheet], label: str | None, reading: Reading) -> Pool:
    """Read the tables as rows, or as windows. With no `label`, each sheet has its class."""
    if reading.hop and not reading.window:
        raise InputError("hop is the step between windows: give --window too")
    first, roles = train[0].table, roles_in([sheet.table for sheet in train], label, reading)
    tested, columns = test[0].table if test else first, roles.inputs
    if label and not tested.has(label) and first.has(label) and all(map(tested.has, columns)):
        warn_unread([sheet.table.path for sheet in test], f"it has no column {label!r}")
        test = []
    rows = TableRows(roles, reading)
    rows.read(train)
    size, groups = len(rows.order), rows.groups
    rows.read(test)
    rows.report_left_out()
    if shared := set(groups[:size]) & set(groups[size:]):
        raise InputError(f"the group {min(shared)!r} is in both {first.path} and {tested.path}")
    source = f"the column {label!r} of {first.path}" if label else str(first.path.parent)
    labels, classes = rows.labelled(source, size)
    if test and not reading.is_regression and len(new := np.setdiff1d(labels, labels[:size])):
        warnings.warn(
            f"the class {classes[new[0]]!r} is in {tested.path if label else 'the test part'} "
            "alone, so every example of it will count as an error",
            stacklevel=2,
        )
    for name, other in look_alikes(set(groups) if roles.group else ())[:1]:
        warnings.warn(
            f"the groups {name!r} and {other!r} in {first.path} count as two: if they are one, "
            "give them one name",
            stacklevel=2,
        )
    is_new = reading.is_for_new_model and reading.reader > 2 and reading.time != "none"
    warn_if_rounded(exact := rows.values.finish(), first.path, columns, refuses=is_new)
    if not reading.columns and not reading.time:
        warn_of_rising(exact, columns, roles.words, first.path)
    kept = Rows(exact, np.array(rows.order))
    inputs = Spool(np.float32, exact.shape[1:]).extend(kept).finish()
    examples = Examples(inputs, labels, np.array(groups) if groups else None)
    categories = {name: list(codes) for name, codes in rows.words.items()} or None
    clock = clock_of(roles.clock, rows.paces) if roles.may_have_clock else None
    whole = Pool(examples, classes, size, columns=columns, categories=categories, clock=clock)
    if reading.window:
        whole = in_windows(whole, rows, reading)
        return pooled(whole, reading, whole.examples.groups)
    return pooled(whole, reading, groups or None)
