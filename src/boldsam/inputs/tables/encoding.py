"""The preprocessing of a table with words or gaps: reading its rows, and its C."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core import c_text
from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.inputs.arrays.fixed import as_fixed
from boldsam.inputs.arrays.floats import Floats, unless_wrong, warn_of_total
from boldsam.inputs.arrays.scaling import c_scales
from boldsam.inputs.preprocessing import Named, Shape, encoded_otherwise, shape_mismatch
from boldsam.inputs.previews import Preview, cell_text
from boldsam.inputs.tables.features import (
    EQUAL,
    SCALED,
    UNKNOWN,
    WORD_UNIT,
    Features,
    StoredRows,
    looked_up,
    number_in,
)
from boldsam.sources.cells import name_of
from boldsam.sources.frames import frame_table
from boldsam.sources.reading import Reading
from boldsam.sources.table import Table

_WORDS_NAMED = 13
_WORD_DECLARED = """
/* Returns the input for a word of that column, or {unknown:g} if the model does not know the word.
 * Give a word of over one letter in lower case. A category that is a number of up to 7 digits needs
 * no call: it stands for itself. */
float {name}_word(int column, const char *word);
"""
_WORD = """\
static const struct {{ int32_t column; float value; const char *word; }} words[{count}] = {words};

float {name}_word(int column, const char *word) {{
    int32_t at;
    for (at = 0; at < {count}; at++)
        if (words[at].column == column && !strcmp(words[at].word, word))
            return words[at].value;
    return {unknown};
}}"""
_WORD_INT_DECLARED = """
/* The same for model_run_int. There, only a whole number of up to 7 digits stands for itself. */
int32_t model_word_int(int column, const char *word);
"""
_WORD_INT = """\
int32_t model_word_int(int column, const char *word) {
    const uint32_t bits = bs_bits(model_word(column, word));
    return bits << 1 ? (int32_t)bits : 0;
}"""


def warn_of_new_words(column: str, words: list[str]) -> None:
    if words:
        warnings.warn(
            f"the model does not know {listed(words)} in column {column!r}, so there it goes by "
            "the other columns",
            stacklevel=3,
        )


@dataclass(frozen=True)
class Encoding(Features, Floats):
    """The preprocessing of a table that has words or gaps, or whose numbers become signs."""

    def stored_shape(self, shape: Shape) -> Shape:
        return (len(self.rules),)

    def feature_names(self, shape: Shape) -> list[str]:
        return [self.names[feature.column] for feature in self.features]

    def word_columns(self) -> Collection[int]:
        return self.floats.keys()

    def may_drift(self, features: int) -> np.ndarray:
        return np.array([feature.test == SCALED for feature in self.features])

    def preview(self, example: np.ndarray) -> Preview:
        cells = dict(zip(self.names, map(cell_text, example.tolist()), strict=True))
        for name, codes in self.words.items():
            if not np.isnan(code := example[self.names.index(name)]):
                cells[name] = next((w for w in codes if codes[w] == code), "(unknown to the model)")
        return Preview(cells=list(cells.items()))

    def examples_in_frame(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        table = frame_table(given)
        if missing := [name for name in self.names if not table.has(name)]:
            raise InputError(f"the input lacks the columns {listed(missing)}")
        return unless_wrong(self.examples_in_table(table, shape))

    def examples_in_array(self, given: Any, shape: Shape, source: str = "") -> Any:
        x, count = np.atleast_2d(np.asarray(given)), len(self.rules)
        if x.shape[1:] != (count,):
            wanted = shape_mismatch((count,), x)
            raise InputError(f"{source}the model takes rows of {count} cells, in {wanted}")
        if x.dtype.kind not in "biuf":
            cells = frame_table(dict(zip(self.names, x.T, strict=True)))
            return unless_wrong(self.examples_in_table(cells, shape))
        with np.errstate(over="ignore"):
            rows = x.astype(np.float32)
        for at in np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            if np.isinf(rows[at]).any():
                raise InputError(f"{source}example {at} (from 0) has a value that is not finite")
            self.require_values(np.isnan(rows[at]), f"{source}example {at} (from 0)")
        for at in () if isinstance(given, StoredRows) else self.floats:
            rows[:, at] = _codes(x[:, at], at, self)
        return iter(rows.view(StoredRows))

    def examples_in_table(self, table: Table, shape: Shape) -> Named:
        new: dict[str, dict[str, None]] = {name: {} for name in self.words}

        def code_of(name: str, codes: dict[str, int], word: str) -> int:
            if codes and word not in codes and len(new[name]) < _WORDS_NAMED:
                new[name][word] = None
            return codes.get(word, UNKNOWN)

        coders = {name: partial(code_of, name, codes) for name, codes in self.words.items()}
        values = table.reader_of(self.names, words=coders, has_gaps=True)
        (last, above), count = np.zeros((2, len(self.rules))), 0
        for row, cells in table.rows():
            try:
                found = np.array(values(row, cells))
                self.require_values(np.isnan(found), f"{table.path}, row {row}")
                last, above, count = found, above + last, count + 1
                yield f"{table.path}:{row}", found.astype(np.float32).view(StoredRows)
            except InputError as error:
                yield f"{table.path}:{row}", error
        for name, words in new.items():
            warn_of_new_words(name, list(words))
        warn_of_total(table.path, last, above, count)
        rules = zip(self.names, self.rules, np.isnan(above + last), strict=True)
        if filled := [name for name, rule, has_gap in rules if has_gap and not rule["gaps"]]:
            warnings.warn(
                f"{table.path} has gaps in {listed(filled)}, and the training rows had none "
                "there. A number's gap is read as the median",
                stacklevel=2,
            )

    def as_stored(self, inputs: Any) -> Any:
        return np.asarray(inputs).view(StoredRows)

    def require_like(self, other: Any, teacher: Path) -> None:
        if not isinstance(other, Encoding) or self.rules != other.rules:
            raise encoded_otherwise(teacher)

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        return super().fitting(reading, shape)._replace(words=tuple(self.words))

    def translated(self, inputs: np.ndarray, categories: Mapping[str, Sequence[str]]) -> np.ndarray:
        if self.words.keys() != categories.keys():
            raise InputError("the data has words in other columns than the model: pass its path")
        rows = np.array(inputs)
        for name, codes in self.words.items():
            column, words = rows[:, self.names.index(name)], categories[name]
            theirs = column[is_word := ~np.isnan(column)].astype(int)
            column[is_word] = np.array([codes.get(word, UNKNOWN) for word in words])[theirs]
            found = (words[at] for at in np.unique(theirs))
            warn_of_new_words(name, [word for word in found if word not in codes])
        return rows

    def c_input(self, shape: Shape) -> str:
        gaps = ", ".join(map(str, np.flatnonzero(self.c_gaps())))
        about = f", with NAN for a gap in the columns {gaps} (from 0)" * bool(gaps)
        return f"a table's row, in its own units{about}"

    def c_gaps(self) -> np.ndarray:
        return ~self.required

    def c_functions(self, prefix: str, is_integer: bool = False) -> tuple[str, list[str]]:
        words = [
            f"{{{at}, {c_text.number(floats[code])}, {c_text.string(word)}}}"
            for at, floats in self.floats.items()
            for word, code in self.rules[at]["words"].items()
        ]
        if not words:
            return "", []
        table = {"count": len(words), "words": c_text.braced(words)}
        defined = _WORD.format(name=prefix, unknown=c_text.number(self.unknown_float), **table)
        declared = _WORD_DECLARED.format(name=prefix, unknown=self.unknown_float)
        declared += c_text.renamed(_WORD_INT_DECLARED, prefix) * is_integer
        return declared, [defined, *[c_text.renamed(_WORD_INT, prefix)] * is_integer]

    def write_c(self, stage: Any) -> None:
        """Make the stage turn a table's row into features."""
        tests = np.array([4 * feature.column + feature.test for feature in self.features])
        tests = tests.astype(np.min_scalar_type(tests.max()))
        stage.kernels.append(f"typedef {tests.dtype}_t bs_test;")
        values = [self.floats[at][int(v)] if test == EQUAL else v for at, test, v in self.features]
        write = self._write_whole if stage.is_integer else self._write_floats
        write(stage, self.as_given(self.fills[None])[0], tests, np.array(values, "f"))

    def _write_whole(self, stage: Any, fills: Any, tests: np.ndarray, values: np.ndarray) -> None:
        bits, is_scaled = self.fixed_bits(), ["mean" in rule for rule in self.rules]
        fills = np.where(is_scaled, as_fixed(fills, bits), _ranks(fills)).astype(np.int32)
        stage.kernels.append(c_text.source("boldsam.inputs.arrays", "fixed.c"))
        scales = self.fixed_scales.in_c(stage, len(self.table)) if self.fixed_scales else "0"
        count = stage.sums(c_text.source(__package__, "whole_encode.c"))
        arrays = tests, _ranks(values[tests % 4 <= EQUAL]), fills, bits.astype(np.int8)
        fields = [str(count), str(1 << -(self.exponent or 0)), scales]
        fields += [stage.array("encoding", array) for array in arrays]
        own = stage.record("bs_encoding", "encoding", fields)
        stage.call = f"bs_encode({own}, input, BS_ARE_FLOATS, sums);"
        stage.spend(count, words=19)
        stage.spend(len(self.rules), words=20)

    def _write_floats(self, stage: Any, *arrays: np.ndarray) -> None:
        count = stage.sums(c_text.source(__package__, "encode.c"))
        names = ", ".join(stage.array("encoding", array) for array in arrays)
        stage.call = f"bs_encode(input, {names}, {c_scales(stage, self.table)}, {count}, sums);"
        stage.spend(count, plain=26, compare=1)
        stage.spend(len(self.table), plain=10, compare=3, add=2, divide=1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return whole numbers that are ordered as these float32 are."""
    return np.abs(values).view(np.int32) * np.where(values < 0, -1, 1).astype(np.int32)


def _codes(values: np.ndarray, column: int, fitted: Encoding) -> list[float]:
    """Turn the floats that a user passes for a column of words into those words' codes."""
    words = fitted.rules[column]["words"]
    known: dict[Any, int] = {value: code for code, value in fitted.floats[column].items()}
    if values.dtype != np.float32:  # It holds a long number exactly.
        values = np.where(abs(values) < WORD_UNIT / 2, values, values.astype(np.float32))
        known = {number_in(word): code for word, code in words.items()} | known
    codes = looked_up(values, known, UNKNOWN)
    new = np.unique(values[np.equal(codes, UNKNOWN) & (values != fitted.unknown_float)])
    warn_of_new_words(fitted.names[column], list(map(name_of, new[:_WORDS_NAMED])) * bool(words))
    return codes
