"""Train neural networks whose weights are single bits, toward flat minima.

Names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boldsam._core.version import __version__ as __version__

if TYPE_CHECKING:
    from boldsam import (
        bayes,
        bounds,
        certify,
        data,
        engine,
        export,
        landscape,
        metrics,
        models,
        nn,
        optim,
        recipe,
        training,
    )
    from boldsam.errors import BoldsamError
    from boldsam.grids import compare
    from boldsam.models import create_model
    from boldsam.nn import convert
    from boldsam.recipe import Recipe
    from boldsam.runs import Run, evaluate, load, train

__all__ = [
    "BoldsamError",
    "Recipe",
    "Run",
    "bayes",
    "bounds",
    "certify",
    "compare",
    "convert",
    "create_model",
    "data",
    "engine",
    "evaluate",
    "export",
    "landscape",
    "load",
    "metrics",
    "models",
    "nn",
    "optim",
    "recipe",
    "train",
    "training",
]

_HOMES = {
    "BoldsamError": "errors",
    "convert": "nn",
    "create_model": "models",
    "Run": "runs",
    "Recipe": "recipe",
    "compare": "grids",
    "evaluate": "runs",
    "load": "runs",
    "train": "runs",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"boldsam.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"boldsam.{name}")
    raise AttributeError(f"module 'boldsam' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
