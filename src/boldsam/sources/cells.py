"""Reading a table's cells: numbers with a decimal point or comma, words and gaps."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)
_WHOLE = re.compile(r"[+-]?\d{1,3}")
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+,\d+")
# Some languages write a true minus sign, and a space that does not break between thousands.
_PLAIN = str.maketrans({"−": "-", "\xa0": None, "\u202f": None})


_GAPS = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n"}
_GAPS |= {"none", "nil", "missing"}
NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d*)?([eE][+-]?\d\d?)?")


class Doubt(NamedTuple):
    """A cell such as 1.019, in a column where nothing shows that the mark is a decimal one."""

    row: int
    position: int
    cell: str
    is_among_wholes: bool  # As 1.019 would be among 900 and 950, if it meant 1019.
    is_settled: bool  # Whether another column shows what the mark means.


def number(cell: str, mark: str) -> float | None:
    """Return the finite number in a cell with this decimal mark, or None.

    If the mark is a comma, 1.234 is refused and 1.234,5 is not.
    """
    cell = cell if cell.isascii() else cell.translate(_PLAIN)
    if mark == ",":
        point = "" if _GROUPED.fullmatch(cell.strip()) else "_"
        cell = cell.replace(".", point).replace(",", ".")
    try:
        value = float(cell)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.strip().lower())
    return value if abs(value) <= _LARGEST and "_" not in cell else None


def survey(
    rows: Iterable[tuple[int, list[str]]], positions: Sequence[int], separator: str
) -> tuple[str, Doubt | None]:
    """Find the decimal mark of these columns, and the cell that leaves most doubt about it."""
    proven: dict[str, set[int]] = {".": set(), ",": set()}
    unsure: dict[str, dict[int, tuple[int, str]]] = {".": {}, ",": {}}
    wholes, first = set(), ""
    for row, cells in rows:
        for at in positions:
            cell = cells[at] if at < len(cells) else ""
            cell = (cell if cell.isascii() else cell.translate(_PLAIN)).strip()
            if _WHOLE.fullmatch(cell):
                wholes.add(at)
            elif match := _EITHER.fullmatch(cell):
                unsure[match[1]].setdefault(at, (row, cell))
            elif match := _FRACTION.fullmatch(cell):
                proven[match[1]].add(at)
                first = first or match[1]
            elif _GROUPED.fullmatch(cell):
                proven[","].add(at)
                first = first or ","
    # If both show, the later is taken for the slip, so that one cell far down spoils no other row.
    mark = first or ("," if unsure[","] and separator == ";" else ".")
    doubts = [
        Doubt(row, at, cell, at in wholes, bool(proven[mark]))
        for at, (row, cell) in unsure[mark].items()
        if at not in proven[mark]
    ]
    # Semicolons come from where the comma marks decimals, so only a point is odd there by itself.
    is_odd = (separator, mark) == (";", ".") and not proven[mark]
    doubts = [doubt for doubt in doubts if doubt.is_among_wholes or is_odd]
    return mark, max(doubts, key=lambda doubt: doubt.is_among_wholes, default=None)


def tidy(text: str) -> str:
    """Strip a text's outer spaces, and give its accents one Unicode form."""
    return unicodedata.normalize("NFC", text.strip())


def name_of(value: object) -> str:
    """Spell a label or group in one way: 1.0, +1 and 1e0 become 1, and 007 stays as it is."""
    text = tidy(str(value))
    if NUMBER.fullmatch(text) and not text.isdigit() and (n := Decimal(text)) == int(n):
        return str(int(n))
    return text


@lru_cache(4096)
def word_of(cell: str) -> str:
    """Spell a category in one way: with single spaces, and in lower case unless it is a letter."""
    word = " ".join(name_of(cell).split())
    return word.casefold() if len(word) > 1 else word


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in _GAPS


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, with either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None
