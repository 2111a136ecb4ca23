"""Reading many CSV files: one for each class, a folder for each, or labelled recordings."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.inputs.tables._columns import numbered_reading
from boldsam.inputs.tables.clocks import are_readings
from boldsam.inputs.tables.rows import Sheet, Sheets, optionally_labelled
from boldsam.sources.cells import tidy
from boldsam.sources.files import files_below, groups_in_names, visible_entries
from boldsam.sources.normal import labels_of_files
from boldsam.sources.parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.sources.pool import Found
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table, is_table


class _File(NamedTuple):
    path: Path
    name: str  # Of its class, unless it has a column of labels.
    is_test: bool


def read_table_folders(root: Path, reading: Reading) -> Found | None:
    if not root.is_dir() or not reading.rules.reads_many_tables or _has_part_files(root, reading):
        return None
    folders = [path for path in visible_entries(root) if path.is_dir() and _tables_below(path)]
    # "train" may be one of the classes.
    are_parts = all(part_in(folder.name) for folder in folders)
    parts = pick_parts(one_for_each_part(folders)) if are_parts else {}
    homes = parts if "train" in parts else {"train": root}
    files = [file for part, home in homes.items() for file in _files_in(home, part == "test")]
    if not files:
        return None
    paths = [file.path for file in files]
    if reading.learns_normal:
        below = [
            file.path.relative_to(homes["test" if file.is_test else "train"]) for file in files
        ]
        names = labels_of_files(below, reading.normal)
        files = [file._replace(name=name) for file, name in zip(files, names, strict=True)]
    return Found(root, paths, reading, lambda: _sheets(root, files, reading))


def _has_part_files(root: Path, reading: Reading) -> bool:
    """Say whether a folder's CSV files are its parts. Beside bus.csv, train.csv may be a class."""
    tables = list(filter(is_table, visible_entries(root)))
    named = [path for path in tables if part_in(path.name)]
    if len(named) != 1 or len(tables) == 1 or reading.label or reading.no_header:
        return bool(named)
    return Table(named[0], ["label"]).has("label")


def _tables_below(folder: Path) -> list[Path]:
    return list(filter(is_table, files_below(folder)))


def _files_in(home: Path, is_test: bool) -> list[_File]:
    entries = visible_entries(home)
    loose = [_File(path, tidy(path.stem), is_test) for path in entries if is_table(path)]
    folders = filter(Path.is_dir, entries)
    nested = [_File(path, tidy(f.name), is_test) for f in folders for path in _tables_below(f)]
    if len({file.name for file in nested}) < min(2, len(loose)):
        warn_unread([file.path for file in nested], "the files beside its folder are read instead")
        return loose
    warn_unread([file.path for file in loose], "it lies in no class's folder")
    return nested


def _opened(paths: Sequence[Path], reading: Reading) -> list[Table]:
    """Open files that have the same columns. A first row of readings is no header."""
    tables = [Table(path, [], has_header=False) for path in paths]
    firsts = [tuple(next(table.rows())[1]) for table in tables]
    are_names = len(paths) > 1 and len(set(firsts)) == 1 and len(set(firsts[0])) > 1
    if not reading.no_header and (are_names or not all(map(are_readings, firsts))):
        tables = [Table(path, [reading.label or "label"]) for path in paths]
    for table in () if reading.columns else tables:
        if {name.casefold() for name in table.names} != {n.casefold() for n in tables[0].names}:
            raise InputError(
                f"{table.path} has the columns {listed(table.names)}, and {tables[0].path} has "
                f"{listed(tables[0].names)}: give every file the same"
            )
    return tables


def _sheets(root: Path, files: list[_File], reading: Reading) -> Sheets:
    tables = _opened(paths := [file.path for file in files], reading)
    reading = reading if tables[0].has_header else numbered_reading(reading)
    label = reading.label or ("label" if tables[0].has("label") else None)
    classes = [file.name for file in files if not file.is_test]
    if not label and not reading.has_classes:
        raise InputError(f"name the column of measurements in {paths[0]} with --label")
    if not (label or reading.is_scoring or reading.learns_normal) and len(set(classes)) < 2:
        raise InputError(
            f"{root} holds only the class {classes[0]!r}: add a CSV file or a folder for each "
            "other class, or name the column of classes with --label"
        )
    # A class's only file must be divided. Otherwise a recording stays on one side of each split.
    are_recordings = len(classes) > (1 if label else len(set(classes)))
    groups = [path.relative_to(root).with_suffix("").as_posix() for path in paths]
    if reading.group and tables[0].has(reading.group):
        are_recordings = False
    elif reading.group:
        with suppress(*[InputError] * reading.is_scoring):
            groups, are_recordings = groups_in_names(paths, reading.group).tolist(), True
        reading = reading._replace(group=None)
    if are_recordings and not (label or reading.window or reading.is_scoring):
        warnings.warn(
            f"each row of the recordings in {root} is an example by itself: for a model that sees "
            "how they change, pass --window ROWS",
            stacklevel=2,
        )
    parts: tuple[list[Sheet], list[Sheet]] = [], []
    for file, table, group in zip(files, tables, groups, strict=True):
        sheet = Sheet(table, None if label else file.name, group if are_recordings else None)
        parts[file.is_test].append(sheet)
    if reading.learns_normal:
        return optionally_labelled(*parts, reading)
    return Sheets(*parts, label, reading)
