"""Listing the files in the folders that users give."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam.errors import InputError
from boldsam.sources.cells import name_of

_HIDDEN = (".", "__MACOSX", "@eaDir")
_LITTER = ("thumbs.db", "desktop.ini")


class FileType(NamedTuple):
    """Files that hold one example each, such as images."""

    noun: str  # With its article.
    plural: str
    suffixes: frozenset[str]
    keys: tuple[str, ...] = ()  # The recipe's keys, beside `group`, that apply to such files.
    refuses_strays: bool = False  # If not, a file in no class's folder is left out with a warning.

    def matches(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes

    def at(self, path: Path) -> list[Path]:
        """List the files of this type below a folder. Any other path is taken for one such file."""
        try:
            files = list(filter(self.matches, files_below(path))) if path.is_dir() else [path]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        if not files:
            raise InputError(f"{path} holds no {self.plural}")
        return files


def entries_of(folder: Path) -> list[Path]:
    """List a folder in order of name, without the files that desktops and archivers leave."""
    paths = sorted(folder.iterdir(), key=lambda path: path.name)
    return [p for p in paths if not p.name.startswith(_HIDDEN) and p.name.lower() not in _LITTER]


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """List all files below a folder in order of name, skipping hidden ones and circular links."""
    if (real := folder.resolve()) in above:
        return []
    found = []
    for path in entries_of(folder):
        found += files_below(path, (*above, real)) if path.is_dir() else [path]
    return found


def visible_entries(folder: Path) -> list[Path]:
    """List a folder without the runs in it, whose plots would otherwise become a class."""

    def holds_runs(path: Path) -> bool:
        return (path / "run.json").exists() or any(path.glob("*/run.json"))

    return [path for path in entries_of(folder) if not (path.is_dir() and holds_runs(path))]


def groups_in_names(files: list[Path], pattern: str) -> np.ndarray:
    """Return each file's group: the first brackets' match in its name, or the whole match."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(
            f"for files, group is a regular expression: {pattern!r} has {error}"
        ) from None
    names = []
    for file in files:
        if not ((match := search(file.name)) and (name := match[min(1, match.re.groups)])):
            raise InputError(
                f"group {pattern!r} finds nothing in the name of {file}. It is a regular "
                "expression, such as '^([^_]+)_' for all before the first underscore"
            )
        names.append(name_of(name))
    return np.array(names)
