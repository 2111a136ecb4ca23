"""CSV files with a header, read row by row."""

import csv
import re
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from boldsam.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)
_NAMES_SHOWN = 12
_SAMPLE = 100


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", …" * (len(names) > _NAMES_SHOWN)


class Table:
    """Rows are numbered as a spreadsheet shows them, with the header as row 1."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mark = ","
        with closing(self._lines()) as lines:
            header, *sample = [cells for _, cells in islice(lines, 1 + _SAMPLE)] or [[]]
        if not header:
            raise InputError(f"{path} is empty: it needs a header row, and then the examples")
        # pandas gives that name to a column that had none.
        self.names = [re.sub(r"^Unnamed: \d+$", "", tidy(name)) for name in header]
        self._folded: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            self._folded.setdefault(name.casefold(), []).append(at)
        self._has_rows = bool(sample)
        filled = {at for row in sample for at, cell in enumerate(row) if cell}
        self.unnamed = [at for at, name in enumerate(self.names) if not name and at in filled]
        # Empty cells beyond the header are fine if every row has them. In one, a comma is astray.
        self._widest = max(len(header), min(map(len, sample), default=0))
        self._narrowest = max((at + 1 for at, name in enumerate(self.names) if name), default=0)
        self._has_decimal_commas = self._mark == ";" and any(
            re.fullmatch(r"[+-]?\d+,\d+", cell.strip()) for row in sample for cell in row
        )

    def has(self, name: str) -> bool:
        return bool(name) and tidy(name).casefold() in self._folded

    def position(self, name: str) -> int:
        """Case matters only if two columns differ in nothing else."""
        found = self._folded.get(tidy(name).casefold(), [])
        found = [at for at in found if self.names[at] == tidy(name)] or found
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}: the header, which is its first "
                f"row, names {listed(self.names)}"
            )
        if len(found) > 1:
            raise InputError(f"{self.path} has the column {name!r} twice in its header: rename one")
        return found[0]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        if not self._has_rows:
            raise InputError(f"{self.path} has no rows below its header")
        return islice(self._lines(), 1, None)

    def numbers(self, row: int, cells: list[str], positions: list[int]) -> np.ndarray:
        named = len(self.names)
        if not self._narrowest <= len(cells) <= self._widest or "".join(cells[named:]).strip():
            raise InputError(
                f"{self.path}, row {row}: it has {len(cells)} cells, and the header has {named}"
            )
        texts = [cells[at] for at in positions]
        if self._has_decimal_commas:  # A point may then mark thousands, so it is refused.
            texts = [text.replace(".", "_").replace(",", ".") for text in texts]
        if None in (values := list(map(_number, texts))):
            at = positions[values.index(None)]
            cell = self.text(row, cells, at)
            example = "1234,5" if self._has_decimal_commas else "1234.5"
            raise InputError(
                f"{self.path}, row {row}: {cell[:40]!r} in column {self.names[at]!r} is not a "
                f"finite number: write it like {example}"
            )
        return np.array(values, np.float32)

    def text(self, row: int, cells: list[str], at: int) -> str:
        if not (cell := tidy(cells[at])):
            raise InputError(
                f"{self.path}, row {row}: column {self.names[at]!r} is empty: fill it in, or "
                "remove the row"
            )
        return cell

    def _lines(self) -> Generator[tuple[int, list[str]], None, None]:
        row = 0
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                header = next((line for line in file if line.strip()), "")
                # Spreadsheets write semicolons wherever the comma marks decimals.
                mark = max(",;\t", key=lambda c: len(next(csv.reader([header], delimiter=c), [])))
                file.seek(0)
                lines = csv.reader(file, delimiter=mark, skipinitialspace=True)
                self._mark, last_line = mark, 0
                for row, cells in enumerate(lines, 1):
                    if lines.line_num > last_line + 1 and _swallows_rows(cells, mark):
                        raise InputError(f"{self.path}, row {row}: a quote is left open: remove it")
                    last_line = lines.line_num
                    if "".join(cells).strip():
                        yield row, cells
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path} is not UTF-8 text: save it as CSV in UTF-8") from error
        except csv.Error as error:
            raise InputError(f"{self.path}, row {row + 1}: {error}. Check its quotes") from error


def _swallows_rows(cells: list[str], mark: str) -> bool:
    """Whether a cell's further lines have as many separators as a row."""
    further = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(mark) >= max(1, len(cells) - 1) for line in further)


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.strip().lower())
    return value if abs(value) <= _LARGEST and "_" not in cell else None
