"""How runs of formats 1 to 3, which did not store their split, divided their data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from boldsam.examples.labelled import BaseData, unread
from boldsam.migrations.readers import inseparable
from boldsam.splits.dealing import strata
from boldsam.splits.division import Split, drawn_validation, holdout_of, training_subset
from boldsam.splits.families import Relatives
from boldsam.splits.seen import Marks, marks_of, words_in

if TYPE_CHECKING:
    from boldsam.recipe import Recipe


def earlier_split(data: BaseData, recipe: Recipe) -> Split:
    """Divide the data as a run of format 1 to 3 did, which did not store its split."""
    holdout, generator = holdout_of(data, recipe), np.random.default_rng(recipe.seed)
    pool = unread(data.train, rows := np.delete(np.arange(len(data.train)), holdout))
    groups = inseparable(pool) if recipe.copies == "together" else pool.groups
    held, rest = drawn_validation(strata(pool.labels), groups, recipe.validation, generator)
    train, labels = training_subset(data, rows[rest], recipe, generator)
    return Split(train, labels, rows[held], holdout, np.arange(len(data.test)))


def marks_in(data: BaseData, split: Split) -> Marks:
    """Return the marks of a run that was stored without them."""
    relatives = Relatives(data.train.inputs, strata(data.train.labels), data.train.groups)
    words = words_in(data.columns, data.categories)
    return marks_of(data.train.inputs, words, relatives, split.train, split.validation)
