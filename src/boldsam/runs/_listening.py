"""The parts of a plan that only a run with `background` has."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from boldsam._core.spelling import listed_sources
from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.inputs.sound.background import (
    BACKGROUND,
    Background,
    read_background,
    require_no_clips,
)
from boldsam.migrations.readers import rules_of
from boldsam.recipe import Recipe
from boldsam.sources.files import files_below
from boldsam.store import StoredRun
from boldsam.tasks import task_for

_UNSUITED = ("posterior", "teacher", "unlabelled", "holdout", "balance", "class_weights", "unknown")


def with_background_class(data: Data, recipe: Recipe) -> Data:
    """Give the data of a run that listens one more class, for all that is none of its words."""
    if not recipe.background:
        return data
    if any(name.casefold() == BACKGROUND for name in data.classes):
        raise InputError(
            f"every class of the clips is a word to listen for: move those of {BACKGROUND!r} into "
            f"{recipe.background}, and keep that outside the clips' folder"
        )
    if key := next((key for key in _UNSUITED if getattr(recipe, key)), None):
        raise InputError(f"{key} does not go with background: leave one out")
    if task_for(recipe.task) is not task_for(None):
        raise InputError(f"background is for words, and not for {recipe.task}: leave one out")
    if not rules_of(recipe.reader).keeps_steady_sounds:
        raise InputError(
            "background reads clips by today's rules, and not as format 3 did: train without "
            "init and reader"
        )
    return replace(data, classes=(*data.classes, BACKGROUND))


def background_for(given: Recipe, front_end: Any, resumed: StoredRun | None) -> Background | None:
    """Read the run's background, if it has one. That of a resumed run must not have changed."""
    stored = resumed.record.background if resumed else None
    if not (place := given.background or (stored and stored.location)):
        return None
    path = Path(place).expanduser()
    if not resumed:
        sources = [Path(source).expanduser() for source in listed_sources(given.data)]
        require_no_clips(path, (f for own in sources if own.is_dir() for f in files_below(own)))
    found = read_background(path, front_end.rate, front_end.samples)
    if resumed and stored and found.sha256 != stored.sha256:
        raise InputError(f"{place} does not hold the background that {resumed.path} had")
    return found
