"""CSV files with a header, read row by row."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from boldsam.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)
_NAMES_SHOWN = 12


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
        with closing(self._lines()) as lines:
            _, header = next(lines, (0, []))
        self.names = list(map(tidy, header))
        if not self.names:
            raise InputError(f"{path} is empty: it needs a header row, and then the examples")

    def position(self, name: str) -> int:
        """Case matters only if two columns differ in nothing else."""
        found = [at for at, own in enumerate(self.names) if own == tidy(name)] or [
            at for at, own in enumerate(self.names) if own.casefold() == tidy(name).casefold()
        ]
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}: its header row names {listed(self.names)}"
            )
        if len(found) > 1:
            raise InputError(f"{self.path} has the column {name!r} twice in its header: rename one")
        return found[0]

    def positions(self, names: Sequence[str]) -> list[int]:
        unique = Counter(self.names)
        quick = {name: at for at, name in enumerate(self.names) if unique[name] == 1}
        return [quick[name] if name in quick else self.position(name) for name in names]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = self._lines()
        next(lines)
        return lines

    def numbers(self, row: int, cells: list[str], positions: list[int]) -> np.ndarray:
        self._check_length(row, cells)
        values = [_number(cells[at] if at < len(cells) else "") for at in positions]
        if None in values:
            at = positions[values.index(None)]
            cell = self.text(row, cells, at)
            mend = "write 1234.5, with no comma" if "," in cell else "mend it"
            raise InputError(
                f"{self.path}, row {row}: {cell[:40]!r} in column {self.names[at]!r} is not a "
                f"finite number: {mend}"
            )
        return np.array(values, np.float32)

    def text(self, row: int, cells: list[str], at: int) -> str:
        if not (cell := tidy(cells[at]) if at < len(cells) else ""):
            raise InputError(
                f"{self.path}, row {row}: column {self.names[at]!r} is empty: fill it in, or "
                "remove the row"
            )
        return cell

    def _check_length(self, row: int, cells: list[str]) -> None:
        named = len(self.names)
        while not self.names[named - 1]:
            named -= 1
        if len(cells) < named or "".join(cells[named:]).strip():
            raise InputError(
                f"{self.path}, row {row}: it has {len(cells)} cells, and the header names {named}"
            )

    def _lines(self) -> Generator[tuple[int, list[str]], None, None]:
        row = 0
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                header = next((line for line in file if line.strip()), "")
                # Spreadsheets write semicolons wherever the comma marks decimals.
                mark = max(",;\t", key=lambda c: len(next(csv.reader([header], delimiter=c), [])))
                file.seek(0)
                lines = csv.reader(file, delimiter=mark, skipinitialspace=True)
                for row, cells in enumerate(lines, 1):
                    if "".join(cells).strip():
                        yield row, cells
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path} is not UTF-8 text: save it as CSV in UTF-8") from error
        except csv.Error as error:
            raise InputError(f"{self.path}, row {row + 1}: {error}. Check its quotes") from error


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.strip().lower())
    return value if abs(value) <= _LARGEST and "_" not in cell else None
