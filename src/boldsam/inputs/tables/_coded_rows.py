"""The rows of a table with words or gaps, as a kind of input."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Floats, warn_of_total
from boldsam.inputs.images.standardization import shape_mismatch
from boldsam.inputs.kind import Named, Shape
from boldsam.inputs.tables.encoding import (
    UNKNOWN,
    WORD_UNIT,
    Encoding,
    StoredRows,
    number_in,
    translated,
)
from boldsam.sources.frames import frame_table
from boldsam.sources.table import Table, listed, name_of

_WORDS_NAMED = 13


def as_stored(inputs: Any, fitted: object) -> Any:
    """Mark a data set's examples, of any kind, so that a packed model takes them as they are."""
    return np.asarray(inputs).view(StoredRows) if isinstance(fitted, Encoding) else inputs


def warn_of_new_words(column: str, words: list[str]) -> None:
    if words:
        warnings.warn(
            f"the model does not know {listed(words)} in column {column!r}, so there it goes by "
            "the other columns",
            stacklevel=3,
        )


class EncodedRows(Floats):
    preprocessing = Encoding

    def stored_shape(self, shape: Shape, fitted: Any = None) -> Shape:
        return (len(fitted.rules),)

    def _of_frame(self, given: Any, shape: Shape, fitted: Any) -> Iterator[np.ndarray]:
        if fitted.columns is None:
            raise InputError("this model's inputs have no names: pass an array")
        table = frame_table(given)
        if missing := [name for name in fitted.columns if not table.has(name)]:
            raise InputError(f"the input lacks the columns {listed(missing)}")
        return self._unless_wrong(self._of_table(table, shape, fitted))

    def _of_array(self, given: Any, shape: Shape, fitted: Any, source: str = "") -> Any:
        x, count = np.atleast_2d(np.asarray(given)), len(fitted.rules)
        if x.shape[1:] != (count,):
            wanted = shape_mismatch((count,), x)
            raise InputError(f"{source}the model takes rows of {count} cells, in {wanted}")
        if x.dtype.kind not in "biuf":
            cells = frame_table(dict(zip(fitted.names, x.T, strict=True)))
            return self._unless_wrong(self._of_table(cells, shape, fitted))
        with np.errstate(over="ignore"):
            rows = x.astype(np.float32)
        for at in np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            if np.isinf(rows[at]).any():
                raise InputError(f"{source}example {at} (from 0) has a value that is not finite")
            fitted.require_values(np.isnan(rows[at]), f"{source}example {at} (from 0)")
        for at in () if isinstance(given, StoredRows) else fitted.floats:
            rows[:, at] = _codes(x[:, at], at, fitted)
        return iter(rows.view(StoredRows))

    def _of_table(self, table: Table, shape: Shape, fitted: Any) -> Named:
        new: dict[str, dict[str, None]] = {name: {} for name in fitted.words}

        def code_of(name: str, codes: dict[str, int], word: str) -> int:
            if codes and word not in codes and len(new[name]) < _WORDS_NAMED:
                new[name][word] = None
            return codes.get(word, UNKNOWN)

        coders = {name: partial(code_of, name, codes) for name, codes in fitted.words.items()}
        values = table.reader_of(fitted.names, words=coders, has_gaps=True)
        (last, above), count = np.zeros((2, len(fitted.rules))), 0
        for row, cells in table.rows():
            try:
                found = np.array(values(row, cells))
                fitted.require_values(np.isnan(found), f"{table.path}, row {row}")
                last, above, count = found, above + last, count + 1
                yield f"{table.path}:{row}", found.astype(np.float32).view(StoredRows)
            except InputError as error:
                yield f"{table.path}:{row}", error
        for name, words in new.items():
            warn_of_new_words(name, list(words))
        warn_of_total(table.path, last, above, count)
        rules = zip(fitted.names, fitted.rules, np.isnan(above + last), strict=True)
        if filled := [name for name, rule, has_gap in rules if has_gap and not rule["gaps"]]:
            warnings.warn(
                f"{table.path} has gaps in {listed(filled)}, and the training rows had none "
                "there. A number's gap is read as the median",
                stacklevel=2,
            )


def _codes(values: np.ndarray, column: int, fitted: Encoding) -> list[float]:
    """Return the code of the word that each number stands for in this column."""
    words = fitted.rules[column]["words"]
    known: dict[Any, int] = {value: code for code, value in fitted.floats[column].items()}
    if values.dtype != np.float32:  # It holds a long number exactly.
        values = np.where(abs(values) < WORD_UNIT / 2, values, values.astype(np.float32))
        known = {number_in(word): code for word, code in words.items()} | known
    codes = translated(values, known, UNKNOWN)
    new = np.unique(values[np.equal(codes, UNKNOWN) & (values != fitted.unknown_float)])
    warn_of_new_words(fitted.names[column], list(map(name_of, new[:_WORDS_NAMED])) * bool(words))
    return codes
