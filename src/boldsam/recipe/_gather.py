"""From a file or a mapping, flags and objects to the one recipe that the user gave."""

import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

from boldsam._core.checks import check_name
from boldsam._core.user_code import within
from boldsam.errors import InputError
from boldsam.recipe._complete import METHOD_KEYS, POSTERIOR_KEYS
from boldsam.recipe._factories import CODE_KEYS, owner_of, parameters_of, pass_again
from boldsam.recipe._reading import Settings, parse_settings, read_toml
from boldsam.recipe._recipe import ROLES, Recipe, former_defaults
from boldsam.recipe._values import CUSTOM, is_factory, is_pretrained
from boldsam.recipe.keys import KEYS


def gather(
    source: Recipe | Mapping[str, object] | str | os.PathLike[str] | None,
    overrides: Mapping[str, object],
    objects: Collection[str] = (),
) -> Recipe:
    """`objects` are the keys for which the caller has passed something other than a name."""
    overrides, own = parse_settings(overrides), dict.fromkeys(objects, CUSTOM)
    if isinstance(source, str | os.PathLike):
        given = _from_file(source, overrides | own)
    else:
        mapping = source.to_dict() if isinstance(source, Recipe) else source or {}
        given = parse_settings({key: v for key, v in mapping.items() if key not in own})
    names = given | overrides | own
    settings = _addressed(given, names) | _addressed(overrides, names)
    if key := next((k for k in CODE_KEYS if settings.get(k) == CUSTOM and k not in own), None):
        raise InputError(f"the recipe's {key} is your own: {pass_again(key, CUSTOM)}")
    if settings.get("teacher") == CUSTOM and "teacher" not in own and is_pretrained(CUSTOM):
        raise InputError(f"the recipe's teacher is your own: {pass_again('teacher', CUSTOM)}")
    return Recipe(**settings | own)


def _from_file(path: str | os.PathLike[str], overrides: Settings) -> Settings:
    content = read_toml(path, "recipe")
    with within(path):
        given = parse_settings({k: v for k, v in content.items() if overrides.get(k) != CUSTOM})
        if not any(is_factory(s.get(role)) for s in (given, overrides) for role in ROLES):
            Recipe(**given)
    if not (Path(path).expanduser().parent / "run.json").exists():
        return given
    # A run may have come from anyone, so a recipe in its folder never makes us import.
    for key in CODE_KEYS:
        if is_factory(given.get(key)) and key not in overrides:
            raise InputError(f"{path} names code to import: {pass_again(key, given[key])}")
    return former_defaults() | given


def _addressed(given: Settings, names: Settings) -> Settings:
    """With each option for a factory under its full key, such as `model.depth`."""
    settings = {}
    for key, value in given.items():
        role, dot, _ = key.partition(".")
        if dot and role in ROLES:
            if not (is_factory(names.get(role)) or names.get("resume")):
                raise InputError(f"{key} is an option for --{role} package.module:factory")
        elif (owner := _owner(key, names)) and not (_yields(key) and f"{owner}.{key}" in given):
            if _yields(key):
                warnings.warn(
                    f"{key} goes to your {owner}'s factory, which has such a parameter. Write "
                    f"{owner}.{key} for that, and {key} beside it for boldsam's own",
                    stacklevel=4,
                )
            key = f"{owner}.{key}"
        else:
            check_name("recipe key", key, KEYS)
        settings[key] = value
    return settings


def _yields(key: str) -> bool:
    return key in KEYS and KEYS[key].key.yields


def _owner(key: str, names: Settings) -> str | None:
    if key in METHOD_KEYS:
        takes_any = is_factory(names.get("method")) and parameters_of(names["method"])[1]
        return "method" if takes_any else owner_of(key, names, ["method"])
    is_free = key not in KEYS or key == "width" or _yields(key)
    is_free |= key in POSTERIOR_KEYS and "posterior" not in names
    return owner_of(key, names) if is_free else None
