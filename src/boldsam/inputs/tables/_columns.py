"""Deciding which of a table's columns hold numbers, which hold words, and which are no inputs."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from boldsam._core.progress import counted
from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.inputs.tables.clocks import ID_NAME, NO_CLOCK, Marker, best_clock, markers_in
from boldsam.sources.cells import is_gap, is_number, word_of
from boldsam.sources.parts import warn_unread
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table, numbered_column

_MOST_REMEMBERED = 20_000
_FEW_WORDS, _FEW_ROWS = 12, 20
# Such as $1,200.50, 12 kg, 19 months, 40%, 2024-03-01 08:00 or 23 Jan 2024.
_QUANTITY = re.compile(
    r"[-+<>~(]?[$€£¥]?\s?[-+]?[.,]?\d[\d\s.,:/'+t-]*[^\d\s]{0,9}"
    r"|(\d\d?\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d[\d\s.,:/-]*"
)


class Roles(NamedTuple):
    """What a table's columns are for."""

    label: str | None
    group: str | None
    clock: str | None
    inputs: list[str]
    words: list[str]  # Those inputs that hold words.
    may_have_clock: bool
    keeps_every_label: bool  # Even one such as "NA".


def numbered_reading(reading: Reading) -> Reading:
    """Turn the columns' numbers, which name them in a file with no header, into their names."""
    label, group, time = (
        name and numbered_column(name) for name in (reading.label, reading.group, reading.time)
    )
    lists = (reading.ignore, reading.categorical)
    ignore, words = (tuple(map(numbered_column, _split(own))) for own in lists)
    return reading._replace(label=label, group=group, time=time, ignore=ignore, categorical=words)


def _split(names: Sequence[str], table: Table | None = None) -> list[str]:
    return [n for name in names for n in ([name] if table and table.has(name) else name.split(","))]


def label_of(table: Table, reading: Reading) -> str:
    label = reading.label or (table.names[-1] if reading.no_header else "label")
    if reading.label is None and not table.has(label):
        raise InputError(
            f"name the column of classes in {table.path} with --label: its header row names "
            f"{listed(table.names)}{table.header_hint}"
        )
    return label


def roles_in(tables: Sequence[Table], label: str | None, reading: Reading) -> Roles:
    """Settle which columns of the training tables are the clock and the inputs."""
    table, group = tables[0], reading.group
    finds_clock = reading.rules.finds_clocks and reading.time != NO_CLOCK
    given = _split(reading.categorical, table)
    keeps_labels = any(name.casefold() == str(label).casefold() for name in given)
    if reading.columns:
        inputs, words = list(reading.columns), list(reading.words or ())
        known = reading.time or (reading.clock or {}).get("column")
        clock = known if finds_clock and table.has(known or "") else None
        if finds_clock and not clock:
            skipped = [label, *inputs, *given]
            clock = best_clock(markers_in(tables, skipped, group, bool(reading.window)))
        return Roles(label, group, clock, inputs, words, finds_clock, keeps_labels)
    clock = reading.time if finds_clock else None
    own = [table.position(name) for name in (label, group, clock) if name]
    if len(set(own)) < len(own):
        twice = table.names[max(own, key=own.count)]
        raise InputError(f"{twice!r} can be only one of the label, the group and the clock")
    others = {*own, *map(table.position, _split(reading.ignore, table))}
    warn_unread([f"column {at + 1} of {table.path}" for at in table.unnamed], "it has no name")
    names = [name for at, name in enumerate(table.names) if name and at not in others]
    categorical = {table.names[table.position(name)] for name in given}.intersection(names)
    if reading.window and categorical:
        raise InputError("a series holds numbers alone: leave out categorical")
    if finds_clock:
        markers = markers_in(tables, given, group, bool(reading.window), label)
        # With no other input, what may be a measurement is one.
        if not set(names) - {marker.name for marker in markers}:
            markers = [own for own in markers if own.is_sure or own.name not in names]
        clock, names = clock or best_clock(markers), _without(markers, names, table)
    if not names:
        raise InputError(f"{table.path} has no column of inputs beside its label and clock")
    table.refuse_bytes([table.names[at] for at in own] + names)
    if reading.window:
        inputs, words = names, []
    else:
        surveyed = tables if reading.rules.reads_many_tables else tables[:1]
        inputs, words = _sorted_columns(surveyed, names, categorical, finds_clock)
    if reading.rules.counts_columns and label and own[0] < max(*own, table.position(inputs[-1])):
        inputs, words = ([table.full_name(name) for name in own] for own in (inputs, words))
    return Roles(label, group, clock, inputs, words, finds_clock, keeps_labels)


