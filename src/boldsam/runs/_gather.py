"""From a recipe, flags and objects to one set of given settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.runs._factories import CUSTOM, ROLES, is_factory, owner_of, parameters_of
from boldsam.runs._methods import OPTIMIZER_KEYS
from boldsam.runs._posteriors import POSTERIOR_KEYS
from boldsam.runs._run import RECORD
from boldsam.runs._settings import KEYS, Settings, parse_settings, read_settings


def gather(recipe: Any, overrides: Settings, objects: list[str]) -> Settings:
    """`objects` are the keys for which the caller has passed something other than a name."""
    overrides = parse_settings(overrides, with_options=True)
    if recipe is None or isinstance(recipe, Mapping):
        wanted = {key: value for key, value in (recipe or {}).items() if key not in objects}
        given = parse_settings(wanted, with_options=True)
    else:
        given = read_settings(recipe, objects, any(is_factory(overrides.get(r)) for r in ROLES))
        _refuse_stored_factories(Path(recipe).expanduser(), given, overrides)
    names = given | overrides | dict.fromkeys(objects, CUSTOM)
    return _addressed(given, names) | _addressed(overrides, names) | dict.fromkeys(objects, CUSTOM)


def _refuse_stored_factories(path: Path, given: Settings, overrides: Settings) -> None:
    """A run may have come from anyone, so a recipe in its folder never makes us import."""
    if (path.parent / RECORD).exists():
        for key in (*ROLES, "teacher_model"):
            if is_factory(given.get(key)) and key not in overrides:
                raise InputError(f"{path} names code to import: {pass_again(key, given[key])}")


def pass_again(key: str, spec: str) -> str:
    flag = f"--{key} " if key in ROLES else f"--set {key}="
    return f"if you trust it, pass {flag}{spec} again"


def _addressed(given: Settings, names: Settings) -> Settings:
    """With each option for a factory under its full key, such as `model.depth`."""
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


def _owner(key: str, names: Settings) -> str | None:
    if key in OPTIMIZER_KEYS:
        takes_any = is_factory(names.get("method")) and parameters_of(names["method"])[1]
        return "method" if takes_any else owner_of(key, names, ["method"])
    is_free = (
        key not in KEYS or key == "width" or (key in POSTERIOR_KEYS and "posterior" not in names)
    )
    return owner_of(key, names) if is_free else None
