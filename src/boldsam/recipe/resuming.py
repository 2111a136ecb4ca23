"""Check that the settings given to resume a run agree with those that it stored."""

import warnings
from pathlib import Path

from boldsam.errors import InputError
from boldsam.recipe.completing import OPTIONAL_KEYS
from boldsam.recipe.factories import CODE_KEYS, pass_again
from boldsam.recipe.settings import Recipe
from boldsam.recipe.values import CUSTOM, is_own, is_pretrained

# Where a run goes on is the user's choice, but these two change the rounding.
_HARDWARE = ("device", "threads")
_MOVABLE = {"init", "teacher", "unlabelled", "background"}


def continued(path: Path, recipe: Recipe, again: Recipe, other_changes: list[str]) -> Recipe:
    """Return the recipe to resume with, or raise if the settings given `again` contradict it.

    `recipe` is the stored one. `other_changes` names what else differs from the first time, for a
    warning that the bits may move.
    """
    stored, given = recipe.to_dict(), again.to_dict()
    # What may have moved is compared by content. Unused keys were dropped at the start.
    free = {"data", "minutes", "tensorboard", *_HARDWARE, *(stored.keys() & _MOVABLE)}
    if is_pretrained(again.teacher) or is_pretrained(recipe.teacher):
        free -= {"teacher"}
    free |= OPTIONAL_KEYS - stored.keys() - ({"keep"} if again.keep == "best" else set())
    changes = [
        f"{key} is {stored.get(key, 'unset')}, not {value}"
        for key, value in given.items()
        if key not in free and value != getattr(recipe, key, None) and (value or key in stored)
    ]
    if changes:
        raise InputError(
            f"cannot resume {path} with another recipe: its {', and '.join(changes)}. "
            "Leave that out, or start a new run with another --out"
        )
    if key := next((k for k in CODE_KEYS if is_own(stored.get(k)) and k not in given), None):
        raise InputError(f"{path} used code of your own: {pass_again(key, stored[key])}")
    if stored.get("teacher") == CUSTOM and "teacher" not in given and is_pretrained(CUSTOM):
        raise InputError(f"{path} had a teacher of your own: {pass_again('teacher', CUSTOM)}")
    moved = {key: given[key] for key in _HARDWARE if given.get(key, stored[key]) != stored[key]}
    if others := [*moved, *other_changes]:
        warnings.warn(
            f"with other {' and '.join(others)}, the run may end on other bits than an "
            "unbroken one",
            stacklevel=5,
        )
    return recipe | moved | {key: given[key] for key in given.keys() & {"tensorboard"}}
