"""Reading tables from one CSV or Parquet file, from training and test files, or from frames."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, warn_if_rounded
from boldsam.examples.rows import Rows, spooled
from boldsam.inputs.tables._columns import label_of, numbered_reading, roles_in
from boldsam.inputs.tables.clocks import NO_CLOCK, are_readings
from boldsam.inputs.tables.rows import Sheet, Sheets, TableRows, optionally_labelled
from boldsam.inputs.tables.timeline import clock_of
from boldsam.sources.files import entries_of
from boldsam.sources.frames import frame_table, table_at
from boldsam.sources.labels import look_alikes
from boldsam.sources.parquet import parquet_files, picked_files
from boldsam.sources.parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table, is_table
from boldsam.splits.stretches import are_neighbours


def read_tables(path: Path, reading: Reading) -> Found | None:
    files = tables = list(filter(is_table, entries_of(path) if path.is_dir() else [path]))
    if path.is_dir() and (files := list(pick_parts(one_for_each_part(tables)).values())):
        warn_unread([file for file in tables if not part_in(file.name)], "it is not train or test")
    if not files:
        return None
    return Found(path, files, reading, lambda: _opened(files[:1], files[1:], reading))


def read_labelled_tables(path: Path, reading: Reading) -> Found | None:
    """Find CSV files if the options name their columns, even if pictures lie beside them."""
    is_asked = (reading.label or reading.columns) and not parquet_files(path)
    return read_tables(path, reading) if is_asked else None


def read_parquet_tables(path: Path, reading: Reading, needs_parts: bool = False) -> Found | None:
    def opened() -> Sheets:
        files = picked_files(path, parts)
        train, test = ([file for file in files if files[file] == part] for part in (False, True))
        return _opened(train or test, test if train else [], reading)

    parts = parquet_files(path, needs_parts)
    return Found(path, list(parts), reading, opened) if parts else None


def _opened(train: Sequence[Path], test: Sequence[Path], reading: Reading) -> Sheets:
    reading = numbered_reading(reading) if reading.no_header else reading
    wanted, has_header = [reading.label or "label"], not reading.no_header
    if reading.learns_normal and not reading.label and is_table(train[0]):
        # With no label to name a column, a first row of readings shows that there is no header.
        has_header &= not are_readings(tuple(next(Table(train[0], [], False).rows())[1]))
        reading = reading if has_header or reading.no_header else numbered_reading(reading)
    tables = [table_at(file, wanted, has_header) for file in (*train, *test)]
    return _labelled(tables[: len(train)], tables[len(train) :], reading)


def frame_sheets(frames: Sequence[Any], reading: Reading) -> Sheets:
    """Read one data frame, or one for training and one for testing."""
    reads_index = reading.rules.finds_clocks and reading.time != NO_CLOCK
    train, *test = (frame_table(frame, reads_index) for frame in frames)
    return _labelled([train], test, reading)


def _labelled(train: list[Table], test: list[Table], reading: Reading) -> Sheets:
    if reading.learns_normal:
        return optionally_labelled(list(map(Sheet, train)), list(map(Sheet, test)), reading)
    label = label_of(train[0], reading)
    return Sheets(list(map(Sheet, train)), list(map(Sheet, test)), label, reading)


def labelled_rows(sheets: Sheets) -> tuple[Pool, TableRows]:
    """Read the tables into a pool with one example for each row, which is not split yet."""
    train, test, label, reading = sheets
    if reading.hop and not reading.window:
        raise InputError("hop is the step between windows: give --window too")
    first, own_label = train[0].table, None if train[0].label else label
    roles = roles_in([sheet.table for sheet in train], own_label, reading)._replace(label=label)
    tested, columns = test[0].table if test else first, roles.inputs
    lacks_label = label and not tested.has(label) and first.has(label)
    if lacks_label and not reading.learns_normal and all(map(tested.has, columns)):
        warn_unread([sheet.table.path for sheet in test], f"it has no column {label!r}")
        test = []
    rows = TableRows(roles, reading)
    rows.read(train)
    size, groups = len(rows.order), rows.groups
    rows.read(test)
    rows.report_left_out()
    if shared := set(groups[:size]) & set(groups[size:]):
        raise InputError(f"the group {min(shared)!r} is in both {first.path} and {tested.path}")
    source = f"the column {label!r} of {first.path}" if label else str(Path(first.path).parent)
    labels, classes = rows.labelled(source, size)
    is_classified = reading.has_classes and not reading.learns_normal
    if test and is_classified and len(new := np.setdiff1d(labels, labels[:size])):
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
    is_new = reading.is_for_new_model and reading.rules.refuses_bad_values
    exact = rows.values.finish()
    warn_if_rounded(exact, first.path, columns, is_new and reading.time != NO_CLOCK)
    inputs = spooled(Rows(exact, np.array(rows.order)), np.float32)
    names = np.array(rows.names, object)
    examples = Examples(inputs, labels, np.array(groups) if groups else None, names)
    if test and is_new and roles.clock and not groups:
        _refuse_dealt_log(examples, np.array(rows.times), size, (first.path, tested.path))
    categories = {name: list(codes) for name, codes in rows.words.items()} or None
    clock = clock_of(roles.clock, rows.paces) if roles.may_have_clock else None
    whole = Pool(examples, classes, size, columns=columns, categories=categories, clock=clock)
    return whole, rows


def _refuse_dealt_log(rows: Examples, times: np.ndarray, size: int, paths: Sequence[Any]) -> None:
    """Raise if the test rows, from `size` on, are near copies of the training rows just before."""
    order, tests = times[:size].argsort(kind="stable"), np.arange(size, len(times))
    places = times[order].searchsorted(times[tests], "right")
    is_between = (places > 0) & (places < size)
    if are_neighbours(rows, tests[is_between], order[places[is_between] - 1]):
        raise InputError(
            f"the rows of {paths[1]} lie between those of {paths[0]} in time and are near copies "
            "of them, so a score would be too good: give the whole log as one file, or test on "
            "another stretch of time. If they are two recordings, pass --time none and --ignore "
            "the clock"
        )
