"""Reading the labelled rows of one or more tables, in the order of group and time."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.rows import Spool
from boldsam.inputs.tables._columns import Roles
from boldsam.inputs.tables.timeline import Pace, Timeline
from boldsam.sources.cells import is_gap
from boldsam.sources.labels import encoded, is_missing, refuse_measurements, without_full_stops
from boldsam.sources.normal import UNLABELLED
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table

_CELLS_AT_ONCE = 1 << 15
# More misspelt rows than so many and this share are no accident, and would bias the rest.
_FEW_ROWS, _MOST_MISSPELT = 3, 0.05


class Sheet(NamedTuple):
    """A table, and the class and group of all its rows if its path gives them."""

    table: Table
    label: str | None = None
    group: str | None = None


class Sheets(NamedTuple):
    """The tables of one source. If there is no `label`, each sheet has its class."""

    train: list[Sheet]
    test: list[Sheet]
    label: str | None
    reading: Reading


def optionally_labelled(train: list[Sheet], test: list[Sheet], reading: Reading) -> Sheets:
    """Find any column of labels for an anomaly model. A table without it is all normal."""
    first, sheets = train[0].table, (*train, *test)
    last = first.names[-1] if reading.no_header and reading.normal else None
    label: str | None = reading.label or last or "label"
    if not any(sheet.table.has(label or "") for sheet in sheets):
        if reading.label and not reading.is_scoring:
            first.position(reading.label)  # For its error.
        label = None

    def marked(sheet: Sheet) -> Sheet:
        has_label = sheet.table.has(label or "")
        return sheet._replace(label=None if has_label else sheet.label or UNLABELLED)

    return Sheets(list(map(marked, train)), list(map(marked, test)), label, reading)


class _UnlabelledError(InputError):
    pass


class TableRows:
    """Collects the rows of several tables.

    Attributes:
        values: The inputs of every row that was read, in the files' order.
        order: The positions there of the rows that are kept. `labels`, `names`, `groups` and,
            with a clock, `times` follow it.
        edges: Where in `order` each unbroken run of rows ends.
    """

    def __init__(self, roles: Roles, reading: Reading) -> None:
        self.roles, self.reading = roles, reading
        self.values = Spool(np.float64, (len(roles.inputs),))
        self.words: dict[str, dict[str, int]] = {name: {} for name in roles.words}
        self.order: list[int] = []
        self.edges: list[int] = []
        self.labels: list[Any] = []
        self.names: list[str] = []
        self.groups: list[str] = []
        self.times: list[float] = []
        self.paces: list[Pace] = []
        self._errors: list[InputError] = []
        self._firsts: dict[str, str] = {}  # Where each class first stands.
        self._count = self._misspelt = 0

    def read(self, sheets: Sequence[Sheet]) -> None:
        for sheet in sheets:
            table, group, labels = sheet.table, self.roles.group, list[Any]()
            if self.reading.columns and not table.has(group or ""):
                group = None  # Scoring a trained model needs no groups.
            timeline = Timeline(table, group, self.roles.clock)
            values = self._values_in(sheet, group, timeline, labels)
            while batch := list(islice(values, max(1, _CELLS_AT_ONCE // len(table.names)))):
                self.values.extend(np.array(batch))
            window, is_ordered = self.reading.window or 0, self.reading.rules.finds_clocks
            runs = timeline.arrange(window) if is_ordered else [range(len(labels))]
            is_frame = not isinstance(table.path, Path)
            place = ("test" if self._count else "row") if is_frame else str(table.path)
            for run in runs:
                self.order += (self._count + at for at in run)
                self.labels += (labels[at] for at in run)
                self.names += (f"{place}:{timeline.rows[at]}" for at in run)
                if timeline.clock:
                    self.times += timeline.times[run].tolist()
                if sheet.group or group:
                    self.groups += (sheet.group or timeline.groups[at] for at in run)
                self.edges.append(len(self.order))
            self._count += len(labels)
            self._errors += timeline.errors.values()
            self.paces += timeline.paces
        if not self.order:
            raise self._hinted(self._errors[0])

    def _values_in(
        self, sheet: Sheet, group: str | None, timeline: Timeline, labels: list[Any]
    ) -> Iterator[list[float]]:
        """Yield each row's inputs, and add the row to `timeline` and `labels`."""
        table, roles, reading = sheet.table, self.roles, self.reading
        own_label = table.position(roles.label) if roles.label and not sheet.label else -1
        own_group, file = table.position(group) if group else None, Path(table.path).name
        has_gaps = reading.words is not None or not reading.columns
        drops_bad = reading.rules.refuses_bad_values
        measured = [roles.label] if roles.label and not reading.has_classes else []
        numbers_in = table.reader_of(
            [*roles.inputs, *measured],
            reading.is_for_new_model,
            words={name: partial(_code_of, codes) for name, codes in self.words.items()},
            has_gaps=has_gaps and not reading.window,
            refuses_huge=drops_bad and bool(reading.window),
        )
        drops_unlabelled = drops_bad and own_label >= 0 and not roles.keeps_every_label
        for row, cells in counted(table.rows(), "Reading the table", "rows"):
            try:
                table.require_whole(row, cells)
                if drops_unlabelled and is_missing(cells[own_label]):
                    raise _UnlabelledError(
                        f"{table.path}, row {row}: {cells[own_label].strip()!r} in column "
                        f"{roles.label!r} is no label"
                    )
                values = numbers_in(row, cells)
                label: Any = sheet.label or sys.intern(table.text(row, cells, own_label))
                if own_group is not None:
                    table.text(row, cells, own_group)
                if measured and math.isnan(values[-1]):
                    raise InputError(f"{table.path}, row {row}: its label is {label!r}: remove it")
            except InputError as error:
                is_borne = reading.window and drops_bad
                if not (is_borne or isinstance(error, _UnlabelledError)):
                    raise (error if labels else self._hinted(error)) from None
                is_gap_free = not any(map(is_gap, cells)) and type(error) is InputError
                self._misspelt += is_gap_free
                timeline.add(row, cells, error.with_traceback(None))
                values, label = [math.nan] * len(roles.inputs), None
            else:
                timeline.add(row, cells)
                if measured:
                    label = values.pop()
                elif label not in self._firsts:
                    self._firsts[label] = f"{file}, row {row}"
            labels.append(label)
            yield values

    def _hinted(self, error: InputError) -> InputError:
        is_of_input = not self.reading.columns and "not a finite number" in str(error)
        return InputError(f"{error}{', or leave the column out with --ignore' * is_of_input}")

    def report_left_out(self) -> None:
        """Warn of the rows that were left out, or refuse a log in which too many are bad."""
        unlabelled = [error for error in self._errors if isinstance(error, _UnlabelledError)]
        bad = [error for error in self._errors if not isinstance(error, _UnlabelledError)]
        if len(bad) >= len(self.order) or self._misspelt > _FEW_ROWS + _MOST_MISSPELT * self._count:
            raise self._hinted(bad[0])
        for errors, which in (unlabelled, "with no label"), (bad, "that cannot be read"):
            if errors:
                warnings.warn(
                    f"left out the rows {which}, {len(errors):,} of {self._count:,}. The first is "
                    f"{errors[0]}",
                    stacklevel=2,
                )

    def labelled(self, source: str, train_size: int) -> tuple[np.ndarray, list[str]]:
        """Return the rows' class numbers or measurements, and the classes' names."""
        labels, reading = self.labels, self.reading
        if not reading.has_classes:
            return np.array(labels, float), [str(self.roles.label)]
        if reading.rules.doubts_labels and not reading.learns_normal:
            labels = without_full_stops(labels, train_size, source)
        if reading.doubts_task and self.roles.label:
            refuse_measurements(labels, source, is_table=True)
        return encoded(labels, source, reading.is_scoring, self._firsts)


def _code_of(codes: dict[str, int], word: str) -> int:
    return codes.setdefault(word, len(codes))
