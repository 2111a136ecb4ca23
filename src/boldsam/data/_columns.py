"""Which of a table's columns hold numbers, which hold words, and which are no inputs."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.inputs.tables import Table, is_gap, is_number, word_of

_MOST_REMEMBERED = 20_000
_FEW_WORDS, _FEW_ROWS = 12, 20
# Such as $1,200.50, 12 kg, 19 months, 40%, 2024-03-01 08:00 or 23 Jan 2024.
_QUANTITY = re.compile(
    r"[-+<>~(]?[$€£¥]?\s?[-+]?[.,]?\d[\d\s.,:/'+t-]*[^\d\s]{0,9}"
    r"|(\d\d?\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d[\d\s.,:/-]*"
)
_ID_NAME = re.compile(r"(?i:^|.*[\W_])(?i:id|index|key|no|number)|.*[a-z](?:Id|ID)")


@dataclass
class _Cells:
    others: int = 0  # Cells that are no numbers: gaps and words.
    gaps: int = 0
    words: set[str] = field(default_factory=set)
    numbers: set[str] = field(default_factory=set)  # Only enough to tell that they are many.
    first_word: tuple[int, str] = (0, "")


def _survey(table: Table, columns: Sequence[str]) -> tuple[int, list[_Cells]]:
    positions, found, rows = list(map(table.position, columns)), [_Cells() for _ in columns], 0
    for row, cells in counted(table.rows(), "Looking at the columns", "rows"):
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
                    own.first_word = own.first_word if own.words else (row, cell.strip())
                    own.words.add(word_of(cell))
    return rows, found


def sorted_columns(
    table: Table, columns: Sequence[str], categorical: Collection[str]
) -> tuple[list[str], list[str]]:
    """The inputs, and those of them that hold words."""
    inputs, words, (rows, surveyed) = [], [], _survey(table, columns)
    for name, cells in zip(columns, surveyed, strict=True):
        present, numbers, distinct = rows - cells.gaps, rows - cells.others, len(cells.words)
        are_quantities = sum(map(bool, map(_QUANTITY.fullmatch, cells.words))) > 0.8 * distinct
        is_open = name not in categorical and distinct > 0
        are_many = distinct > max(_FEW_ROWS, min((present - numbers) / 2, _MOST_REMEMBERED - 1))
        has_numbers = 2 * numbers >= present or len(cells.numbers) > _FEW_WORDS >= distinct
        if not present:
            warnings.warn(
                f"left out the column {name!r} of {table.path}: it is empty", stacklevel=2
            )
        elif is_open and are_many and not are_quantities and numbers < 0.9 * present:
            warnings.warn(
                f"left out the column {name!r} of {table.path}: nearly every row has a word of its "
                "own there, so it looks like an identifier or free text",
                stacklevel=2,
            )
        elif is_open and (has_numbers or (are_quantities and distinct > _FEW_WORDS)):
            row, cell = cells.first_word
            raise InputError(
                f"{table.path}, row {row}: {cell[:40]!r} in column {name!r} is not a finite "
                "number, though the column seems to hold numbers. Mend it, make the column words "
                "with --categorical, or leave it out with --ignore"
            )
        else:
            if is_open and distinct > _FEW_ROWS and _ID_NAME.fullmatch(name):
                warnings.warn(
                    f"the column {name!r} of {table.path} looks like an identifier, and is read as "
                    "words: if it is one, pass it to --group or --ignore",
                    stacklevel=2,
                )
            inputs.append(name)
            words += [name] * (name in categorical or distinct > 0)
    if not inputs:
        raise InputError(f"{table.path} has no column that can be an input")
    return inputs, words


def warn_of_counters(
    values: np.ndarray, columns: Sequence[str], words: Collection[str], source: object
) -> None:
    """A row's number or time tells a model where in the file it stood, and nothing of new rows."""
    for at, name in enumerate(columns if len(values) > _FEW_ROWS and len(columns) > 1 else ()):
        if name in words or not (values[0, at] < values[1, at] or _ID_NAME.fullmatch(name)):
            continue
        own = np.array(values[:, at])
        is_named = _ID_NAME.fullmatch(name) and len(np.unique(own)) == len(own)
        if is_named or (np.diff(own) > 0).all():
            warnings.warn(
                f"the column {name!r} of {source} looks like an identifier or a clock, and is "
                "read as a number: if it is one, leave it out with --ignore",
                stacklevel=2,
            )
