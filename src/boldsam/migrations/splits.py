"""How runs of formats 1 to 3, which did not store their split, divided their data."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from boldsam._core.spelling import listed_sources, location_of
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, unread
from boldsam.migrations.readers import inseparable
from boldsam.splits.dealing import strata
from boldsam.splits.division import Split, drawn_validation, holdout_of, training_subset
from boldsam.splits.families import Relatives
from boldsam.splits.seen import Marks, marks_of, words_in

if TYPE_CHECKING:
    from boldsam.data import Data
    from boldsam.recipe import Recipe
    from boldsam.store import StoredRun


def earlier_split(data: BaseData, recipe: Recipe) -> Split:
    """Divide the data as a run of format 1 to 3 did, which did not store its split."""
    holdout, generator = holdout_of(data, recipe), np.random.default_rng(recipe.seed)
    pool = unread(data.train, rows := np.delete(np.arange(len(data.train)), holdout))
    groups = inseparable(pool) if recipe.copies == "together" else pool.groups
    held, rest = drawn_validation(strata(pool.labels), groups, recipe.validation, generator)
    train, labels = training_subset(data, rows[rest], recipe, generator)
    return Split(train, labels, rows[held], holdout, np.arange(len(data.test)))


def marks_again(role: str, run: StoredRun, data: Data, recipe: Recipe) -> list[Marks]:
    """Return the marks of a run that stored none, from its data or, if equal, a new run's `data`.

    `role` is the key by which the new run's recipe names it: `init` or `teacher`.
    """
    for source in (data, None):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            split = run.split(own := run.data(source))
            relatives = Relatives(own.train.inputs, strata(own.train.labels), own.train.groups)
            words = words_in(own.columns, own.categories)
            return [marks_of(own.train.inputs, words, relatives, split.train, split.validation)]
    doubt = f"the {role} run is too old to record what it trained on, and its data has changed"
    places = listed_sources(location_of(recipe.data))
    if any(place in places for place in listed_sources(run.record.data.location)):
        raise InputError(f"{doubt}: restore that, and give the new examples as a second --data")
    warnings.warn(f"{doubt} or is gone: score on none of those examples", stacklevel=4)
    return []
