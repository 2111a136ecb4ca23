"""The rows of a table with words or gaps, as a kind of input."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs._floats import Floats
from boldsam.inputs._kind import Named, Shape
from boldsam.inputs.encoding import UNKNOWN, Encoding, StoredRows
from boldsam.inputs.frames import frame_table
from boldsam.inputs.tables import Table, listed

_WORDS_NAMED = 13


def as_stored(inputs: Any, fitted: object) -> Any:
    """For handing a data set's examples, of any kind, to a packed model."""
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
        return (len(fitted.columns),)

    def _of_frame(self, given: Any, shape: Shape, fitted: Any) -> Iterator[np.ndarray]:
        return self._unless_wrong(self._of_table(frame_table(given), shape, fitted))

    def _of_array(self, given: Any, shape: Shape, fitted: Any, source: str = "") -> Any:
        x, count = np.atleast_2d(np.asarray(given)), len(fitted.columns)
        if x.shape[1:] != (count,):
            raise InputError(f"{source}the model takes rows of {count} cells, not {list(x.shape)}")
        is_stored = isinstance(given, StoredRows) or not fitted.words
        if x.dtype.kind == "f" and is_stored and not np.isinf(x).any():
            return iter(x.astype(np.float32))
        return self._of_frame(dict(zip(fitted.columns, x.T, strict=True)), shape, fitted)

    def _of_table(self, table: Table, shape: Shape, fitted: Any) -> Named:
        new: dict[str, dict[str, None]] = {name: {} for name in fitted.words}

        def code_of(name: str, codes: dict[str, int], word: str) -> int:
            if word not in codes and len(new[name]) < _WORDS_NAMED:
                new[name][word] = None
            return codes.get(word, UNKNOWN)

        coders = {name: partial(code_of, name, codes) for name, codes in fitted.words.items()}
        values = table.reader_of(fitted.columns, words=coders, has_gaps=True)
        gaps = np.zeros(len(fitted.columns), bool)
        for row, cells in table.rows():
            try:
                found = np.array(values(row, cells), np.float32)
                yield f"{table.path}:{row}", found.view(StoredRows)
                gaps |= np.isnan(found)
            except InputError as error:
                yield f"{table.path}:{row}", error
        for name, words in new.items():
            warn_of_new_words(name, list(words))
        rules = zip(fitted.columns, fitted.rules, gaps, strict=True)
        if filled := [name for name, rule, has_gap in rules if has_gap and not rule["gaps"]]:
            warnings.warn(
                f"{table.path} has gaps in {listed(filled)}, and the training rows had none "
                "there. A number's gap is read as the median",
                stacklevel=2,
            )
