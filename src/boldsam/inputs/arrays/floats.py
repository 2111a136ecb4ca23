"""Reading floats for a trained model, from arrays, .npy files, tables and data frames."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.inputs.preprocessing import Named, Preprocessing, Shape, shape_mismatch
from boldsam.sources.cells import tidy
from boldsam.sources.files import files_below
from boldsam.sources.frames import holds_rows, table_at
from boldsam.sources.losses import Losses
from boldsam.sources.table import Table, is_table

_FEWEST_SUMMED = 3


class Floats(Preprocessing):
    """The base of every preprocessing that takes arrays of floats, or a table's columns."""

    def examples(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        is_one_row = isinstance(given, list | tuple) and any(isinstance(v, Number) for v in given)
        if isinstance(given, str | os.PathLike):
            yield from unless_wrong(self.read_all([Path(given)], shape))
        elif hasattr(given, "keys") or hasattr(given, "columns"):
            if self.columns is None:
                raise InputError("this model's inputs have no names: pass an array")
            yield from self.examples_in_frame(given, shape)
        elif hasattr(given, "shape") or not isinstance(given, Iterable) or is_one_row:
            yield from self.examples_in_array(given, shape)
        else:
            for item in given:
                yield from self.examples(item, shape)

    def read(self, path: Path, shape: Shape, losses: Losses) -> Named:
        if self.columns and path.is_dir() and (files := [*filter(is_table, files_below(path))]):
            yield from self.read_all(files, shape)
            return
        if path.suffix.lower() == ".npy":
            try:
                array = np.load(path, "r")
            except (OSError, ValueError, EOFError) as error:
                raise InputError(f"cannot read the array {path} ({error})") from error
            for at, values in enumerate(self.examples_in_array(array, shape, f"{path}: ")):
                yield f"{path}:{at}", values
            return
        if (columns := self.columns) is None or not holds_rows(path):
            arrays = f"a .npy file of shape {['n', *self.stored_shape(shape)]}"
            kind = arrays if columns is None else "a .csv file"
            raise InputError(f"this model takes {kind}".replace("'", "") + f", which {path} is not")
        yield from self.examples_in_table(table_at(path, columns), shape)

    def examples_in_frame(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        return _rows(_by_name(given, self.columns or []), shape)

    def examples_in_array(self, given: Any, shape: Shape, source: str = "") -> Any:
        return _rows(given, shape, source)

    def examples_in_table(self, table: Table, shape: Shape) -> Named:
        path, columns = table.path, self.columns or []
        numbers, count = table.reader_of(columns, refuses_huge=True), 0
        last, above = np.zeros((2, len(columns)))
        for row, cells in table.rows():
            try:
                last, above, count = np.array(numbers(row, cells)), above + last, count + 1
                yield f"{path}:{row}", last.astype(np.float32)
            except InputError as error:
                yield f"{path}:{row}", error
        warn_of_total(path, last, above, count)


class Unprocessed(Floats):
    """Stands in for the preprocessing of a packed model that has none."""

    columns = None

    def __call__(self, inputs: Any) -> np.ndarray:
        return np.asarray(inputs, np.float32)

    def fits(self, shape: Shape) -> bool:
        return True

    def c_input(self, shape: Shape) -> str:
        return f"floats of shape {list(shape)}, as the model takes them"


def unless_wrong(found: Named) -> Iterator[np.ndarray]:
    """Yield the examples without their names, and raise the first error among them."""
    for _, one in found:
        if isinstance(one, InputError):
            raise one
        yield one


def warn_of_total(path: Path, last: np.ndarray, above: Any, count: int) -> None:
    """Warn if the `last` of `count` rows equals the sum of those `above` it."""
    if count > _FEWEST_SUMMED and last.any() and np.allclose(last, above, 1e-4, 0):
        warnings.warn(
            f"the last row of {path} is the sum of the others: if it is no example, remove it",
            stacklevel=2,
        )


def _by_name(given: Any, columns: Sequence[str]) -> Any:
    """Gather these columns from a data frame or a mapping, as an array of rows."""
    is_frame = hasattr(given, "columns") and not isinstance(given, Mapping)
    keys = list(given.columns if is_frame else given.keys())
    folded = {tidy(str(key)).casefold(): key for key in keys}
    names = {name: folded[name.casefold()] for name in columns if name.casefold() in folded}
    names |= {str(key): key for key in keys}
    if missing := [name for name in columns if name not in names]:
        raise InputError(f"the input lacks the columns {listed(missing)}")
    try:
        return np.array([np.asarray(given[names[name]], float) for name in columns]).T
    except (TypeError, ValueError) as error:
        raise InputError(f"a column holds something other than numbers: {error}") from error


def _rows(given: Any, shape: Shape, source: str = "") -> Iterator[np.ndarray]:
    """Yield each example of an array as float32, after checking its shape and values."""
    x = np.asarray(given)
    x = x[None] if x.shape == shape else x
    if len(shape) == 3 and x.shape[1:] != shape and x.shape[1:] == (*shape[1:], shape[0]):
        x = x.transpose(0, 3, 1, 2)  # As the NPZ reader does.
    if x.dtype.kind not in "biuf" or x.shape[1:] != shape:
        raise InputError(f"{source}the model takes numbers of {shape_mismatch(shape, x)}")
    for at, row in enumerate(x):
        if not np.isfinite(row := row.astype(np.float32)).all():
            raise InputError(f"{source}example {at} (from 0) has a value that is not finite")
        yield row
