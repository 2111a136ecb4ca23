"""What a run's inputs settle in its recipe, and saying how they were read."""

import warnings
from typing import Any

import numpy as np

from boldsam._core.text import printable
from boldsam.data import Data, Examples
from boldsam.data.fitting import (
    fitted,
    has_words_or_gaps,
    is_table,
    refuse_marked_labels,
    with_gaps_of,
)
from boldsam.data.harm import harmful
from boldsam.errors import InputError
from boldsam.inputs.images.standardization import WindowScaling, chunks
from boldsam.inputs.kind import InputKind
from boldsam.inputs.kinds import SERIES, kind_of
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables._coded_rows import warn_of_new_words
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import MOST_WORDS
from boldsam.inputs.tables.timeline import rate_in_words
from boldsam.recipe import Recipe
from boldsam.recipe.families import family_of
from boldsam.recipe.presets import BUDGET_MODEL, SERIES_MODEL, SOUND_STAGES, TABLE_MODEL
from boldsam.recipe.values import SELF, names_a_run
from boldsam.sources.table import listed
from boldsam.store import StoredRun
from boldsam.tasks import TASKS, task_for
from boldsam.teachers import require_same_columns

_SHORTEST_SERIES, _COLUMNS_SHOWN = 8, 60
_WIDEST_THERMOMETERS = 64  # Columns. With many more, standardised ones were learnt better.


def with_input_defaults(given: Recipe, data: Data) -> Recipe:
    has_classes, shape = data.train.labels.dtype.kind != "f", data.input_shape
    task = (
        task_for(given.task)
        if given.task
        else next(t for t in TASKS.values() if t.has_classes == has_classes)
    )
    if task.has_classes != has_classes:
        wanted = "whole numbers" if task.has_classes else "floats"
        raise InputError(f"for {task.name}, the labels of the data must be {wanted}")
    if not has_classes:
        refuse_marked_labels(data)
        given |= {"task": task.name}
    is_series = len(shape) == 2 and (
        data.columns or given.time_axis or max(shape) >= _SHORTEST_SERIES
    )
    if "model" not in given:
        if data.sample_rate:
            is_sized = given.budget or given.width or given.stages
            given |= {"model": BUDGET_MODEL, **({} if is_sized else {"stages": SOUND_STAGES})}
        elif is_series:
            given |= {"model": SERIES_MODEL}
        elif has_words_or_gaps(data) or (is_table(data) and _suits_thermometers(given, data)):
            given |= {"model": TABLE_MODEL}
    if given.time_axis and (len(shape) != 2 or (data.columns and given.time_axis == 2)):
        raise InputError("time_axis is for arrays of windows: leave it out")
    takes_series = family_of(given.model).takes == "series"
    if len(shape) == 2 and not given.time_axis and (data.columns or takes_series):
        given |= {"time_axis": 1 if data.columns or shape[0] > shape[1] else 2}
    return given


def with_safe_augmentation(
    recipe: Recipe, given: Recipe, train: Examples, own: Preprocessing
) -> Recipe:
    """Leave out each default augmentation that would mix up the training examples' labels."""
    keys = [key for key in ("crop", "flip") if getattr(recipe, key) and key not in given]
    if given.augment or not (names := recipe.augment or keys):
        return recipe
    dropped = harmful(names, train, own, recipe)
    if recipe.augment:
        return recipe | {"augment": [name for name in names if name not in dropped] or ["none"]}
    return recipe | {key: {"crop": 0, "flip": False}[key] for key in dropped}


def _suits_thermometers(given: Recipe, data: Data) -> bool:
    """Say whether a table of numbers is better read as signs than standardised.

    Weights of ±1 on standardised columns cannot single one column out. On signs they can.
    """
    if given.teacher and given.teacher != SELF:  # It must understand the student's inputs.
        return _teachers_encoding(given) is not None
    if data.columns and data.train.labels.dtype.kind == "f":
        return True
    return data.standardize and data.input_shape[0] <= _WIDEST_THERMOMETERS


def _teachers_encoding(recipe: Recipe) -> Encoding | None:
    is_run = recipe.teacher and names_a_run(recipe.teacher)
    theirs = StoredRun(recipe.teacher or "").preprocessing if is_run else None
    return theirs if isinstance(theirs, Encoding) else None


def preprocessing_for(recipe: Recipe, data: Data, train: Examples) -> Preprocessing:
    """Fit the preprocessing. A table keeps the features of an `init` run, or else of a teacher."""
    own = fitted(data, train, recipe)
    if isinstance(own, Encoding) and not (recipe.init or _teachers_encoding(recipe)):
        _warn_of_lost_words(own, train, recipe.budget)
        return own
    if not (isinstance(own, Encoding) or (recipe.init and isinstance(own, LogMel))):
        return own
    theirs = (run := StoredRun(recipe.init or recipe.teacher or "")).preprocessing
    if isinstance(own, LogMel):
        if isinstance(theirs, LogMel) and theirs.rate != own.rate:
            raise InputError(
                f"cannot start from {run.path}: it takes sound at {theirs.rate:,} Hz, and these "
                f"clips are read at {own.rate:,}. Convert them to its rate"
            )
        return own
    require_same_columns(run, data)
    if not isinstance(theirs, Encoding) or theirs.words.keys() != own.words.keys():
        raise InputError(
            f"cannot start from {run.path}: its table had words or gaps in other columns"
        )
    for name, words in own.words.items():
        warn_of_new_words(name, [word for word in words if word not in theirs.words[name]])
    return with_gaps_of(data, theirs.recoded(data.categories or {}))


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


def kind_of_inputs(recipe: Recipe, data: Data) -> InputKind:
    return SERIES if recipe.time_axis else kind_of(data.train.inputs)


def how_it_was_read(recipe: Recipe, data: Data, found: Preprocessing) -> list[str]:
    clock = (data.clock or {}).get("column")
    said = [f"The clock is {clock!r}: it orders the rows, and is no input."] if clock else []
    return said + _inputs_in_words(recipe, data, found)


def _inputs_in_words(recipe: Recipe, data: Data, found: Preprocessing) -> list[str]:
    if isinstance(found, LogMel):
        return [
            f"Each clip becomes {found.samples / found.rate:g} s at {found.rate:,} Hz, and then "
            f"{found.shape[1]} frames of {found.bands} bands."
        ]
    if recipe.time_axis:
        length, channels = data.input_shape[:: 1 if isinstance(found, WindowScaling) else -1]
        named = f": {listed(data.columns)}" if data.columns else ""
        rate = rate_in_words(data.clock)
        return [f"Each window has {length:,} steps of {channels:,} channels{rate}{named}."]
    if not isinstance(found, Encoding):
        return [f"Every column is a number: {listed(data.columns)}."] if data.columns else []
    names = [printable(name)[:30] for name in found.names[:_COLUMNS_SHOWN]]
    rules = zip(names, found.rules, strict=False)
    lines = [f"  {name:{max(map(len, names))}}  {_in_words(rule)}" for name, rule in rules]
    more = len(found.rules) - len(names)
    return ["The columns are read as:", *lines, *[f"  and {more:,} more"] * (more > 0)]


def _in_words(rule: dict[str, Any]) -> str:
    if not any(map(rule.get, ("gaps", "words", "steps", "std"))):
        return "nothing, since it tells no training rows apart"
    if "words" in rule:
        return f"words{' and gaps' * rule['gaps']}: {listed(list(rule['words']))}"
    steps = f", in {len(rule['steps']) + 1} levels" if "steps" in rule else ""
    return f"numbers{steps}" + f"; a gap is marked, and read as {rule['fill']:g}" * rule["gaps"]
