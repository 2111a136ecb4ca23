"""CSV tables: one file, or `train.csv` and `test.csv` in a folder."""

import sys
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

from boldsam._core.progress import counted
from boldsam.data._cache import decoded
from boldsam.data._examples import Examples, warn_if_rounded
from boldsam.data._labels import encoded, look_alikes, name_of
from boldsam.data._pool import Pool, Reading, pooled
from boldsam.data._rows import Spool
from boldsam.data._source_parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.errors import InputError
from boldsam.inputs.images import entries_of
from boldsam.inputs.tables import Table, is_table, listed

_CELLS_AT_ONCE = 1 << 15


def read_tables(path: Path, reading: Reading) -> Pool | None:
    files = tables = list(filter(is_table, entries_of(path) if path.is_dir() else [path]))
    if path.is_dir() and (files := list(pick_parts(one_for_each_part(tables)).values())):
        warn_unread([file for file in tables if not part_in(file.name)], "it is not train or test")
    return decoded(path, files, reading, lambda: _decode(files, reading)) if files else None


def _input_columns(table: Table, label: str, reading: Reading) -> list[str]:
    ignored = [
        n for name in reading.ignore for n in ([name] if table.has(name) else name.split(","))
    ]
    others = list(map(table.position, [label, *filter(None, [reading.group]), *ignored]))
    if reading.group and others[0] == others[1]:
        raise InputError(f"{label!r} cannot be both the label and the group")
    warn_unread([f"column {at + 1} of {table.path}" for at in table.unnamed], "it has no name")
    names = [name for at, name in enumerate(table.names) if name and at not in others]
    if not names:
        raise InputError(f"{table.path} has no column of inputs beside {label!r}")
    return names


def _decode(files: list[Path], reading: Reading) -> Pool:
    label = reading.label or "label"
    tables = [Table(file, [label]) for file in files]
    if reading.label is None and not tables[0].has(label):
        raise InputError(
            f"name the column of classes in {files[0]} with --label: its header row names "
            f"{listed(tables[0].names)}"
        )
    columns = reading.columns or _input_columns(tables[0], label, reading)
    if not tables[-1].has(label) and tables[0].has(label) and all(map(tables[-1].has, columns)):
        warn_unread([tables.pop().path], f"it has no column {label!r}")
    spool = Spool(np.float64, (len(columns),))
    labels: list[str] = []
    groups: list[str] = []
    ends: list[int] = []
    firsts: dict[str, str] = {}
    for table in tables:
        own_label = table.position(label)
        # Scoring a trained model needs no groups.
        group = None if reading.columns and not table.has(reading.group or "") else reading.group
        own_group = table.position(group) if group else None
        numbers_in = table.reader_of(columns, refuses_doubt=reading.is_for_new_model)
        rows = iter(counted(table.rows(), "Reading the table", "rows"))
        while batch := list(islice(rows, max(1, _CELLS_AT_ONCE // len(table.names)))):
            values = []
            for row, cells in batch:
                try:
                    values.append(numbers_in(row, cells))
                except InputError as error:
                    if labels or reading.columns or "not a finite number" not in str(error):
                        raise
                    raise InputError(f"{error}, or leave the column out with --ignore") from error
                labels.append(sys.intern(table.text(row, cells, own_label)))
                if labels[-1] not in firsts:
                    firsts[labels[-1]] = f"{table.path.name}, row {row}"
                if own_group is not None:
                    groups.append(sys.intern(name_of(table.text(row, cells, own_group))))
            spool.extend(np.array(values))
        ends.append(len(labels))
    if shared := set(groups[: ends[0]]) & set(groups[ends[0] :]):
        raise InputError(f"the group {min(shared)!r} is in both {files[0]} and {files[1]}")
    source = f"the column {label!r} of {files[0]}"
    numbers, classes = encoded(labels, source, reading.is_scoring, firsts)
    if 0 < ends[0] < len(labels) and len(new := np.setdiff1d(numbers, numbers[: ends[0]])):
        warnings.warn(
            f"the class {classes[new[0]]!r} is in {files[1]} alone, so every example of it will "
            "count as an error",
            stacklevel=2,
        )
    for name, other in look_alikes(set(groups))[:1]:
        warnings.warn(
            f"the groups {name!r} and {other!r} in {files[0]} count as two: if they are one, give "
            "them one name",
            stacklevel=2,
        )
    warn_if_rounded(exact := spool.finish(), files[0], columns)
    inputs = Spool(np.float32, spool.shape).extend(exact).finish()
    examples = Examples(
        inputs, numbers, np.unique(groups, return_inverse=True)[1] if groups else None
    )
    return pooled(Pool(examples, classes, ends[0], columns=columns), reading, groups or None)
