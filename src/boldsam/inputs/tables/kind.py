"""How tables are read for training, and which encoding and model they get."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boldsam._core.text import listed, printable
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.examples.rows import chunks
from boldsam.inputs.arrays.kind import Arrays
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.arrays.unclipped import channels_of, unclipped_scales
from boldsam.inputs.kind import Earlier, EarlierRun, Rank, Reader, require_same_columns
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.tables._folders import read_table_folders
from boldsam.inputs.tables.encoding import Encoding, warn_of_new_words
from boldsam.inputs.tables.files import (
    frame_sheets,
    labelled_rows,
    read_labelled_tables,
    read_parquet_tables,
    read_tables,
)
from boldsam.inputs.tables.rows import Sheets, TableRows
from boldsam.inputs.tables.rules import MOST_WORDS, rules_for
from boldsam.migrations.readers import rules_of
from boldsam.recipe.families import family_of
from boldsam.recipe.values import SELF
from boldsam.sources.pool import Found, Pool, pooled
from boldsam.sources.reading import Reading

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

_MODEL = "mlp-binary"
_COLUMNS_SHOWN = 60
_NORMAL_WORDS = 32  # The most that an anomaly model tells apart in one column.
_WIDEST_THERMOMETERS = 64  # Columns. With many more, standardised ones were learnt better.


class FromTables(Arrays):
    """The base of the kinds that are read from CSV files, Parquet files and data frames."""

    @abstractmethod
    def is_asked_for(self, reading: Reading) -> bool:
        """Say whether these options ask to read a table as this kind."""

    def cut(self, whole: Pool, rows: TableRows) -> Pool:
        """Turn a pool of a table's rows into one of this kind's examples."""
        return whole

    def readers(self) -> list[tuple[Rank, Reader]]:
        finders: list[tuple[Rank, Reader]] = [
            (Rank.NAMED, partial(read_parquet_tables, needs_parts=True)),
            (Rank.ASKED, read_labelled_tables),
            (Rank.OTHER, read_parquet_tables),
            (Rank.OTHER, read_table_folders),
            (Rank.OTHER, read_tables),
        ]
        return [(rank, partial(self._read, find)) for rank, find in finders]

    def _read(self, find: Reader, path: Path, reading: Reading) -> Found | None:
        if not (self.is_asked_for(reading) and (found := find(path, reading))):
            return None
        return found._replace(decode=lambda: self._pool(found.decode()))

    def read_frames(self, frames: Sequence[Any], reading: Reading) -> Pool | None:
        return self._pool(frame_sheets(frames, reading)) if self.is_asked_for(reading) else None

    def _pool(self, sheets: Sheets) -> Pool:
        whole = self.cut(*labelled_rows(sheets))
        return pooled(whole, sheets.reading, whole.examples.groups)

    def like(self, first: Pool, reading: Reading) -> Reading:
        if reading.columns or not first.columns:
            return reading
        columns, words = tuple(first.columns), tuple(first.categories or ())
        return reading._replace(columns=columns, words=words, clock=first.clock)

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        clock = (data.clock or {}).get("column")
        return [f"The clock is {clock!r}: it orders the rows, and is no input."] if clock else []


class Tables(FromTables):
    name, preprocessings = "tables", (Scaling, Encoding)

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        return facts.some_inputs.ndim == 2

    def is_asked_for(self, reading: Reading) -> bool:
        return not reading.window

    def defaults(self, given: Recipe, data: BaseData, earlier: Earlier) -> dict[str, Any]:
        if "model" in given:
            return {}
        as_signs = _has_words_or_gaps(data) or _suits_thermometers(given, data, earlier)
        return {"model": _MODEL} if as_signs else {}

    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        """Learn the encoding, or keep the features of an `init` run, or else of a teacher."""
        if not ((as_signs := family_of(recipe.model).takes == "signs") or _has_words_or_gaps(data)):
            return self.scaling(data, train, recipe)
        columns = list(data.columns or ())
        words = {columns.index(name): own for name, own in (data.categories or {}).items()}
        # A teacher needs its student's features, and is trained without its budget.
        budget = None if recipe.teacher else recipe.budget
        learns_steps = rules_of(recipe.reader).learns_steps
        rules = rules_for(train.inputs, train.labels, words, as_signs, budget, learns_steps)
        own = Encoding(columns or None, rules)
        if not own.features:
            raise InputError("no column varies among the training rows")
        if run := earlier.get("init") or _encoding_teacher(earlier):
            own = _encoding_of(run, own, data)
        else:
            _warn_of_lost_words(own, train, recipe.budget)
        # A gap is allowed wherever the data has one, so that no row is scored that C refuses.
        return own.allowing_gaps(_columns_with_gaps(data))

    def front_ends_for_anomalies(
        self, data: BaseData, train: Examples, recipe: Recipe
    ) -> list[list[Preprocessing]]:
        columns, scales = list(data.columns or ()), unclipped_scales(train.inputs, 1)
        if not _has_words_or_gaps(data):
            return [[Scaling(columns=columns or None, **scales)]]
        rules, gaps = list[dict[str, Any]](), _columns_with_gaps(data)
        for at, values in enumerate(channels_of(train.inputs, 1)):
            mean, std = scales["mean"][at], scales["std"][at]
            rule: dict[str, Any] = {"fill": mean, "mean": mean, "std": std}
            if words := (data.categories or {}).get(columns[at]):
                counts = Counter(values[values >= 0].astype(int).tolist())
                rule = {"words": {words[own]: own for own, _ in counts.most_common(_NORMAL_WORDS)}}
            rules.append(rule | {"gaps": bool(gaps[at]), "required": True})
        return [[Encoding(columns, rules).allowing_gaps(gaps)]]

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        said = super().in_words(data, fitted, recipe)
        if not isinstance(fitted, Encoding):
            numbers = f"Every column is a number: {listed(data.columns or ())}."
            return said + [numbers] * bool(data.columns)
        names = [printable(name)[:30] for name in fitted.names[:_COLUMNS_SHOWN]]
        rules = zip(names, fitted.rules, strict=False)
        lines = [f"  {name:{max(map(len, names))}}  {_in_words(rule)}" for name, rule in rules]
        more = len(fitted.rules) - len(names)
        return [*said, "The columns are read as:", *lines, *[f"  and {more:,} more"] * (more > 0)]


def _columns_with_gaps(data: BaseData) -> list[bool]:
    parts = (chunk for part in (data.train, data.test) for chunk in chunks(part.inputs))
    return list(np.any([np.isnan(part).any(axis=0) for part in parts], axis=0))


def _has_words_or_gaps(data: BaseData) -> bool:
    return bool(data.categories or any(_columns_with_gaps(data)))


def _suits_thermometers(given: Recipe, data: BaseData, earlier: Earlier) -> bool:
    """Say whether a table of numbers is better read as signs than standardised.

    Weights of ±1 on standardised columns cannot single one column out. On signs they can.
    """
    if given.teacher and given.teacher != SELF:  # It must understand the student's inputs.
        return _encoding_teacher(earlier) is not None
    if data.columns and data.train.labels.dtype.kind == "f":
        return True
    return data.standardize and data.some_inputs.shape[1] <= _WIDEST_THERMOMETERS


def _encoding_teacher(earlier: Earlier) -> EarlierRun | None:
    """Return the teacher run, if there is one and it encodes a table."""
    run = earlier.get("teacher")
    return run if run and isinstance(run.preprocessing, Encoding) else None


def _encoding_of(run: EarlierRun, own: Encoding, data: BaseData) -> Encoding:
    """Return an earlier run's features for this data, or refuse if its columns differ."""
    require_same_columns(run, data)
    theirs = run.preprocessing
    if isinstance(theirs, Encoding) and theirs.columns and own.columns:
        theirs = replace(theirs, columns=own.columns)  # They may be spelt in another way.
    if not isinstance(theirs, Encoding) or theirs.words.keys() != own.words.keys():
        raise InputError(
            f"cannot start from {run.path}: its table had words or gaps in other columns"
        )
    for name, words in own.words.items():
        warn_of_new_words(name, [word for word in words if word not in theirs.words[name]])
    return theirs.recoded(data.categories or {})


def _warn_of_lost_words(encoding: Encoding, train: Examples, budget: int | None) -> None:
    for name, words in encoding.words.items():
        codes = np.concatenate(
            [rows[:, encoding.names.index(name)] for rows in chunks(train.inputs)]
        )
        is_lost = (codes >= 0) & ~np.isin(codes, list(words.values()))
        if is_lost.any() and (codes != codes[0]).any():
            limit = "the budget" if budget else f"the limit of {MOST_WORDS:,} words"
            warnings.warn(
                f"{is_lost.sum():,} of the {len(codes):,} training rows lose their word in column "
                f"{name!r}, since {limit} leaves room for the {len(words):,} that tell most",
                stacklevel=2,
            )


def _in_words(rule: dict[str, Any]) -> str:
    if not any(map(rule.get, ("gaps", "words", "steps", "std"))):
        return "nothing, since it tells no training rows apart"
    if "words" in rule:
        return f"words{' and gaps' * rule['gaps']}: {listed(list(rule['words']))}"
    steps = f", in {len(rule['steps']) + 1} levels" if "steps" in rule else ""
    return f"numbers{steps}" + f"; a gap is marked, and read as {rule['fill']:g}" * rule["gaps"]
