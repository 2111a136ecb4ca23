"""Merge a recipe file or mapping, flags and objects into the one recipe that the user gave."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from boldsam._core.checks import check_name
from boldsam._core.user_code import within
from boldsam.errors import InputError
from boldsam.migrations.recipes import with_former_defaults
from boldsam.recipe.completing import METHOD_KEYS, POSTERIOR_KEYS
from boldsam.recipe.factories import CODE_KEYS, owner_of, parameters_of, pass_again
from boldsam.recipe.files import Settings, parse_settings, read_toml
from boldsam.recipe.keys import KEYS, proper_key
from boldsam.recipe.settings import ROLES, Recipe
from boldsam.recipe.values import CUSTOM, is_factory, is_pretrained

# These say what to train and where, so they are never meant for a factory's parameter.
_OF_THE_RUN = {
    *("data", "model", "method", "weights", "keep", "init", "teacher"),
    *("epochs", "batch_size", "seed", "device", "threads", "kernels", "out", "resume"),
}


def gather(
    source: Recipe | Mapping[str, object] | str | os.PathLike[str] | None,
    overrides: Mapping[str, object],
    objects: Collection[str] = (),
) -> Recipe:
    """Merge a recipe, a mapping or a TOML file with `overrides`, which win, into one `Recipe`.

    `objects` are the keys for which the caller has passed an object in place of a name.
    """
    own = dict.fromkeys(objects, CUSTOM)
    if isinstance(source, str | os.PathLike):
        given = _from_file(source, dict(overrides), own)
    else:
        mapping = source.to_dict() if isinstance(source, Recipe) else source or {}
        _refuse_clashes(mapping, overrides, own)
        given = parse_settings({key: v for key, v in mapping.items() if key not in own})
    overrides = parse_settings(overrides)
    names = given | overrides | own
    settings = _addressed(given, names) | _addressed(overrides, names)
    if key := next((k for k in CODE_KEYS if settings.get(k) == CUSTOM and k not in own), None):
        raise InputError(f"the recipe's {key} is your own: {pass_again(key, CUSTOM)}")
    if settings.get("teacher") == CUSTOM and "teacher" not in own and is_pretrained(CUSTOM):
        raise InputError(f"the recipe's teacher is your own: {pass_again('teacher', CUSTOM)}")
    return Recipe(**settings | own)


def _from_file(path: str | os.PathLike[str], overrides: Settings, own: Settings) -> Settings:
    content = read_toml(path, "recipe")
    is_of_a_run = (Path(path).expanduser().parent / "run.json").exists()
    _refuse_clashes({} if is_of_a_run else content, overrides, own)
    overrides = parse_settings(overrides) | own
    with within(path):
        given = parse_settings({k: v for k, v in content.items() if overrides.get(k) != CUSTOM})
        if not any(is_factory(s.get(role)) for s in (given, overrides) for role in ROLES):
            Recipe(**given)
    if not is_of_a_run:
        return given
    # A run may have come from anyone, so a recipe in its folder never makes us import.
    for key in CODE_KEYS:
        if is_factory(given.get(key)) and key not in overrides:
            raise InputError(f"{path} names code to import: {pass_again(key, given[key])}")
    return with_former_defaults(given)


def _addressed(given: Settings, names: Settings) -> Settings:
    """Return `given` with each option of a factory under its full key, such as `model.depth`."""
    settings = {}
    for key, value in given.items():
        role, dot, _ = key.partition(".")
        if dot and role in ROLES:
            if not (is_factory(names.get(role)) or names.get("resume")):
                raise InputError(f"{key} is an option for --{role} package.module:factory")
        elif owner := _owner(key, names):
            key = f"{owner}.{key}"
        else:
            check_name("recipe key", key, KEYS)
        settings[key] = value
    return settings


def _refuse_clashes(*sources: Mapping[str, object]) -> None:
    """Raise if a recipe key is also a factory's parameter, and the factory has no value for it."""
    names = {proper_key(k): v for given in sources for k, v in given.items() if v is not None}
    for key in names:
        if key in KEYS and key not in _OF_THE_RUN | METHOD_KEYS and not _is_free(key, names):
            owner = owner_of(key, names, [role for role in ROLES if f"{role}.{key}" not in names])
            if owner:
                raise InputError(
                    f"{key} is both a recipe key and a parameter of your {owner}'s factory: write "
                    f"{owner}.{key} for the factory's, and beside that, {key} is boldsam's own"
                )


def _is_free(key: str, names: Settings) -> bool:
    """Say whether a run with a factory has no use of its own for this key."""
    is_unused = key in POSTERIOR_KEYS and "posterior" not in names
    return key not in KEYS or key == "width" or is_unused


def _owner(key: str, names: Settings) -> str | None:
    """Return "model" or "method" if that factory gets this key as an option, else None."""
    if key in METHOD_KEYS:
        takes_any = is_factory(names.get("method")) and parameters_of(names["method"])[1]
        return "method" if takes_any else owner_of(key, names, ["method"])
    return owner_of(key, names) if _is_free(key, names) else None
