"""The built-in model that a recipe names. For regression it ends in the label's own units."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.models._table import create_model
from boldsam.recipe import Recipe


class Units(nn.Module):
    """Lets the layers before it work near 0 and 1, whatever the label measures."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("std", torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


def built_in(recipe: Recipe, outputs: int, shape: Sequence[int], weights: str) -> nn.Module:
    sizes: dict[str, Any] = {"stages": recipe.stages, "time_axis": recipe.time_axis}
    model = create_model(recipe.model, outputs, shape, weights, recipe.width, **sizes)
    if recipe.task == "regression":
        model = (
            model if isinstance(model, nn.Sequential) else nn.Sequential(OrderedDict(body=model))
        )
        model.add_module("units", Units())
    return model


def fit_units(model: nn.Module, labels: np.ndarray) -> None:
    if isinstance(units := getattr(model, "units", None), Units):
        units.mean.fill_(labels.mean())
        units.std.fill_(labels.std())
