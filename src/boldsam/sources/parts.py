"""Finding a source's training, validation and test parts by their names."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from boldsam.errors import InputError

PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
}


def part_in(name: str) -> str | None:
    """Return the part that a name such as `data/test-00000-of-00001` stands for, or None."""
    words = re.findall("[a-z]+", name.lower())
    return next((PARTS[word] for word in reversed(words) if word in PARTS), None)


def one_for_each_part(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the path of each part that these names show, and refuse two for one part."""
    found: dict[str, Path] = {}
    for path in paths:
        if (part := part_in(path.name)) and found.setdefault(part, path) != path:
            raise InputError(f"both {found[part]} and {path} look like {part} data: keep one")
    return found


def warn_unread(paths: Sequence[object], reason: str) -> None:
    if paths:
        more = f" and {len(paths) - 1} more" * (len(paths) > 1)
        warnings.warn(f"left out {paths[0]}{more}: {reason}", stacklevel=3)


def pick_parts(found: dict[str, Path]) -> dict[str, Path]:
    """Choose the training and test parts. Validation data stands in for an absent test part."""
    if {"test", "validation"} <= found.keys():
        warn_unread([found["validation"]], "validation data is split from the training data")
    picked = {"train": found.get("train"), "test": found.get("test", found.get("validation"))}
    return {part: path for part, path in picked.items() if path is not None}
