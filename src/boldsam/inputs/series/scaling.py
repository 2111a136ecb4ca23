"""The preprocessing of a series, which also cuts a table into windows for a trained model."""

import warnings
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.checks import whole
from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.inputs.arrays.floats import unless_wrong
from boldsam.inputs.arrays.scaling import Scaling, Standardized
from boldsam.inputs.preprocessing import Framing, Hop, Named, Placed, Preprocessing, Shape
from boldsam.inputs.previews import Preview
from boldsam.inputs.tables.clocks import best_clock, markers_in
from boldsam.inputs.tables.timeline import (
    Timeline,
    is_clock,
    rate_in_words,
    require_rate,
    window_starts,
)
from boldsam.sources.frames import frame_table
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table


@dataclass(frozen=True)
class WindowScaling(Standardized):
    """Standardises each channel of windows of [n, time, channels], as (x − mean)/std.

    From a table, windows start every `hop` rows, and anew where the column `group` changes.
    """

    mean: list[float]
    std: list[float]
    columns: list[str] | None
    hop: int
    group: str | None
    clock: dict[str, Any] | None = None  # As `Data.clock`.
    limits: list[list[int]] | None = None  # As `Scaling.limits`.

    channel_axis = 2

    def fits(self, shape: tuple[int, ...]) -> bool:
        is_cut = type(self.hop) is int and self.hop > 0 and isinstance(self.group, str | None)
        scaling = Scaling(self.mean, self.std, self.columns, self.limits)
        return is_cut and is_clock(self.clock) and len(shape) == 2 and not scaling.flaw(shape[1:])

    def preview(self, example: np.ndarray) -> Preview:
        return Preview(curves=self(example[None])[0])

    def overlap(self, stored: Shape) -> int:
        return (stored[0] - 1) // self.hop if self.columns else 0

    def summary(self) -> str:
        return f"windows of {', '.join(self.columns or ['a series'])}{rate_in_words(self.clock)}"

    def examples_in_frame(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        return unless_wrong(self.examples_in_table(frame_table(given, reads_index=True), shape))

    def examples_in_table(self, table: Table, shape: Shape) -> Named:
        """Yield the bad rows' errors, and then the windows, named by their first and last row."""
        numbers, length = table.reader_of(self.columns or (), refuses_huge=True), shape[0]
        group = self.group if table.has(self.group or "") else None
        timeline, values = Timeline(table, group, _clock_in(table, group, self)), array("f")
        for row, cells in table.rows():
            try:
                values.extend(numbers(row, cells))
                timeline.add(row, cells)
            except InputError as error:
                values.extend([0] * shape[1])
                timeline.add(row, cells, error.with_traceback(None))
        runs, rows = timeline.arrange(length), timeline.rows
        require_rate(timeline.paces, self.clock or {}, "the model's log ran")
        yield from ((f"{table.path}:{rows[at]}", error) for at, error in timeline.errors.items())
        starts = window_starts(np.cumsum([0, *map(len, runs)]), length, self.hop)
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

    def read_in_hops(self, paths: Iterable[Path], shape: Shape, hop: float) -> Placed:
        found = replace(self, hop=whole("--hop", hop, 1)).read_all(paths, shape)
        return (({"input": name}, one) for name, one in found)

    def hop_in(self, shape: Shape) -> Hop:
        return Hop(shape[0], shape[1], self.hop)

    def framing(self, shape: Shape) -> Framing:
        return Framing(1, 1, shape[1])

    def framer(self, is_whole: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        if not is_whole:
            return lambda steps: self(steps[None])[0]
        return lambda steps: np.ldexp(self.whole(steps[None])[0].astype("f"), self.exponent or 0)

    def write_c_frame(self, stage: Any) -> None:
        self.write_c(stage)

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        cut: dict[str, Any] = {"window": shape[0], "hop": self.hop, "clock": self.clock}
        return super().fitting(reading, shape)._replace(**cut if self.columns else {})

    def require_like(self, other: Preprocessing, teacher: Path) -> None:
        if isinstance(other, Scaling):
            raise InputError(
                f"only one of the teacher {teacher} and this run takes its inputs as a series: "
                "give both resnet-1d, or neither"
            )

    def c_input(self, shape: Shape) -> str:
        steps = f"{shape[0]} steps of time{rate_in_words(self.clock)}"
        return f"{steps}, each with {shape[1]} channels in their own units"

    def write_c(self, stage: Any) -> None:
        self.write_scaled(stage, "c")


def _clock_in(table: Table, group: str | None, fitted: WindowScaling) -> str | None:
    """Return the column that the model knows as its clock, or else the one that looks like it."""
    if fitted.clock is None:
        return None
    if table.has(known := fitted.clock.get("column", "")):
        return str(known)
    return best_clock(markers_in([table], fitted.columns or (), group, is_series=True))
