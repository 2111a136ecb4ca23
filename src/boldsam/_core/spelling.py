"""Names of data sets, and sizes of images, as people type them."""

import os
import re

from boldsam.errors import InputError

DATASETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")
"""The data sets that `load` knows by name."""

_LARGEST_SIDE = 2048


def dataset_name(source: str | os.PathLike[str]) -> str | None:
    """The entry of DATASETS that a string spells, in any case and with any hyphens."""
    if not isinstance(source, str):
        return None
    spelt = re.sub("[-_ ]", "", source.lower())
    return next((name for name in DATASETS if name.replace("-", "") == spelt), None)


def size_of(given: object) -> tuple[int, int]:
    """(height, width), from a side or from WIDTHxHEIGHT."""
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?", str(given).strip().lower())
    width, height = map(int, match.groups(match[1])) if match else (0, 0)
    if not (min(width, height) >= 1 and max(width, height) <= _LARGEST_SIDE):
        raise InputError(
            f"image_size must be a side from 1 to {_LARGEST_SIDE}, such as 64, or WIDTHxHEIGHT, "
            f"such as 96x64, not {given!r}"
        )
    return height, width
