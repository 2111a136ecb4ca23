"""Reading a CSV file row by row, with its separator and header found."""

import csv
import io
import math
import re
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from boldsam._core.progress import counted
from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.sources.cells import is_gap, is_number, number, survey, tidy, word_of

_SAMPLE = 100
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # Rows.
_LONGEST_LINE = 1 << 24
_NUMBERED = re.compile(r"column \d+(?: of (\d+))?")
_HUGE = 1e30  # Loggers write the largest float for a failed reading, and scaling would overflow.


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def numbered_column(name: str) -> str:
    """Turn a column's number, from 1, into the name that it has in a file with no header."""
    return f"column {int(name)}" if name.isdecimal() else name


def short_name(name: str) -> str:
    """Strip from a column's name the count of columns that `Table.full_name` has added."""
    return name.partition(" of ")[0] if _NUMBERED.fullmatch(name) else name


class Table:
    """An open CSV file. Its rows are numbered as a spreadsheet shows them.

    The header is the first row that names the `wanted` columns. What stands above it is a title.
    If `has_header` is None, there is none if those columns are numbered, and no row names them.
    """

    header_hint, has_header = "", True
    byte_columns: Sequence[str] = ()

    def __init__(self, path: Path, wanted: Sequence[str], has_header: bool | None = True) -> None:
        self.path = path
        with self._text() as lines:
            head = list(islice(lines, _HEADER_WITHIN))
        if head and "\0" in head[0].strip("\0"):
            raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
        stated = re.fullmatch(r'"?sep=([,;\t|])"?[,;\t|]*\s*', head[0], re.I) if head else None
        self._stated = int(bool(stated))  # A spreadsheet obeys that line, and does not show it.
        text = "".join(head[self._stated :])
        self._header_row, self._mark = _header_in(
            text, stated[1] if stated else _SEPARATORS, wanted
        )
        if has_header is None:
            has_header = not all(map(_NUMBERED.fullmatch, wanted)) or wanted[0] in text.lower()
        self.has_header = has_header
        if not has_header:
            self._header_row, self._mark = 0, stated[1] if stated else _separator_in(text)
        with closing(self._lines()) as rows:
            first = list(islice(rows, _HEADER_WITHIN + _SAMPLE))
        if first and not has_header:
            count = len(first[0][1])
            numbered = [numbered_column(str(at + 1)) for at in range(count)]
            first.insert(0, (0, list(wanted) if count == len(wanted) else numbered))
        self._titles = [cells for row, cells in first if row < self._header_row]
        header, *sample = [cells for _, cells in first[len(self._titles) :]][: 1 + _SAMPLE] or [[]]
        if not header:
            raise InputError(f"{path} is empty: it needs a header row, and then the examples")
        self._name(header)
        if sample and any(map(is_number, header)):
            self.header_hint = ". If that row is an example, pass --no-header"
        self._has_rows = bool(sample)
        filled = {at for row in sample for at, cell in enumerate(row) if cell}
        self.unnamed = [at for at, name in enumerate(self.names) if not name and at in filled]
        # Every row may end in empty cells. If only one does, it has a stray separator.
        self._widest = max(len(header), min(map(len, sample), default=0))
        self.narrowest = max((at + 1 for at, name in enumerate(self.names) if name), default=0)

    def _name(self, header: list[str]) -> None:
        # pandas gives that name to a column that had none.
        self.names = [re.sub(r"^Unnamed: \d+$", "", tidy(name)) for name in header]
        self._folded: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            self._folded.setdefault(name.casefold(), []).append(at)
            if not self.has_header:
                self._folded[self.full_name(name)] = [at]

    def full_name(self, name: str) -> str:
        """Add the count of columns to a column's number, so that no shorter row is read askew."""
        return name if self.has_header else f"{name} of {len(self.names)}"

    def refuse_bytes(self, names: Sequence[str]) -> None:
        if found := [name for name in names if name in self.byte_columns]:
            raise InputError(
                f"the column {found[0]!r} of {self.path} holds bytes, which are no numbers, words "
                "or images: store it as text, or leave it out with --ignore"
            )

    def has(self, name: str) -> bool:
        return bool(name) and tidy(name).casefold() in self._folded

    def position(self, name: str) -> int:
        """Return a column's position. Case matters only if two names differ in nothing else."""
        found = self._folded.get(tidy(name).casefold(), [])
        found = [at for at in found if self.names[at] == tidy(name)] or found
        if not found and (numbered := _NUMBERED.fullmatch(name)) and numbered[1]:
            raise InputError(
                f"{self.path} has {len(self.names)} columns, and the model's table had "
                f"{numbered[1]}: give them all, with anything for the label, or only the inputs"
            )
        if not found:
            raise InputError(
                f"{self.path} has no column {name!r}: its header, taken to be row "
                f"{self._header_row}, names {listed(self.names)}{self.header_hint}"
            )
        if len(found) > 1:
            raise InputError(f"{self.path} has the column {name!r} twice in its header: rename one")
        return found[0]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the number and the cells of each row below the header."""
        if not self._has_rows:
            raise InputError(f"{self.path} has no rows below its header")
        return islice(self._lines(), len(self._titles) + bool(self._header_row), None)

    def require_whole(self, row: int, cells: list[str]) -> None:
        """Refuse a row that has too few or too many cells."""
        named = len(self.names)
        if not self.narrowest <= len(cells) <= self._widest or "".join(cells[named:]).strip():
            raise InputError(
                f"{self.path}, row {row}: it has {len(cells)} cells, and the "
                f"{'header' if self._header_row else 'first row'} has {named}"
            )

    def reader_of(
        self,
        columns: Sequence[str],
        refuses_doubt: bool = True,
        words: Mapping[str, Callable[[str], int]] | None = None,
        has_gaps: bool = False,
        refuses_huge: bool = False,
    ) -> Callable[[int, list[str]], list[float]]:
        """Return a function from a row's number and cells to its values in these columns.

        `words` gives each word's code, for the columns that hold words. A gap is NaN.
        """
        positions = list(map(self.position, columns))
        coders = {self.position(name): code for name, code in (words or {}).items()}
        if self._titles:
            warnings.warn(
                f"left out what stands above the header in {self.path}, row {self._header_row}: "
                f"{' '.join(self._titles[0]).strip()!r:.40}",
                stacklevel=2,
            )
        numeric = [at for at in positions if at not in coders]
        mark = "." if self._mark == "," else self._decimal_mark(numeric, refuses_doubt)

        def other(row: int, cells: list[str], at: int) -> float:
            # In a column of words, "none" is a word and no gap.
            if at in coders and (not is_gap(cells[at]) or word_of(cells[at]) == "none"):
                return coders[at](word_of(cells[at]))
            if has_gaps and is_gap(cells[at]):
                return math.nan
            raise InputError(
                f"{self.path}, row {row}: {self.text(row, cells, at)[:40]!r} in column "
                f"{self.names[at]!r} is not a finite number: write it like 1234{mark}5"
            )

        def numbers(row: int, cells: list[str]) -> list[float]:
            self.require_whole(row, cells)
            values = [
                other(row, cells, at)
                if at in coders or (value := number(cells[at], mark)) is None
                else value
                for at in positions
            ]
            if refuses_huge and (most := max(map(abs, values))) > _HUGE:
                at = positions[list(map(abs, values)).index(most)]
                raise InputError(
                    f"{self.path}, row {row}: {cells[at].strip()[:40]!r} in column "
                    f"{self.names[at]!r} is too large for a reading: mend it, or remove the row"
                )
            return values

        return numbers

    def _decimal_mark(self, positions: list[int], refuses_doubt: bool) -> str:
        rows = counted(self.rows(), "Checking numbers", "rows")
        mark, doubt = survey(rows, positions, self._mark)
        if doubt:
            whole = doubt.cell.replace(mark, "")
            problem = (
                f"{self.path}, row {doubt.row}: {doubt.cell!r} in column "
                f"{self.names[doubt.position]!r} is ambiguous, as {mark!r} may mark thousands or "
                f"decimals: write {whole} or {doubt.cell}0"
            )
            is_likely = (self._mark, mark) == (";", ".") and doubt.is_among_wholes
            if is_likely and refuses_doubt and not doubt.is_settled:
                raise InputError(problem)
            warnings.warn(f"{problem}. It is read as the second", stacklevel=3)
        return mark

    def text(self, row: int, cells: list[str], at: int) -> str:
        """Return the text of a cell, and refuse an empty one."""
        if not (cell := tidy(cells[at])):
            raise InputError(
                f"{self.path}, row {row}: column {self.names[at]!r} is empty: fill it in, or "
                "remove the row"
            )
        return cell

    @contextmanager
    def _text(self) -> Iterator[Iterator[str]]:
        def checked(line: str) -> str:
            if len(line) > _LONGEST_LINE:
                raise InputError(
                    f"{self.path} has a line of over {_LONGEST_LINE:,} characters, which is the "
                    "limit: save such data as NPZ"
                )
            return line

        try:
            with self.path.open(
                encoding="utf-8-sig", errors="backslashreplace", newline=""
            ) as file:
                yield map(checked, iter(lambda: file.readline(_LONGEST_LINE + 1), ""))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def _lines(self) -> Generator[tuple[int, list[str]], None, None]:
        row, last_line, mark = 0, 0, self._mark
        with self._text() as text:
            lines = csv.reader(
                islice(text, self._stated, None), delimiter=mark, skipinitialspace=True
            )
            try:
                for row, cells in enumerate(lines, 1):
                    if lines.line_num > last_line + 1 and _swallows_rows(cells, mark):
                        raise InputError(f"{self.path}, row {row}: a quote is left open: remove it")
                    last_line = lines.line_num
                    if "".join(cells).strip():
                        yield row, cells
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {row + 1}: {error}. Check its quotes"
                ) from error


def _header_in(text: str, separators: str, wanted: Sequence[str]) -> tuple[int, str]:
    """Find the header's row and the separator.

    If no row names a wanted column, the header is the row with the most words.
    """
    folded, ranked = {tidy(name).casefold() for name in wanted}, []
    for mark in separators:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
        with suppress(csv.Error):
            for row, cells in enumerate(rows, 1):
                names = [tidy(cell).casefold() for cell in cells if cell.strip()]
                found = len(folded.intersection(names))
                words = 0 if found else sum(any(map(str.isalpha, name)) for name in names)
                rank = found, min(len(names), 2), words, -row, len(cells)
                ranked.append((rank, (row, mark)))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else (1, separators[0])


def _separator_in(text: str) -> str:
    """Find the separator of a file with no header: the one that gives all rows equally many cells.

    A comma comes last, since it may mark decimals.
    """

    def rank(mark: str) -> tuple[bool, bool, int]:
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
            counts = [len(cells) for cells in rows if cells] or [0]
            return min(counts) > 1, mark != "," and min(counts) == max(counts), counts[0]
        return False, False, 0

    return max(_SEPARATORS, key=rank)


def _swallows_rows(cells: list[str], mark: str) -> bool:
    """Say whether an open quote has taken further rows into one of these cells."""
    further = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(mark) >= max(1, len(cells) - 1) for line in further)
