"""Reading a recipe's keys from a mapping or a TOML file, and writing them to one."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boldsam.errors import InputError
from boldsam.recipe.keys import KEYS, proper_key
from boldsam.recipe.settings import Recipe, checked_option

Settings = dict[str, Any]


def parse_settings(given: Mapping[str, Any]) -> Settings:
    """Check settings as they were typed, and return them under their proper keys, without None.

    An unknown key may be for a factory that another source names, so it is left for `gather`.
    """
    settings: Settings = {}
    for spelt, value in given.items():
        if (key := proper_key(spelt)) in settings:
            raise InputError(f"the recipe gives {key} twice: keep one")
        if isinstance(value, Mapping) and key not in KEYS:
            raise InputError(f"a recipe has no sections: remove [{spelt}] and keep its keys")
        elif value is not None:
            is_ours = key in KEYS
            settings[key] = (
                getattr(Recipe(**{key: value}), key) if is_ours else checked_option(key, value)
            )
    return {key: value for key, value in settings.items() if value is not None}


def read_toml(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Lines read key = value, with text and paths in "
            "'single quotes'"
        ) from error


def to_toml(recipe: Recipe) -> str:
    pairs = recipe.to_dict().items()
    return "".join(f"{key if key in KEYS else _toml(key)} = {_toml(v)}\n" for key, v in pairs)


def _toml(value: Any) -> str:
    """Spell a value as TOML, which differs from JSON only in how a table is written."""
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))
