"""Turn the exceptions of a user's code or files into one-line errors."""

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
    """Turn any foreign exception in the block into a one-line `InputError` that starts `problem`.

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
    """Put `place`, such as a file's name, before the message of any `InputError` in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
