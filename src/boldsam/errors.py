"""The errors that a user can mend. Each message is one line that names the cause."""

__all__ = ["BoldsamError", "InputError", "TrainingError"]


class BoldsamError(Exception):
    """Base of the errors that the command prints as one line, with no traceback."""


class InputError(BoldsamError, ValueError):
    """A name, value, model or file that cannot be used."""


class TrainingError(BoldsamError, RuntimeError):
    """A step or a run that cannot go on."""
