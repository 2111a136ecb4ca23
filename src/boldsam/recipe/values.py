"""Reading values as people type them. Each reader returns the proper form, or raises."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from boldsam._core.checks import check_name
from boldsam._core.spelling import dataset_name, size_of, spelt_stages, stages_of
from boldsam.errors import InputError

# Stands in a recipe for a model, data, optimizer or loss that was passed as an object.
CUSTOM = "custom"
# As a teacher, beside that and a run's folder: a float run that comes first, or a model of timm's.
SELF, TIMM = "self", "timm:"
# As values of `keep`, these name an epoch and not a layer.
EPOCH_WORDS = ("best", "last")
# These are recipe keys too, which set their sizes.
IMAGE_AUGMENTATIONS = ("crop", "flip", "cutout", "exposure")
_AUGMENTATIONS = (*IMAGE_AUGMENTATIONS, "shift", "stretch", "gain", "noise", "masks")


def is_factory(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def is_own(name: object) -> bool:
    return name == CUSTOM or is_factory(name)


def names_a_run(teacher: str) -> bool:
    """Say whether a `teacher` value names a run. An existing run's folder wins over any word."""
    is_word = teacher in (CUSTOM, SELF) or teacher.startswith(TIMM)
    return not is_word or os.path.exists(os.path.join(teacher, "run.json"))


def is_pretrained(teacher: str | None) -> bool:
    return teacher is not None and teacher != SELF and not names_a_run(teacher)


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


def task(value: Any) -> str:
    from boldsam.tasks import TASKS

    check_name("task", word(value), TASKS)
    return word(value)


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError
    spelt = os.fspath(value)
    # Path("./mnist") prints as "mnist", which would be read as the data set's name.
    return f".{os.sep}{spelt}" if spelt != value and dataset_name(spelt) else spelt


def sources(value: Any) -> str | list[str]:
    """Read one name or path, or a list of several. One that is there twice counts once."""
    spelt = map(text, value if isinstance(value, list) else [value])
    found: dict[str, str] = {}
    for one in spelt:
        found.setdefault(dataset_name(one) or os.path.realpath(os.path.expanduser(one)), one)
    first, *more = found.values()
    return [first, *more] if more else first


def name(value: Any) -> str:
    if isinstance(value, bool) or not (isinstance(value, str | int) and str(value).strip()):
        raise ValueError
    return str(value).strip()


def names(value: Any) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value
    return list(map(name, parts if isinstance(parts, list | tuple) else [parts]))


def code(key: str, built_in: Collection[str], value: Any) -> str:
    """Read a built-in name, or the `package.module:factory` of the user's own code."""
    spelt = str(value).strip()
    if spelt == CUSTOM or re.fullmatch(r".+:\w[\w.]*", spelt):
        return spelt
    if not built_in or re.search("[.:]", spelt):
        raise InputError(
            f"{key} must read package.module:factory or file.py:factory, not {value!r}"
        )
    check_name(key, word(value), built_in)
    return word(value)


def image_size(value: Any, key: str = "image_size") -> int | str:
    height, width = size_of(value, key)
    return width if width == height else f"{width}x{height}"


def numbers(least: float, value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    parts = value.split(",") if isinstance(value, str) else value
    found = [float(number(v)) for v in (parts if isinstance(parts, list | tuple) else [parts])]
    if not found or not all(least <= one <= 1e12 for one in found):
        raise ValueError
    return found


def byte_size(value: Any) -> int:
    from pydantic import ByteSize, TypeAdapter

    if isinstance(value, str):
        value = value.strip()
        if match := re.fullmatch(r"([\d.]+) ?([kKM]|KB|kb|Kb)", value):
            count, unit = match.groups()
            proper = "M" if unit == "M" else "k"
            raise InputError(
                f"{value} may count in 1,024s or in 1,000s: write {count}{proper.upper()}iB or "
                f"{count}{proper}B"
            )
        if re.fullmatch(r"\d{1,3}(?:[,_ ]\d{3})+(?: ?(?:B|bytes))?|\d+ ?bytes", value):
            value = re.sub(r"\D", "", value)
        # pydantic reads a number from the front of any text, and takes bits too.
        if not re.fullmatch(r"\d{1,13}(?: ?B)?|\d{1,9}(?:\.\d+)? ?[kmg]i?b", value, re.IGNORECASE):
            raise ValueError
    elif not float(value := number(value)).is_integer():
        raise ValueError
    return int(TypeAdapter(ByteSize).validate_python(value))


def large_count(value: Any) -> int:
    """Read a whole number, which may have commas, or end in k, M or G for powers of 1,000."""
    if isinstance(value, str):
        value = value.strip()
        if re.fullmatch(r"\d{1,3}(?:[,_ ]\d{3})+", value):
            value = re.sub(r"\D", "", value)
        elif match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmg])", value.lower()):
            value = round(float(match[1]) * 1000 ** (1 + "kmg".index(match[2])), 3)
    if not float(value := number(value)).is_integer():
        raise ValueError
    return int(value)


def stages(value: Any) -> str:
    return spelt_stages(stages_of(value))


def augmentations(value: Any) -> list[str]:
    found = sorted(set(map(word, names(value)))) or ["none"]
    for one in found:
        check_name("augment", one, ("none", *_AUGMENTATIONS))
    if "none" in found and len(found) > 1:
        raise InputError("augment cannot be none and something else")
    return found


def radius(value: Any) -> int | float | str:
    if (spelt := re.sub("[ _]", "-", word(value))) in ("auto", "search", "as-needed"):
        return spelt
    if not (0 <= (k := number(value)) < 1 or (isinstance(k, int) and k > 0)):
        raise ValueError
    return k


def share(value: Any) -> float:
    """Read a share that is written as a number, such as 0.05, or as a percentage, such as 5%."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return float(f"{value.strip()[:-1].strip()}e-2")
    return float(number(value))


def alarm_rate(value: Any) -> float | str:
    """Read false alarms an hour as a number, or a percentage, which stays text such as "1%"."""
    is_share = isinstance(value, str) and value.strip().endswith("%")
    if not 0 < (found := share(value)) < (1 if is_share else 1e6):
        raise ValueError
    return f"{100 * found:.12g}%" if is_share else found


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
