"""The keys of a recipe, and reading their values as people type them."""

import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from boldsam._core.checks import check_name
from boldsam.data.internal import dataset_name, size_of
from boldsam.errors import InputError
from boldsam.models import MODELS
from boldsam.optim.internal import SPLITS
from boldsam.runs._factories import ROLES, is_factory
from boldsam.runs._methods import METHODS
from boldsam.runs._posteriors import POSTERIORS

Settings = dict[str, Any]
_Parse = Callable[[str, Any], Any]

# Adam divides its rate by as little as 0.1, and the result must fit float32.
_LARGEST_RATE = 1e37


def _as_number(value: Any) -> int | float:
    """NaN, which fails every range, for what is no number."""
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    return int(value) if isinstance(value, Integral) else float(value)


def _whole(least: int, most: int = 2**31 - 1) -> _Parse:
    def parse(key: str, value: Any) -> int:
        number = _as_number(value)
        if not (least <= number <= most and number == int(number)):
            raise InputError(f"{key} must be a whole number from {least} to {most}, not {value!r}")
        return int(number)

    return parse


def _real(most: float = _LARGEST_RATE) -> _Parse:
    def parse(key: str, value: Any) -> float:
        number = _as_number(value)
        if not 0 <= number <= most:
            raise InputError(f"{key} must be a number from 0 to {most:g}, not {value!r}")
        return float(number)

    return parse


def _positive(key: str, value: Any) -> float:
    if not 1e-12 <= (number := _as_number(value)) <= 1e12:
        raise InputError(f"{key} must be a number from 1e-12 to 1e12, not {value!r}")
    return float(number)


def _radius(key: str, value: Any) -> int | float | str:
    if (word := str(value).strip().lower()) in ("auto", "search"):
        return word
    number = _as_number(value)
    if not 0 <= number < (math.inf if isinstance(number, int) else 1):
        raise InputError(
            f"{key} must be a count of bits such as 500, a share below 1 such as 0.001, auto or "
            f"search, not {value!r}"
        )
    return number


def _switch(key: str, value: Any) -> bool:
    spelt = str(value).strip().lower()
    if spelt not in ("true", "false"):
        raise InputError(f"{key} must be true or false, not {value!r}")
    return spelt == "true"


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise InputError(f"{key} must be a name or a path, not {value!r}")
    text = os.fspath(value)
    # Path("./mnist") prints as "mnist", which would be read as the data set's name.
    return f".{os.sep}{text}" if text != value and dataset_name(text) else text


def _choice(*names: str) -> _Parse:
    def parse(key: str, value: Any) -> str:
        name = value.strip().lower() if isinstance(value, str) else value
        check_name(key, name, names)
        return name

    return parse


def _factory(key: str, value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r".+:\w[\w.]*", value.strip())):
        raise InputError(
            f"{key} must read package.module:factory or file.py:factory, not {value!r}"
        )
    return value.strip()


def _choice_or_factory(*names: str) -> _Parse:
    def parse(key: str, value: Any) -> str:
        is_code = is_factory(value) or (isinstance(value, str) and "." in value)
        return (_factory if is_code else _choice(*names))(key, value)

    return parse


def _image_size(key: str, value: Any) -> int | str:
    height, width = size_of(value)
    return width if width == height else f"{width}x{height}"


def _column(key: str, value: Any) -> str:
    if isinstance(value, bool) or not (isinstance(value, str | int) and str(value).strip()):
        raise InputError(f"{key} must be a name, not {value!r}")
    return str(value).strip()


def _names(key: str, value: Any) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value
    return [_column(key, part) for part in (parts if isinstance(parts, list | tuple) else [parts])]


def _augmentations(key: str, value: Any) -> list[str]:
    names = {_choice("none", "crop", "flip", "cutout")(key, name) for name in _names(key, value)}
    if "none" in names and len(names) > 1:
        raise InputError(f"{key} cannot be none and something else")
    return sorted(names) or ["none"]


