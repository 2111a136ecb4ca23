"""Running code of the user's, which may raise anything, and at any length."""

from collections.abc import Iterator
from contextlib import contextmanager

from boldsam.errors import BoldsamError, InputError


def one_line(error: BaseException) -> str:
    """The root cause: its type, and its first line."""
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.300}"


@contextmanager
def reported_as(problem: str) -> Iterator[None]:
    """Any exception but our own becomes an `InputError` of one line."""
    try:
        yield
    except BoldsamError:
        raise
    except Exception as error:
        raise InputError(f"{problem} ({one_line(error)})") from error


@contextmanager
def within(place: object) -> Iterator[None]:
    """Says in which of the user's files, or where in it, a mistake stands."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
