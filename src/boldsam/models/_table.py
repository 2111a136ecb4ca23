"""The one table of model names."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import NamedTuple

from torch import nn

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.models._mlp import mlp
from boldsam.models._parts import KINDS, Parts
from boldsam.models._resnet import resnet
from boldsam.models._vgg import vgg
from boldsam.models._vit import VisionTransformer


class Entry(NamedTuple):
    build: Callable[[Parts, tuple[int, ...], int, int], nn.Module]
    width: int


TABLE = {
    "mlp": Entry(mlp, 256),
    "resnet-tiny": Entry(
        partial(resnet, depths=(1, 2, 2), stem_stride=2, pool=nn.AdaptiveMaxPool2d), 32
    ),
    "vgg-small": Entry(partial(vgg, stages=((1, 2), (2, 2), (4, 2))), 128),
    "vgg16": Entry(partial(vgg, stages=((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))), 64),
    "resnet20": Entry(partial(resnet, depths=(6, 6, 6)), 32),
    "resnet18": Entry(partial(resnet, depths=(4, 4, 4, 4)), 64),
    "vit": Entry(VisionTransformer, 192),
}

MODELS = tuple(TABLE)
"""The names that `create_model` takes."""


def create_model(
    name: str,
    num_classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    weights: str = "boolean",
    width: int | None = None,
) -> nn.Module:
    """Build one of `MODELS`. From one torch seed, every kind of weight starts with the same signs.

    Args:
        name: The architecture.
        num_classes: The number of outputs.
        input_shape: (channels, height, width) of one example. `mlp` takes any shape.
        weights: `"boolean"`, `"latent"` for STE, or `"float"`, which has ordinary activations too.
        width: The channels of the first stage, if not the model's default.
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
    return TABLE[name].build(Parts(weights), shape, num_classes, width)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1
