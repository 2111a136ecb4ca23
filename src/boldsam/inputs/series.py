"""A sensor's series as a kind of input: windows of [time, channels]."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.checks import whole
from boldsam.errors import InputError
from boldsam.inputs._floats import Floats
from boldsam.inputs._kind import Named, Shape, signal_augmentation
from boldsam.inputs.frames import frame_table
from boldsam.inputs.standardization import WindowScaling
from boldsam.inputs.tables import Table, listed, name_of


class Series(Floats):
    preprocessing = WindowScaling

    def _of_frame(self, given: Any, shape: Shape, fitted: Any) -> Iterator[np.ndarray]:
        if fitted.columns is None:
            raise InputError("this model's inputs have no names: pass an array")
        return self._unless_wrong(self._of_table(frame_table(given), shape, fitted))

    def _of_table(self, table: Table, shape: Shape, fitted: Any) -> Named:
        """A window is named by its first and last row. None spans two groups or a bad row."""
        numbers, length = table.reader_of(fitted.columns), shape[0]
        group = table.position(fitted.group) if table.has(fitted.group or "") else None
        held: deque[tuple[int, list[float]]] = deque(maxlen=length)
        seen, current, has_window = 0, None, dict[str | None, bool]()
        for row, cells in table.rows():
            try:
                values = numbers(row, cells)
            except InputError as error:
                yield f"{table.path}:{row}", error
                seen = 0
                continue
            if group is not None and current != (current := name_of(cells[group])):
                seen = 0
            has_window.setdefault(current, False)
            held.append((row, values))
            if (seen := seen + 1) >= length and (seen - length) % fitted.hop == 0:
                has_window[current] = True
                window = np.array([values for _, values in held], np.float32)
                yield f"{table.path}:{held[0][0]}-{row}", window
        if not any(has_window.values()):
            raise InputError(f"{table.path} has no {length} rows in a row, which a window needs")
        if short := [str(name) for name, has_one in has_window.items() if not has_one]:
            warnings.warn(
                f"the groups {listed(short)} in {table.path} get no answer: a window needs "
                f"{length} rows in a row",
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
