"""Running code of the user's, which may raise anything, and at any length."""

from collections.abc import Iterator
from contextlib import contextmanager

from boldsam.errors import BoldsamError, InputError


def one_line(error: BaseException, root_cause: bool = False) -> str:
    while root_cause and error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.300}"


@contextmanager
def reported_as(problem: str, root_cause: bool = False) -> Iterator[None]:
    """Any exception but our own becomes an `InputError` of one line.

    `root_cause` is for torch's tracers, which wrap the error that says what went wrong.
    """
    try:
        yield
    except BoldsamError:
        raise
    except Exception as error:
        raise InputError(f"{problem} ({one_line(error, root_cause)})") from error


@contextmanager
def within(place: object) -> Iterator[None]:
    """Says in which of the user's files, or where in it, a mistake stands."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
