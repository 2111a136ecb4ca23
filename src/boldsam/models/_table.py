"""Building a model by its name."""

from collections.abc import Sequence
from importlib import import_module
from numbers import Integral

from torch import nn

from boldsam._core.checks import check_name, whole
from boldsam._core.spelling import stages_of
from boldsam.errors import InputError
from boldsam.models._parts import KINDS, Parts
from boldsam.recipe.presets import MODELS as TABLE
from boldsam.recipe.presets import SERIES_MODEL, STAGES, TABLE_MODEL, stages_at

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
        stages: For `resnet-budget` and `resnet-1d`, in place of `width`: each stage's channels and
            blocks, such as `"64x1,112x2,128x2"`.
        time_axis: For `resnet-1d`: 1 for [n, time, channels], or 2. By default the longer.
    """
    check_name("model", name, MODELS)
    check_name("kind of weights", weights, KINDS)
    width = TABLE[name].width if width is None else width
    shape = tuple(input_shape)
    for label, value in [("width", width), ("num_classes", num_classes)]:
        if not _is_count(value):
            raise InputError(f"{label} must be a whole number of at least 1, not {value!r}")
    takes_any = name in ("mlp", TABLE_MODEL) or (name == SERIES_MODEL and len(shape) == 2)
    if not shape or not all(map(_is_count, shape)) or not (takes_any or len(shape) == 3):
        wanted = "(time, channels)" if name == SERIES_MODEL else "(channels, height, width)"
        raise InputError(f"{name} needs an input_shape of {wanted}, not {shape}")
    family, options = TABLE[name].family, dict(TABLE[name].options)
    build = getattr(import_module(f"boldsam.models._{family}"), family)
    if name == SERIES_MODEL:
        axis = 2 if len(shape) == 3 else time_axis or 1 + (shape[1] >= shape[0])
        options["time_axis"] = whole("time_axis", axis, 1, 2)
    if name in STAGES:
        sizes = stages_of(stages) if stages else stages_at(width, name)
        return build(Parts(weights), shape, num_classes, sizes, **options)
    if stages:
        raise InputError(f"only {' and '.join(STAGES)} take stages: give {name} a width")
    return build(Parts(weights), shape, num_classes, width, **options)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1
