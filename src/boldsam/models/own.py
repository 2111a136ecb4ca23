"""A model from a factory of the user's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from boldsam.errors import InputError
from boldsam.nn.conversion import run_example
from boldsam.recipe import Recipe
from boldsam.recipe.factories import imported, parameters_of, running
from boldsam.recipe.settings import options_for


def own_model(spec: str, recipe: Recipe, classes: int, shape: Sequence[int]) -> nn.Module:
    """Build a model with the user's factory, which `spec` names as `package.module:factory`."""
    if isinstance(factory := imported(spec), nn.Module):
        raise InputError(f"{spec} is a model, and no function or class that makes one: name that")
    named, takes_any = parameters_of(spec)
    facts: dict[str, Any] = {"input_shape": tuple(shape)} if "input_shape" in named else {}
    if takes_any or "num_classes" in named:
        facts["num_classes"] = classes
    with running(spec, "build a model with"):
        model = factory(**facts | options_for("model", recipe))
        if isinstance(model, nn.Module) and any(map(nn.parameter.is_lazy, model.parameters())):
            run_example(model, torch.zeros(2, *shape))
    if not isinstance(model, nn.Module) or not list(model.parameters()):
        raise InputError(f"{spec} must return an nn.Module with parameters, not {model!r:.60}")
    return model
