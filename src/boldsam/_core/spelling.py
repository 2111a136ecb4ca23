"""Parse the names of data sets, and the sizes of images and models, as people type them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boldsam.errors import InputError

DATASETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")
"""The data sets that `load` knows by name."""

_LARGEST_SIDE = 2048
_MOST_STAGES, _MOST_CHANNELS, _MOST_BLOCKS = 8, 65536, 64


def listed_sources(data: Any) -> list[Any]:
    """Return the sources in a `data` setting, which holds one or a list of several."""
    return data if isinstance(data, list) else [data]


def location_of(data: Any) -> str | list[str]:
    """Spell each source so that it is found from any folder: by its name or its absolute path."""
    if isinstance(data, list):
        return [str(location_of(source)) for source in data]
    return data if dataset_name(data) else str(Path(data).expanduser().absolute())


def spelt_sources(data: str | list[str]) -> str:
    return " and ".join(listed_sources(data))


def dataset_name(source: object) -> str | None:
    """Return the built-in data set that `source` names, in any case or hyphenation, or None."""
    if not isinstance(source, str):
        return None
    spelt = re.sub("[-_ ]", "", source.lower())
    return next((name for name in DATASETS if name.replace("-", "") == spelt), None)


def size_of(given: object, key: str = "image_size") -> tuple[int, int]:
    """Parse an image size, given as one side or as WIDTHxHEIGHT, into (height, width)."""
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?", str(given).strip().lower())
    width, height = map(int, match.groups(match[1])) if match else (0, 0)
    if not (min(width, height) >= 1 and max(width, height) <= _LARGEST_SIDE):
        raise InputError(
            f"{key} must be a side from 1 to {_LARGEST_SIDE}, such as 64, or WIDTHxHEIGHT, "
            f"such as 96x64, not {given!r}"
        )
    return height, width


def stages_of(given: object) -> list[tuple[int, int]]:
    """Parse text such as 64x1,96x2 into each stage's (channels, blocks)."""
    parts = re.sub(r"\s", "", str(given).lower()).split(",")
    matches = [re.fullmatch(r"(\d{1,9})[x×](\d{1,9})", part) for part in parts]
    stages = [(int(match[1]), int(match[2])) if match else (0, 0) for match in matches]
    are_sound = all(1 <= c <= _MOST_CHANNELS and 1 <= n <= _MOST_BLOCKS for c, n in stages)
    if not are_sound or len(stages) > _MOST_STAGES:
        raise InputError(
            f"stages must give CHANNELSxBLOCKS for 1 to {_MOST_STAGES} stages, each of at most "
            f"{_MOST_BLOCKS} blocks, such as 64x1,112x2,128x2, not {given!r}"
        )
    return stages


def spelt_stages(stages: Sequence[tuple[int, int]]) -> str:
    return ",".join(f"{channels}x{blocks}" for channels, blocks in stages)
