"""Rounding a built-in model's real values to those that its file holds, as int8 or protected.

The export then has nothing left to round, so the model scores as its file does.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from boldsam.engine.format.storage import as_fixed_point, as_float16
from boldsam.engine.plan.narrow import (
    INNER_BITS,
    WEIGHT_BITS,
    as_whole,
    channel_bits,
    sign_divisors,
)
from boldsam.nn import Shift
from boldsam.nn.blocks import Shortcut
from boldsam.nn.coarse import CoarseConv2d
from boldsam.nn.layers import BINARY
from boldsam.nn.whitened import WhitenedConv2d


@torch.no_grad()
def narrow_reals(model: nn.Module, reals: str = "int8") -> None:
    """Round a model's real values in place. What stands next to a layer decides how."""
    protects = reals == "protected"
    rounded = partial(_rounded, protects=protects)
    by_channel = _in_bytes if keeps_bytes(model) and not protects else rounded
    layers: list[Any] = [m for m in model.modules() if not _does_nothing(m)]
    products = [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer, after in pairwise(layers):
        if isinstance(after, Shortcut) and _are_norms(layer, after[-1]):
            _move_bias(after[-1], layer)  # The file has one bias for both branches.
    steps = None  # Those of the layer before, if its sums have a unit. The file scales by them.
    for layer, after in zip(layers, [*layers[1:], None], strict=True):
        if isinstance(layer, Shift | nn.PReLU):
            (values,) = layer.parameters()
            values.copy_(by_channel(values))
        elif _are_norms(layer):
            is_signed = getattr(after, "binarize_input", False) and not _takes_levels(after)
            _round_norm(layer, steps, is_signed and not protects, by_channel)
        steps = torch.tensor(1 / 3) if _takes_levels(layer) else None
        if layer in products and not isinstance(layer, (*BINARY, CoarseConv2d)):
            is_inner = protects and layer in products[1:-1] and layer.weight[0, 0].numel() == 1
            bits = INNER_BITS if is_inner else WEIGHT_BITS
            steps = _round_weights(layer, bits, None if _are_norms(after) else rounded)


def keeps_bytes(model: nn.Module) -> bool:
    """Tell whether a model's per-channel values get a byte each, as beside weights of four bits."""
    return any(isinstance(layer, CoarseConv2d) for layer in model.modules())


def _does_nothing(layer: nn.Module) -> bool:
    """Tell whether a module is an identity, or only holds others. A shortcut with layers counts."""
    if isinstance(layer, Shortcut):
        return not len(layer)
    return isinstance(layer, nn.Identity) or any(True for _ in layer.children())


def _takes_levels(layer: Any) -> bool:
    return getattr(layer, "activation_bits", 1) == 2


def _are_norms(*layers: Any) -> bool:
    return all(isinstance(layer, _BatchNorm) for layer in layers)


def _rounded(values: Tensor, protects: bool) -> Tensor:
    """Round one value for each channel as the file does. It keeps a lone value exactly."""
    own = values.detach().cpu().float().numpy()
    if own.size > 1:
        own = as_fixed_point(own, channel_bits(own)) if protects else as_float16(own)
    return torch.tensor(own).double()


def _in_bytes(values: Tensor) -> Tensor:
    """Round values to whole numbers of 8 bits, times one power of two. None of them is 0.

    An export finds a norm's bias by a subtraction, and float16 rounds its error off, except at 0.
    """
    own = values.detach().cpu().float().numpy()
    step = 2.0 ** (int(np.frexp(np.abs(own).max())[1]) - 7)
    return torch.tensor(np.copysign(np.abs(own / step).round().clip(1, 127) * step, own)).double()


def _round_weights(layer: Any, bits: int, rounded: Callable[..., Tensor] | None) -> Tensor:
    """Make each filter whole multiples of one step, and return the steps.

    `rounded` rounds the steps and the bias, unless a norm follows that takes them up.
    """
    if isinstance(layer, WhitenedConv2d):
        layer.weight.copy_(layer.filters())
        nn.init.eye_(layer.basis)
    found = as_whole(layer.weight.detach().cpu().numpy(), bits)
    whole, steps = (torch.tensor(part).double() for part in found)
    steps = rounded(steps) if rounded else steps
    layer.weight.copy_((whole.movedim(0, -1) * steps).movedim(-1, 0))
    if rounded and layer.bias is not None:
        layer.bias.copy_(rounded(layer.bias))
    return steps


def _round_norm(
    norm: Any, steps: Tensor | None, is_signed: bool, rounded: Callable[..., Tensor]
) -> None:
    scale, bias = _line_of(norm)
    steps = torch.ones_like(scale) if steps is None else steps
    if is_signed:  # Only the threshold matters, so the file makes the scale ±1.
        divisors = scale.new_tensor(sign_divisors((scale * steps).numpy(), bias.numpy()))
        scale, bias = scale / divisors, bias / divisors
    coarse = rounded(scale * steps) / steps
    if rounded is _in_bytes:  # The bias makes up for the scale's error, at the mean.
        bias = bias + _exact(norm.running_mean) * (scale - coarse)
    _set_line(norm, coarse, rounded(bias))


def _move_bias(source: Any, target: Any) -> None:
    (scale, bias), (own_scale, own_bias) = _line_of(source), _line_of(target)
    _set_line(target, own_scale, own_bias + bias)
    _set_line(source, scale, 0 * bias)


def _line_of(norm: Any) -> tuple[Tensor, Tensor]:
    """Return what a norm multiplies by and what it adds, in eval mode."""
    scale = _exact(norm.weight) / (_exact(norm.running_var) + norm.eps).sqrt()
    return scale, _exact(norm.bias) - _exact(norm.running_mean) * scale


def _set_line(norm: Any, scale: Tensor, bias: Tensor) -> None:
    """Make a norm multiply by `scale` and add `bias`. Its statistics stay, for further training."""
    norm.weight.copy_(scale * (_exact(norm.running_var) + norm.eps).sqrt())
    norm.bias.copy_(bias + _exact(norm.running_mean) * scale)


def _exact(values: Tensor) -> Tensor:
    return values.detach().cpu().double()
