"""Building a model by its name, or from a recipe."""

from collections import OrderedDict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam._core.checks import check_name, whole
from boldsam.errors import InputError
from boldsam.nn.blocks import KINDS, Parts
from boldsam.recipe import Recipe
from boldsam.recipe.families import FAMILIES, family_of
from boldsam.tasks import task_for

MODELS = tuple(FAMILIES)
"""The names that `create_model` takes."""


def create_model(
    name: str,
    num_classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    weights: str = "boolean",
    width: int | None = None,
    *,
    stages: str | None = None,
    time_axis: int | None = None,
) -> nn.Module:
    """Build one of `MODELS`. From one torch seed, every kind of weight starts with the same signs.

    Args:
        name: The architecture.
        num_classes: The number of outputs.
        input_shape: (channels, height, width) of one example. `mlp` and `mlp-binary` take any
            shape, and `resnet-1d` one with an axis of time and one of channels. It reads an image
            from the top down.
        weights: `"boolean"`, `"latent"` for STE, or `"float"`, which has ordinary activations too.
        width: The channels of the first stage, if not the model's default.
        stages: For `resnet-budget`, `separable`, `resnet-1d` and `causal`, in place of `width`:
            each stage's channels and blocks, such as `"64x1,112x2,128x2"`.
        time_axis: For `resnet-1d`: 1 for [n, time, channels], or 2. By default the longer.
    """
    check_name("model", name, FAMILIES)
    check_name("kind of weights", weights, KINDS)
    family, shape, options = family_of(name), tuple(input_shape), {}
    for label, value in [("width", 1 if width is None else width), ("num_classes", num_classes)]:
        if not _is_count(value):
            raise InputError(f"{label} must be a whole number of at least 1, not {value!r}")
    ranks = {"images": [3], "series": [2, 3]}.get(family.takes, [len(shape)])
    if not (shape and all(map(_is_count, shape)) and len(shape) in ranks):
        wanted = "(time, channels)" if family.takes == "series" else "(channels, height, width)"
        raise InputError(f"{name} needs an input_shape of {wanted}, not {shape}")
    if stages and not family.has_stages:
        staged = ", ".join(other for other in FAMILIES if family_of(other).has_stages)
        raise InputError(f"only {staged} take stages: give {name} a width")
    if family.takes == "series":
        axis = 2 if len(shape) == 3 else time_axis or 1 + (shape[1] >= shape[0])
        options["time_axis"] = whole("time_axis", axis, 1, 2)
    size = family.size_from(width, stages)
    return family.build(Parts(weights), shape, num_classes, size, **options)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


class Units(nn.Module):
    """Scales a regression's output to the label's units, so that earlier layers work near 0."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("std", torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


def built_in(recipe: Recipe, outputs: int, shape: Sequence[int], weights: str) -> nn.Module:
    """Build the model that a recipe names. One that predicts a number ends in `Units`."""
    sizes: dict[str, Any] = {"stages": recipe.stages, "time_axis": recipe.time_axis}
    model = create_model(recipe.model, outputs, shape, weights, recipe.width, **sizes)
    if not task_for(recipe.task).has_classes:
        model = (
            model if isinstance(model, nn.Sequential) else nn.Sequential(OrderedDict(body=model))
        )
        model.add_module("units", Units())
    return model


def fit_units(model: nn.Module, labels: np.ndarray) -> None:
    """Set a model's `Units`, if it has any, to the mean and deviation of these labels."""
    if isinstance(units := getattr(model, "units", None), Units):
        units.mean.fill_(labels.mean())
        units.std.fill_(labels.std())
