"""The settings of a training run, as a type."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boldsam.recipe.settings import Recipe

__all__ = ["Recipe"]


def __getattr__(name: str) -> Any:
    # The command builds its flags from `keys`, and `--help` should not wait for pydantic.
    if name in __all__:
        return getattr(import_module("boldsam.recipe.settings"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
