"""The preprocessing that some data and a recipe call for, learnt from training examples alone."""

import re
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Data, Examples
from boldsam.inputs.arrays.readings import bulk_of
from boldsam.inputs.images.standardization import Scaling, WindowScaling, chunks, scales_of
from boldsam.inputs.kinds import IMAGES
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import rules_for
from boldsam.recipe import Recipe
from boldsam.recipe.families import family_of

# What loggers write for "no reading": nines, or the end of a type's range.
_MARKER = re.compile(r"-?(9{3,}(\.9+)?|3276[78]|65535|214748364[78]|4294967295|.*e\+[3-9]\d+)")


def is_table(data: Data) -> bool:
    return data.train.inputs.ndim == 2 and not data.sample_rate


def _columns_with_gaps(data: Data) -> list[bool]:
    parts = (chunk for part in (data.train, data.test) for chunk in chunks(part.inputs))
    return list(np.any([np.isnan(part).any(axis=0) for part in parts], axis=0))


def has_words_or_gaps(data: Data) -> bool:
    return is_table(data) and bool(data.categories or any(_columns_with_gaps(data)))


def is_encoded(data: Data, recipe: Recipe) -> bool:
    takes_signs = family_of(recipe.model).takes == "signs"
    if takes_signs and not is_table(data):
        raise InputError(f"{recipe.model} is for tables, and this data holds none: use mlp")
    return takes_signs or has_words_or_gaps(data)


def with_gaps_of(data: Data, encoding: Encoding) -> Encoding:
    """Allow a gap wherever this data has one, so that no row is scored that a device refuses."""
    return encoding.allowing_gaps(_columns_with_gaps(data))


def fitted(data: Data, train: Examples, recipe: Recipe) -> Preprocessing:
    inputs, columns = train.inputs, None if data.columns is None else list(data.columns)
    if data.sample_rate:
        return LogMel.fit(inputs, data.sample_rate)
    if IMAGES.holds(inputs):
        return IMAGES.fit(inputs, data.columns, data.standardize, data.pixel_range)
    if is_encoded(data, recipe):
        words = {(columns or []).index(name): own for name, own in (data.categories or {}).items()}
        # A teacher needs its student's features, and is trained without its budget.
        budget = None if recipe.teacher else recipe.budget
        as_signs = family_of(recipe.model).takes == "signs"
        found = Encoding(columns, rules_for(inputs, train.labels, words, as_signs, budget))
        if not found.features:
            raise InputError("no column varies among the training rows")
        return with_gaps_of(data, found)
    axis = 2 if recipe.time_axis == 1 else 1
    scales: dict[str, Any] = {"mean": [0.0] * inputs.shape[axis], "std": [1.0] * inputs.shape[axis]}
    scales = scales_of(inputs, train.labels, axis) if data.standardize else scales
    if axis == 1:
        return Scaling(columns=columns, **scales)
    hop = int(recipe.hop or max(1, inputs.shape[1] // 2))
    clock = None if data.clock is None else dict(data.clock)
    return WindowScaling(columns=columns, hop=hop, group=recipe.group, clock=clock, **scales)


def refuse_marked_labels(data: Data) -> None:
    """Raise if a measured label is a logger's marker, which would ruin the loss and the scores."""
    values, counts = np.unique([*data.train.labels, *data.test.labels], return_counts=True)
    low, high = bulk_of(values, counts) if len(values) > 2 else (-np.inf, np.inf)
    for at in np.flatnonzero((values < low) | (values > high)).tolist():
        if _MARKER.fullmatch(value := f"{values[at]:.10g}"):
            raise InputError(
                f"the label is {value} in {counts[at]:,} examples, while most lie between {low:g} "
                f"and {high:g}, so that seems to mark a failed reading: remove those examples"
            )