def _option(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_option(key, item) for item in value]
    if not (isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        check_name("recipe key", key, [key] if "." in key else KEYS)
        raise InputError(f"{key} must be a number, text, true, false or a list, not {value!r}")
    return value


KEYS: dict[str, _Parse] = {
    "data": _text,
    "image_size": _image_size,
    "label": _column,
    "group": _column,
    "ignore": _names,
    "holdout": _real(1),
    "validation": _real(1),
    "validate_every": _whole(1),
    "train_size": _whole(2),
    "label_noise": _real(1),
    "balance": _switch,
    "augment": _augmentations,
    "crop": _whole(0),
    "flip": _switch,
    "cutout": _whole(0),
    "model": _choice_or_factory(*MODELS),
    "width": _whole(1, 16384),
    "keep": _names,
    "weights_only": _switch,
    "init": _text,
    "method": _choice_or_factory(*METHODS),
    "weights": _choice("boolean", "latent", "float"),
    "posterior": _choice(*POSTERIORS),
    "epochs": _whole(1),
    "real_epochs": _whole(0),
    "teacher": _text,
    "teacher_model": _factory,
    "distill": _real(1),
    "distill_temperature": _positive,
    "label_smoothing": _real(0.99),
    "mixup": _real(100),
    "batch_size": _whole(2),
    "batch_parts": _whole(1),
    "seed": _whole(0, 2**63 - 1),
    "schedule": _choice("cosine", "constant"),
    "lr": _real(),
    "real_lr": _real(),
    "weight_decay": _real(),
    "normalize": _switch,
    "rule": _choice("accumulate", "single"),
    "threshold": _real(),
    "k": _radius,
    "k_decay": _real(),
    "k_warmup": _real(1),
    "k_split": _choice(*SPLITS),
    "target_sharpness": _real(),
    "relative_target": _switch,
    "probe": _choice("fresh", "previous"),
    "rho": _real(),
    "adaptive": _switch,
    "temperature": _positive,
    "prior_std": _positive,
    "burn_in": _real(1),
    "rank": _whole(0, 1000),
    "dropout": _real(0.99),
    "members": _whole(1, 1000),
    "draws": _whole(1, 100_000),
    "refresh": _whole(0),
    "freeze_bits": _switch,
    "autocast": _switch,
    "kernels": _switch,
    "device": _text,
    "threads": _whole(1, 1024),
    "tensorboard": _switch,
    "out": _text,
    "resume": _switch,
    "overwrite": _switch,
}


def proper_key(spelt: object) -> str:
    key = str(spelt).strip().replace("-", "_")
    return key.lower() if key.lower() in KEYS else key


def parse_settings(given: Mapping[str, Any], with_options: bool = False) -> Settings:
    """Checked values under their proper keys. None counts as not given.

    `with_options`, an unknown key passes, as it may be meant for a factory.
    """
    settings: Settings = {}
    for spelt, value in given.items():
        key = proper_key(spelt)
        if isinstance(value, Mapping):
            raise InputError(f"a recipe has no sections: remove [{spelt}] and keep its keys")
        if not with_options:
            check_name("recipe key", key, KEYS)
        if key in settings:
            raise InputError(f"the recipe gives {key} twice: keep one")
        if value is not None:
            settings[key] = KEYS.get(key, _option)(key, value)
    return settings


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


def read_settings(
    path: str | os.PathLike[str], ignored: Collection[str] = (), has_factory: bool = False
) -> Settings:
    given = read_toml(path, "recipe")
    has_factory = has_factory or any(is_factory(given.get(role)) for role in ROLES)
    try:
        return parse_settings({k: v for k, v in given.items() if k not in ignored}, has_factory)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def to_toml(settings: Settings) -> str:
    # JSON's scalars are TOML's too.
    text = partial(json.dumps, ensure_ascii=False)
    return "".join(f"{k if k in KEYS else text(k)} = {text(v)}\n" for k, v in settings.items())
