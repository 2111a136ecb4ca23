"""Swapping a model's layers for their binary twins."""

import operator
from collections.abc import Mapping
from typing import Any

from torch import nn

from boldsam.backends.signs import hard_sign
from boldsam.errors import InputError
from boldsam.nn import layers
from boldsam.nn.conversion._attention import SplitAttention
from boldsam.nn.conversion._survey import channel_dim
from boldsam.nn.conversion.subclasses import has_own_forward, pad_same, plain_form
from boldsam.nn.layers import BINARY, BooleanLayer, as_latent
from boldsam.nn.per_channel import Gain, Threshold
from boldsam.nn.tensors import Bits

TWINS: dict[type, dict[str, Any]] = {
    nn.Linear: {"boolean": layers.BoolLinear, "latent": layers.LatentLinear},
    nn.Conv1d: {"boolean": layers.BoolConv1d, "latent": layers.LatentConv1d},
    nn.Conv2d: {"boolean": layers.BoolConv2d, "latent": layers.LatentConv2d},
}

_CONVOLUTION = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation")

Paths = dict[nn.Module, list[str]]


def paths_of(model: nn.Module) -> Paths:
    paths: Paths = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths.setdefault(module, []).append(path)
    return paths


def stock_kind(layer: nn.Module) -> Any:
    """Return the torch class with a binary twin that a layer derives from, or None."""
    return next((kind for kind in TWINS if isinstance(layer, kind)), None)


def replaced(model: nn.Module, swaps: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """Swap modules in place, whether a model holds them as children or in a list, tuple or dict."""

    def swapped(value: Any) -> Any:
        if type(value) in (list, tuple):
            items = list(map(swapped, value))
            return value if all(map(operator.is_, items, value)) else type(value)(items)
        if isinstance(value, dict):
            for key, item in value.items():
                if (new := swapped(item)) is not item:
                    value[key] = new
        return swaps.get(value, value) if isinstance(value, nn.Module) else value

    for module in list(model.modules()):
        swapped(vars(module))
    return swapped(model)


def with_split_attention(model: nn.Module, chosen: list[Any]) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
    return replaced(model, {module: SplitAttention(module) for module in chosen})


def twins_of(binarize: Mapping[nn.Module, bool], kind: str) -> dict[nn.Module, nn.Module]:
    """Make each layer's binary twin, which takes its input's sign if `binarize` says so.

    A layer that is binary already is changed in place.
    """
    weights: dict[Any, nn.Parameter] = {}
    return {layer: _twin(layer, kind, signs, weights) for layer, signs in binarize.items()}


def _twin(layer: Any, kind: str, binarize: bool, shared: dict[Any, nn.Parameter]) -> nn.Module:
    build, weight = TWINS[stock_kind(layer)][kind], layer.weight.detach()
    is_subclass = not isinstance(layer, BINARY) and has_own_forward(layer, stock_kind(layer))
    if plain := is_subclass and plain_form(layer):
        weight = plain.weight
    if not weight.isfinite().all():
        raise InputError(f"the weights of {layer} are not finite: load sound ones first")
    if kind == "boolean":
        start = hard_sign(weight)
    else:
        start = as_latent(weight) if isinstance(layer, BooleanLayer) else weight
    parameter = shared.setdefault(layer.weight, nn.Parameter(start, layer.weight.requires_grad))
    if isinstance(layer, BINARY):
        own: Any = layer
        own.__class__, own.weight, own.binarize_input = build, parameter, binarize
        return own
    if isinstance(layer, nn.Linear):
        twin = build(layer.in_features, layer.out_features, device="meta")
    else:
        shape = (getattr(layer, name) for name in _CONVOLUTION)
        twin = build(*shape, layer.groups, padding_mode=layer.padding_mode, device="meta")
    if plain:  # The module that holds it may read these.
        vars(twin).update({k: v for k, v in vars(layer).items() if not hasattr(twin, k)})
    if plain and plain.pads_same:
        twin.register_forward_pre_hook(pad_same)
    twin.weight, twin.bias, twin.binarize_input = parameter, layer.bias, binarize
    if binarize:
        channels = weight.shape[1] * getattr(layer, "groups", 1)
        twin.threshold = Threshold(channels, channel_dim(layer)).to(weight)
    twin.gain = Gain(weight.abs().flatten(1).mean(1), channel_dim(layer))
    return twin.train(layer.training)


def converted_like(
    model: nn.Module, stored: Mapping[str, Any], kind: str, weights_only: bool
) -> nn.Module:
    """Convert a model in place to fit these stored weights, whatever `convert` would now choose."""

    def value(paths: list[str], name: str) -> Any:
        return stored.get(f"{paths[0]}.{name}".lstrip("."))

    split = [
        module
        for module, paths in paths_of(model).items()
        if type(module) is nn.MultiheadAttention and value(paths, "q_proj.weight") is not None
    ]
    model = with_split_attention(model, split)
    binarize: dict[nn.Module, bool] = {}
    for layer, paths in paths_of(model).items():
        if isinstance(layer, BINARY):
            if isinstance(value(paths, "weight"), Bits) == (kind == "boolean"):
                binarize[layer] = bool(layer.binarize_input) and not weights_only
        elif stock_kind(layer) and value(paths, "gain.factor") is not None:
            binarize[layer] = value(paths, "threshold.level") is not None
    return replaced(model, twins_of(binarize, kind))
