"""Values as people type them. Each reader gives the proper form, or raises `ValueError`."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from boldsam._core.checks import check_name
from boldsam._core.spelling import dataset_name, size_of
from boldsam.errors import InputError

# Stands in a recipe for a model, data, optimizer or loss that was passed as an object.
CUSTOM = "custom"
# As values of `keep`, these name an epoch and not a layer.
EPOCH_WORDS = ("best", "last")


def is_factory(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def is_own(name: object) -> bool:
    return name == CUSTOM or is_factory(name)


def number(value: Any) -> int | float:
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        return float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError
    return int(value) if isinstance(value, Integral) else float(value)


def word(value: Any) -> str:
    return str(value).strip().lower()


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError
    spelt = os.fspath(value)
    # Path("./mnist") prints as "mnist", which would be read as the data set's name.
    return f".{os.sep}{spelt}" if spelt != value and dataset_name(spelt) else spelt


def name(value: Any) -> str:
    if isinstance(value, bool) or not (isinstance(value, str | int) and str(value).strip()):
        raise ValueError
    return str(value).strip()


def names(value: Any) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value
    return list(map(name, parts if isinstance(parts, list | tuple) else [parts]))


def code(key: str, built_in: Collection[str], value: Any) -> str:
    """One of the built-in names, or where to import the user's own from."""
    spelt = str(value).strip()
    if spelt == CUSTOM or re.fullmatch(r".+:\w[\w.]*", spelt):
        return spelt
    if not built_in or re.search("[.:]", spelt):
        raise InputError(
            f"{key} must read package.module:factory or file.py:factory, not {value!r}"
        )
    check_name(key, word(value), built_in)
    return word(value)


def image_size(value: Any) -> int | str:
    height, width = size_of(value)
    return width if width == height else f"{width}x{height}"


def augmentations(value: Any) -> list[str]:
    found = sorted(set(map(word, names(value)))) or ["none"]
    for one in found:
        check_name("augment", one, ("none", "crop", "flip", "cutout"))
    if "none" in found and len(found) > 1:
        raise InputError("augment cannot be none and something else")
    return found


def radius(value: Any) -> int | float | str:
    if word(value) in ("auto", "search"):
        return word(value)
    if not (0 <= (k := number(value)) < 1 or (isinstance(k, int) and k > 0)):
        raise ValueError
    return k


def kept(value: Any) -> str | list[str]:
    found = names(value)
    return found[0] if len(found) == 1 and found[0] in EPOCH_WORDS else found


def class_weights(value: Any) -> str | list[float] | dict[str, float]:
    def weight(given: Any) -> float:
        if not 1e-12 <= (found := number(given)) <= 1e12:
            raise ValueError
        return float(found)

    if isinstance(value, str):
        if word(value) == "balanced":
            return word(value)
        parts = value.split(",")
        value = dict(part.rsplit("=", 1) for part in parts) if "=" in value else parts
    if isinstance(value, Mapping):
        return {name(str(key)): weight(own) for key, own in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        raise ValueError
    return list(map(weight, value))
