"""Tables: one CSV or Parquet file, training and test files in a folder, or a data frame."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.progress import counted
from boldsam.data._cache import decoded
from boldsam.data._columns import sorted_columns, warn_of_counters
from boldsam.data._examples import Examples, warn_if_rounded
from boldsam.data._labels import encoded, look_alikes, refuse_measurements, without_full_stops
from boldsam.data._pool import Pool, Reading, pooled
from boldsam.data._rows import Spool
from boldsam.data._source_parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.data._windows import windows_in
from boldsam.errors import InputError
from boldsam.inputs.frames import frame_table, table_at
from boldsam.inputs.images import entries_of
from boldsam.inputs.tables import Table, is_table, listed, name_of, numbered_column

_CELLS_AT_ONCE = 1 << 15


def read_tables(path: Path, reading: Reading) -> Pool | None:
    files = tables = list(filter(is_table, entries_of(path) if path.is_dir() else [path]))
    if path.is_dir() and (files := list(pick_parts(one_for_each_part(tables)).values())):
        warn_unread([file for file in tables if not part_in(file.name)], "it is not train or test")
    if not files:
        return None
    return decoded(path, files, reading, lambda: decode_tables(files[:1], files[1:], reading))


def decode_tables(train: Sequence[Path], test: Sequence[Path], reading: Reading) -> Pool:
    if reading.no_header:
        label, group = (n and numbered_column(n) for n in (reading.label, reading.group))
        lists = (reading.ignore, reading.categorical)
        ignore, words = (tuple(numbered_column(n) for n in _split(own)) for own in lists)
        reading = reading._replace(label=label, group=group, ignore=ignore, categorical=words)
    wanted, has_header = [reading.label or "label"], not reading.no_header
    tables = [table_at(file, wanted, has_header) for file in (*train, *test)]
    return _pool(tables[: len(train)], tables[len(train) :], reading)


def frame_pool(frames: Sequence[Any], reading: Reading) -> Pool:
    """One frame, or one for training and one for testing."""
    train, *test = map(frame_table, frames)
    return _pool([train], test, reading)


def _split(names: Sequence[str], table: Table | None = None) -> list[str]:
    return [n for name in names for n in ([name] if table and table.has(name) else name.split(","))]


def _label_of(table: Table, reading: Reading) -> str:
    label = reading.label or (table.names[-1] if reading.no_header else "label")
    if reading.label is None and not table.has(label):
        raise InputError(
            f"name the column of classes in {table.path} with --label: its header row names "
            f"{listed(table.names)}{table.header_hint}"
        )
    return label


def _input_columns(table: Table, label: str, reading: Reading) -> tuple[list[str], list[str]]:
    """And those of them that hold words."""
    if reading.columns:
        return list(reading.columns), list(reading.words or ())
    named = [label, *filter(None, [reading.group]), *_split(reading.ignore, table)]
    others = list(map(table.position, named))
    if reading.group and others[0] == others[1]:
        raise InputError(f"{label!r} cannot be both the label and the group")
    warn_unread([f"column {at + 1} of {table.path}" for at in table.unnamed], "it has no name")
    names = [name for at, name in enumerate(table.names) if name and at not in others]
    if not names:
        raise InputError(f"{table.path} has no column of inputs beside {label!r}")
    categorical = {table.names[table.position(n)] for n in _split(reading.categorical, table)}
    if reading.window and categorical:
        raise InputError("a series holds numbers alone: leave out categorical")
    is_plain = reading.window or reading.reader == 1
    return (names, []) if is_plain else sorted_columns(table, names, categorical)


@dataclass
class _Rows:
    """Collects the rows of several tables."""

    label: str
    columns: list[str]
    words: dict[str, dict[str, int]]
    reading: Reading
    labels: list[Any] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    firsts: dict[str, str] = field(default_factory=dict)  # Where each class first stands.

    def values_in(self, table: Table) -> Iterator[list[float]]:
        reading, own_label = self.reading, table.position(self.label)
        # Scoring a trained model needs no groups.
        group = None if reading.columns and not table.has(reading.group or "") else reading.group
        own_group, name = table.position(group) if group else None, Path(table.path).name
        coders = {column: partial(_code_of, codes) for column, codes in self.words.items()}
        has_gaps = reading.words is not None if reading.columns else reading.reader > 1
        measured = [self.label] * reading.is_regression
        numbers_in = table.reader_of(
            [*self.columns, *measured],
            reading.is_for_new_model,
            words=coders,
            has_gaps=has_gaps and not reading.window,
        )
        for row, cells in counted(table.rows(), "Reading the table", "rows"):
            try:
                values = numbers_in(row, cells)
            except InputError as error:
                if self.labels or reading.columns or "not a finite number" not in str(error):
                    raise
                raise InputError(f"{error}, or leave the column out with --ignore") from error
            label = sys.intern(table.text(row, cells, own_label))
            if measured and np.isnan(values[-1]):
                raise InputError(f"{table.path}, row {row}: its label is {label!r}: remove the row")
            if not measured:
                self.firsts.setdefault(label, f"{name}, row {row}")
            self.labels.append(values.pop() if measured else label)
            if own_group is not None:
                self.groups.append(sys.intern(name_of(table.text(row, cells, own_group))))
            yield values

    def labelled(self, source: str, train_size: int) -> tuple[np.ndarray, list[str]]:
        labels, reading = self.labels, self.reading
        if reading.is_regression:
            return np.array(labels, float), [self.label]
        if reading.reader > 1:
            labels = without_full_stops(labels, train_size, source)
        if reading.doubts_task:
            refuse_measurements(labels, source, is_table=True)
        return encoded(labels, source, reading.is_scoring, self.firsts)


def _code_of(codes: dict[str, int], word: str) -> int:
    return codes.setdefault(word, len(codes))


def _pool(train: list[Table], test: list[Table], reading: Reading) -> Pool:
    if reading.hop and not reading.window:
        raise InputError("hop is the step between windows: give --window too")
    first, label = train[0], _label_of(train[0], reading)
    columns, words = _input_columns(first, label, reading)
    if test and not test[0].has(label) and first.has(label) and all(map(test[0].has, columns)):
        warn_unread([table.path for table in test], f"it has no column {label!r}")
        test = []
    rows, ends = _Rows(label, columns, {name: {} for name in words}, reading), []
    spool = Spool(np.float64, (len(columns),))
    for table in (*train, *test):
        values = rows.values_in(table)
        while batch := list(islice(values, max(1, _CELLS_AT_ONCE // len(table.names)))):
            spool.extend(np.array(batch))
        ends.append(len(rows.labels))
    size, groups = ends[len(train) - 1], rows.groups
    if shared := set(groups[:size]) & set(groups[size:]):
        raise InputError(f"the group {min(shared)!r} is in both {first.path} and {test[0].path}")
    labels, classes = rows.labelled(f"the column {label!r} of {first.path}", size)
    if test and not reading.is_regression and len(new := np.setdiff1d(labels, labels[:size])):
        warnings.warn(
            f"the class {classes[new[0]]!r} is in {test[0].path} alone, so every example of it "
            "will count as an error",
            stacklevel=2,
        )
    for name, other in look_alikes(set(groups))[:1]:
        warnings.warn(
            f"the groups {name!r} and {other!r} in {first.path} count as two: if they are one, "
            "give them one name",
            stacklevel=2,
        )
    warn_if_rounded(exact := spool.finish(), first.path, columns)
    if not reading.columns and reading.reader > 1:
        warn_of_counters(exact[: ends[0]], columns, words, first.path)
    inputs = Spool(np.float32, spool.shape).extend(exact).finish()
    examples = Examples(inputs, labels, np.array(groups) if groups else None)
    categories = {name: list(codes) for name, codes in rows.words.items()} or None
    whole = Pool(examples, classes, size, columns=columns, categories=categories)
    if reading.window:
        return pooled(*_in_windows(whole, ends, reading))
    return pooled(whole, reading, groups or None)


def _in_windows(whole: Pool, ends: list[int], reading: Reading) -> tuple[Pool, Reading, Any]:
    window, hop = reading.window or 0, reading.hop or max(1, int(reading.window or 0) // 2)
    if window % 1 or hop % 1 or window < 2:
        raise InputError("for a table, window and hop count rows: give whole numbers, from 2 and 1")
    examples, starts = windows_in(whole.examples, np.array(ends), int(window), int(hop))
    if not reading.is_regression and len(
        lost := np.setdiff1d(whole.examples.labels, examples.labels)
    ):
        warnings.warn(
            f"the class {whole.classes[lost[0]]!r} never lasts for {int(window):,} rows, so no "
            "window has it",
            stacklevel=2,
        )
    size = int(starts.searchsorted(whole.train_size))
    return replace(whole, examples=examples, train_size=size), reading, examples.groups