def _without(markers: Sequence[Marker], names: list[str], table: Table) -> list[str]:
    for marker in markers:
        if marker.name in names and marker.is_doubtful:
            raise InputError(
                f"the column {marker.name!r} of {table.path} runs through its values as a clock or "
                "a counter does, and a model would learn from it which label came when. If it is "
                "one, pass it to --time, --ignore or --group. If it is an input, pass --time none, "
                "and any real clock to --ignore"
            )
        if marker.name in names and not marker.is_sure:
            _warn_left_out(
                marker.name,
                table,
                f"it looks like {'a clock' if marker.is_clock else 'an identifier or a counter'}. "
                "If it is a measurement, pass --time none"
                + ", and if it names a person or a machine, pass it to --group"
                * marker.repeats,
            )
    return [name for name in names if name not in {marker.name for marker in markers}]


def _warn_left_out(name: str, table: Table, reason: str) -> None:
    warnings.warn(f"left out the column {name!r} of {table.path}: {reason}", stacklevel=3)


@dataclass
class _Cells:
    others: int = 0  # Cells that are no numbers: gaps and words.
    gaps: int = 0
    words: set[str] = field(default_factory=set)
    numbers: set[str] = field(default_factory=set)  # Only enough to tell that they are many.
    first_word: str = ""  # With its place.


def _survey(tables: Sequence[Table], columns: Sequence[str]) -> tuple[int, list[_Cells]]:
    found, rows = [_Cells() for _ in columns], 0
    placed = ((table, list(map(table.position, columns))) for table in tables)
    every = ((table, positions, *row) for table, positions in placed for row in table.rows())
    for table, positions, row, cells in counted(every, "Looking at the columns", "rows"):
        rows += 1
        table.require_whole(row, cells)
        for at, own in zip(positions, found, strict=True):
            if is_number(cell := cells[at]):
                if len(own.numbers) <= _FEW_WORDS:
                    own.numbers.add(cell)
            else:
                own.others += 1
                if is_gap(cell):
                    own.gaps += 1
                elif len(own.words) < _MOST_REMEMBERED:
                    if not own.words:
                        own.first_word = f"{table.path}, row {row}: {cell.strip()[:40]!r}"
                    own.words.add(word_of(cell))
    return rows, found


def _sorted_columns(
    tables: Sequence[Table], columns: Sequence[str], categorical: Collection[str], drops_ids: bool
) -> tuple[list[str], list[str]]:
    """Return the columns that can be inputs, and those of them that hold words."""
    table, inputs, words, (rows, surveyed) = tables[0], [], [], _survey(tables, columns)
    for name, cells in zip(columns, surveyed, strict=True):
        present, numbers, distinct = rows - cells.gaps, rows - cells.others, len(cells.words)
        are_quantities = sum(map(bool, map(_QUANTITY.fullmatch, cells.words))) > 0.8 * distinct
        is_open = name not in categorical and distinct > 0
        are_many = distinct > max(_FEW_ROWS, min((present - numbers) / 2, _MOST_REMEMBERED - 1))
        has_numbers = 2 * numbers >= present or len(cells.numbers) > _FEW_WORDS >= distinct
        if not present:
            _warn_left_out(name, table, "it is empty")
        elif is_open and are_many and not are_quantities and numbers < 0.9 * present:
            reason = "nearly every row has a word of its own there, so it looks like"
            _warn_left_out(name, table, f"{reason} an identifier or free text")
        elif is_open and drops_ids and distinct > _FEW_ROWS and ID_NAME.fullmatch(name):
            mend = "Pass it to --group or --ignore, or to --categorical if it is an input"
            _warn_left_out(name, table, f"it looks like an identifier. {mend}")
        elif is_open and (has_numbers or (are_quantities and distinct > _FEW_WORDS)):
            raise InputError(
                f"{cells.first_word} in column {name!r} is not a finite "
                "number, though the column seems to hold numbers. Mend it, make the column words "
                "with --categorical, or leave it out with --ignore"
            )
        else:
            inputs.append(name)
            words += [name] * (name in categorical or distinct > 0)
    if not inputs:
        raise InputError(f"{table.path} has no column that can be an input")
    return inputs, words
