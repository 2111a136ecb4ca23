"""The front door: training a run, opening one, and scoring it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boldsam.runs._evaluate import evaluate
from boldsam.runs._run import Run, load
from boldsam.runs._train import train

if TYPE_CHECKING:
    from boldsam import compare

__all__ = ["Run", "compare", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    if name == "compare":  # A second name for `boldsam.compare`, which builds on this package.
        return import_module("boldsam").compare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
