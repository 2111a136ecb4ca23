"""The version of every stored format, and the migrations from each version to the next."""

from collections.abc import Callable
from typing import Any

from boldsam._core.user_code import reported_as
from boldsam.errors import InputError
from boldsam.migrations.packed import in_one_stream

Content = dict[str, Any]


def _only_gained_keys(content: Content) -> Content:
    """Return the content unchanged: the migration to a version that only added optional keys."""
    return content


# A format's first function takes its version 1 to version 2, and so on. Adding one raises the
# version that is written, and every reader then gets older files brought up to date.
MIGRATIONS: dict[str, list[Callable[[Content], Content]]] = {
    "run": [_only_gained_keys] * 4,
    "metrics": [],
    "checkpoint": [],  # Any file of tensors. Certificates hold the digest of its "model", as read.
    "optimizer": [],
    "posterior": [],
    "certificate": [],
    "packed": [in_one_stream, *[_only_gained_keys] * 3],
    "comparison": [],
}


def version_of(kind: str) -> int:
    return len(MIGRATIONS[kind]) + 1


def checked_version(kind: str, version: object, source: object) -> int:
    """Return a stored file's format version as an int, or raise if it is missing or too new.

    It may come as text, as in a safetensors header.
    """
    text = str(version)
    if not (text.isascii() and text.isdecimal() and text[0] != "0"):
        raise InputError(f"{source} was not written by boldsam: it has no version")
    if len(text) > 9 or int(text) > version_of(kind):
        raise InputError(
            f"{source} has format {text:.9}, from a newer boldsam, and this one reads up to "
            f"{version_of(kind)}: upgrade"
        )
    return int(text)


def upgraded(kind: str, version: object, content: Content, source: object) -> Content:
    """Migrate a stored file's content from its format `version` to the one that is written now."""
    for migrate in MIGRATIONS[kind][checked_version(kind, version, source) - 1 :]:
        with reported_as(f"{source} is damaged"):
            content = migrate(content)
    return content
