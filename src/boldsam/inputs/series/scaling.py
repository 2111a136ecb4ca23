"""A sensor's series as a kind of input: windows of [time, channels]."""

import warnings
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.checks import whole
from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Floats
from boldsam.inputs.images.standardization import WindowScaling
from boldsam.inputs.kind import Named, Shape, signal_augmentation
from boldsam.inputs.tables.clocks import best_clock, markers_in
from boldsam.inputs.tables.timeline import Timeline, require_rate, window_starts
from boldsam.sources.frames import frame_table
from boldsam.sources.table import Table, listed


class Series(Floats):
    preprocessing = WindowScaling

    def _of_frame(self, given: Any, shape: Shape, fitted: Any) -> Iterator[np.ndarray]:
        if fitted.columns is None:
            raise InputError("this model's inputs have no names: pass an array")
        return self._unless_wrong(
            self._of_table(frame_table(given, reads_index=True), shape, fitted)
        )

    def _of_table(self, table: Table, shape: Shape, fitted: Any) -> Named:
        """Yield the bad rows' errors, and then the windows, named by their first and last row."""
        numbers, length = table.reader_of(fitted.columns, refuses_huge=True), shape[0]
        group = fitted.group if table.has(fitted.group or "") else None
        timeline, values = Timeline(table, group, _clock_in(table, group, fitted)), array("f")
        for row, cells in table.rows():
            try:
                values.extend(numbers(row, cells))
                timeline.add(row, cells)
            except InputError as error:
                values.extend([0] * shape[1])
                timeline.add(row, cells, error.with_traceback(None))
        runs, rows = timeline.arrange(), timeline.rows
        require_rate(timeline.paces, fitted.clock or {}, "the model's log ran")
        yield from ((f"{table.path}:{rows[at]}", error) for at, error in timeline.errors.items())
        starts = window_starts(np.cumsum([0, *map(len, runs)]), length, fitted.hop)
        need = f"{length} rows in a row{' with no gap in the clock' * bool(timeline.clock)}"
        if not len(starts):
            raise InputError(f"{table.path} has no {need}, which a window needs")
        order, readings = np.concatenate(runs), np.asarray(values).reshape(len(rows), -1)
        for start in starts:
            own = order[start : start + length]
            yield f"{table.path}:{rows[own[0]]}-{rows[own[-1]]}", readings[own]
        if short := {*timeline.groups} - {timeline.groups[at] for at in order[starts]} - {""}:
            warnings.warn(
                f"the groups {listed(sorted(short))} in {table.path} get no answer: a window needs "
                f"{need}",
                stacklevel=2,
            )

    def read_in_hops(
        self, paths: Iterable[Path], shape: Shape, fitted: Any, hop: float
    ) -> Iterator[tuple[dict[str, Any], np.ndarray | InputError]]:
        found = self.read_all(paths, shape, replace(fitted, hop=whole("--hop", hop, 1)))
        return (({"input": name}, one) for name, one in found)

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        return signal_augmentation(given, "a series", ("gain", "noise", "shift", "stretch"))


def _clock_in(table: Table, group: str | None, fitted: Any) -> str | None:
    """Return the column that the model knows as its clock, or else the one that looks like it."""
    if fitted.clock is None:
        return None
    if table.has(known := fitted.clock.get("column", "")):
        return str(known)
    return best_clock(markers_in([table], fitted.columns, group, is_series=True))
