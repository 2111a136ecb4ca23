"""The errors that a user can mend. Each message is one line that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["BoldsamError", "InputError", "TrainingError"]


class BoldsamError(Exception):
    """Base of the errors that the command prints as one line, with no traceback."""


class InputError(BoldsamError, ValueError):
    """A name, value, model or file that cannot be used."""


class TrainingError(BoldsamError, RuntimeError):
    """A step or a run that cannot go on."""


def _check_name(kind: str, name: object, known: Iterable[str]) -> None:
    choices = list(known)
    if name in choices:
        return
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    raise InputError(f"unknown {kind} {name!r}: {hint}Choose from {', '.join(choices)}")
