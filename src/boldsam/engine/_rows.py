"""Raw inputs for a model of floats: files, data frames, mappings and arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.tables import Table, is_table, listed, tidy

_Shape = tuple[int, ...]


def rows_of(given: Any, shape: _Shape, columns: list[str] | None) -> Iterator[np.ndarray]:
    if isinstance(given, str | os.PathLike):
        for _, row in rows_in_file(Path(given).expanduser(), shape, columns):
            if isinstance(row, InputError):
                raise row
            yield row
    elif hasattr(given, "keys") or hasattr(given, "columns"):
        yield from _checked(_by_name(given, columns), shape)
    elif hasattr(given, "shape") or not isinstance(given, Iterable) or _is_one_row(given):
        yield from _checked(given, shape)
    else:
        for item in given:
            yield from rows_of(item, shape, columns)


def rows_in_file(
    path: Path, shape: _Shape, columns: list[str] | None
) -> Iterator[tuple[int, np.ndarray | InputError]]:
    """Each row's number, and its values or what is wrong with it."""
    if path.suffix.lower() == ".npy":
        try:
            array = np.load(path, "r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"cannot read the array {path} ({error})") from error
        yield from enumerate(_checked(array, shape, f"{path}: "))
        return
    if columns is None or not is_table(path):
        kind = f"a .npy file of shape {['n', *shape]}" if columns is None else "a .csv file"
        raise InputError(f"this model takes {kind}".replace("'", "") + f", which {path} is not")
    table, is_empty = Table(path), True
    positions = table.positions(columns)
    for row, cells in table.rows():
        is_empty = False
        try:
            yield row, table.numbers(row, cells, positions)
        except InputError as error:
            yield row, error
    if is_empty:
        raise InputError(f"{path} has no rows below its header")


def _is_one_row(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and isinstance(given[0], Number)


def _by_name(given: Any, columns: list[str] | None) -> Any:
    if columns is None:
        raise InputError("this model's inputs have no names: pass an array")
    keys = list(given if isinstance(given, Mapping) else _names(given))
    folded = {tidy(str(key)).casefold(): key for key in keys}
    names = {name: folded[name.casefold()] for name in columns if name.casefold() in folded}
    names |= {str(key): key for key in keys}
    if missing := [name for name in columns if name not in names]:
        raise InputError(f"the input lacks the columns {listed(missing)}")
    try:
        return np.array([np.asarray(given[names[name]], float) for name in columns]).T
    except (TypeError, ValueError) as error:
        raise InputError(f"a column holds something other than numbers: {error}") from error


def _names(frame: Any) -> Iterable[Any]:
    return frame.columns if hasattr(frame, "columns") else frame.keys()


def _checked(given: Any, shape: _Shape, source: str = "") -> Iterator[np.ndarray]:
    x = np.asarray(given)
    x = x[None] if x.shape == shape else x
    if len(shape) == 3 and x.shape[1:] != shape and x.shape[1:] == (*shape[1:], shape[0]):
        x = x.transpose(0, 3, 1, 2)  # As the NPZ reader does.
    if x.dtype.kind not in "biuf" or x.shape[1:] != shape:
        raise InputError(
            source
            + f"the model takes numbers of shape {['n', *shape]}".replace("'", "")
            + f", not {x.dtype} of shape {list(x.shape)}"
        )
    for at, row in enumerate(x):
        if not np.isfinite(row := row.astype(np.float32)).all():
            raise InputError(f"{source}example {at} (from 0) has a value that is not finite")
        yield row
