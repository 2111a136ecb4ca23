"""Building a model by its name."""

from collections.abc import Sequence
from importlib import import_module
from numbers import Integral

from torch import nn

from boldsam._core.checks import check_name
from boldsam._core.spelling import stages_of
from boldsam.errors import InputError
from boldsam.models._parts import KINDS, Parts
from boldsam.recipe.presets import BUDGET_MODEL, stages_at
from boldsam.recipe.presets import MODELS as TABLE

MODELS = tuple(TABLE)
"""The names that `create_model` takes."""


def create_model(
    name: str,
    num_classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    weights: str = "boolean",
    width: int | None = None,
    *,
    stages: str | None = None,
) -> nn.Module:
    """Build one of `MODELS`. From one torch seed, every kind of weight starts with the same signs.

    Args:
        name: The architecture.
        num_classes: The number of outputs.
        input_shape: (channels, height, width) of one example. `mlp` takes any shape.
        weights: `"boolean"`, `"latent"` for STE, or `"float"`, which has ordinary activations too.
        width: The channels of the first stage, if not the model's default.
        stages: For `resnet-budget`, in place of `width`: each stage's channels and blocks, such as
            `"64x1,112x2,128x2"`.
    """
    check_name("model", name, MODELS)
    check_name("kind of weights", weights, KINDS)
    width = TABLE[name].width if width is None else width
    shape = tuple(input_shape)
    for label, value in [("width", width), ("num_classes", num_classes)]:
        if not _is_count(value):
            raise InputError(f"{label} must be a whole number of at least 1, not {value!r}")
    if not shape or not all(map(_is_count, shape)) or (name != "mlp" and len(shape) != 3):
        raise InputError(f"{name} needs an input_shape of (channels, height, width), not {shape}")
    family = TABLE[name].family
    build = getattr(import_module(f"boldsam.models._{family}"), family)
    if name == BUDGET_MODEL:
        return build(
            Parts(weights), shape, num_classes, stages_of(stages) if stages else stages_at(width)
        )
    if stages:
        raise InputError(f"only {BUDGET_MODEL} takes stages: give {name} a width")
    return build(Parts(weights), shape, num_classes, width, **TABLE[name].options)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1
