"""The options for reading data, as people type them."""

import re
from collections.abc import Iterable
from typing import Any

from boldsam.data._pool import Reading
from boldsam.errors import InputError

READING_KEYS = ("image_size", "label", "group", "ignore")

_LARGEST_SIDE = 2048


def size_of(given: Any) -> tuple[int, int]:
    """(height, width), from a side or from WIDTHxHEIGHT."""
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?", str(given).strip().lower())
    width, height = map(int, match.groups(match[1])) if match else (0, 0)
    if not (min(width, height) >= 1 and max(width, height) <= _LARGEST_SIDE):
        raise InputError(
            f"image_size must be a side from 1 to {_LARGEST_SIDE}, such as 64, or WIDTHxHEIGHT, "
            f"such as 96x64, not {given!r}"
        )
    return height, width


def reading_of(
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Reading:
    size = None if image_size is None else size_of(image_size)
    return Reading(size, label, group, (ignore,) if isinstance(ignore, str) else tuple(ignore))
