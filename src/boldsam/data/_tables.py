"""CSV tables: one file, or `train.csv` and `test.csv` in a folder."""

import sys
from pathlib import Path

import numpy as np

from boldsam.data._cache import decoded
from boldsam.data._examples import Examples
from boldsam.data._labels import encoded, name_of
from boldsam.data._pool import Pool, Reading, pooled
from boldsam.data._rows import Spool
from boldsam.data._source_parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.errors import InputError
from boldsam.inputs.images import entries_of
from boldsam.inputs.tables import Table, is_table, listed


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
    tables = list(map(Table, files))
    if (label := reading.label) is None and not tables[0].has("label"):
        raise InputError(
            f"name the column of classes in {files[0]} with --label: its header row names "
            f"{listed(tables[0].names)}"
        )
    label = label or "label"
    columns = reading.columns or _input_columns(tables[0], label, reading)
    spool = Spool(np.float32, (len(columns),))
    labels: list[str] = []
    groups: list[str] = []
    ends: list[int] = []
    for table in tables:
        inputs, own_label = list(map(table.position, columns)), table.position(label)
        # Scoring a trained model needs no groups.
        group = None if reading.columns and not table.has(reading.group or "") else reading.group
        own_group = table.position(group) if group else None
        for row, cells in table.rows():
            try:
                spool.extend(table.numbers(row, cells, inputs)[None])
            except InputError as error:
                if labels or reading.columns or "not a finite number" not in str(error):
                    raise
                raise InputError(f"{error}, or leave the column out with --ignore") from error
            labels.append(sys.intern(table.text(row, cells, own_label)))
            if own_group is not None:
                groups.append(sys.intern(name_of(table.text(row, cells, own_group))))
        ends.append(len(labels))
    if shared := set(groups[: ends[0]]) & set(groups[ends[0] :]):
        raise InputError(f"the group {min(shared)!r} is in both {files[0]} and {files[1]}")
    numbers, classes = encoded(labels, f"the column {label!r} of {files[0]}", reading.is_scoring)
    group_numbers = np.unique(groups, return_inverse=True)[1] if groups else None
    examples = Examples(spool.finish(), numbers, group_numbers)
    return pooled(examples, classes, ends[0], groups or None, columns)
