"""Finding, among a block's layers, an arrangement that `backends.fused` runs as one step.

The layers stay as they are, and lend their parameters. If one has a hook, is a subclass, or has a
setting that the step does not cover, nothing is fused, and the layers run one by one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from boldsam.backends import fused
from boldsam.backends.count_norm import CountNorm
from boldsam.backends.prelu import PReLU
from boldsam.kernels.convolution import Window
from boldsam.nn.coarse import LARGEST, CoarseConv2d
from boldsam.nn.layers import BoolConv2d, LatentConv2d
from boldsam.nn.per_channel import Repeat, Shift
from boldsam.nn.whitened import WhitenedConv2d


class Shortcut(nn.Sequential):
    """In a `Block`, layers that take the block's input, and whose result is added at this place."""


_REAL, _BINARY = (nn.Conv2d, WhitenedConv2d), (BoolConv2d, LatentConv2d)
_NORMS = (nn.BatchNorm2d, CountNorm)
_TO_THE_SUM = (_NORMS, (Shortcut,), (PReLU, nn.PReLU))


def fused_start(x: Tensor, layers: list[nn.Module]) -> tuple[Tensor, list[nn.Module]]:
    """Run the first layers as one step if possible. Return the result and the layers left."""
    is_images = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 and x.dim() == 4
    if is_images and x.numel() and not torch_module._has_any_global_hook():
        for kinds, step in _ARRANGEMENTS:
            first, rest = layers[: len(kinds)], layers[len(kinds) :]
            if _are(first, kinds) and (y := step(x, *first)) is not None:
                return y, rest
    return x, layers


def _are(layers: Any, kinds: tuple[tuple[type, ...], ...]) -> bool:
    """Tell whether the layers are exactly of these classes, and have no hooks."""
    return len(layers) == len(kinds) and all(map(_is_bare, layers, kinds))


def _is_bare(layer: nn.Module, kinds: tuple[type, ...]) -> bool:
    hooks = layer._forward_hooks or layer._forward_pre_hooks
    hooks = hooks or layer._backward_hooks or layer._backward_pre_hooks
    return type(layer) in kinds and not (hooks or "forward" in vars(layer))


def _are_vectors(channels: int, *tensors: Tensor | None) -> bool:
    return all(t is not None and _is_float(t, channels) and t.is_contiguous() for t in tensors)


def _is_float(tensor: Tensor, *shape: int) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.shape == shape


def _window_of(x: Tensor, conv: Any, norm: Any, groups: int = 1) -> Window | None:
    """Return the convolution's window, if it and its norm are of the plain kind and can take x."""
    filters, statistics = conv.out_channels, (norm.running_mean, norm.running_var)
    if not (
        conv.bias is None
        and (conv.groups, conv.padding_mode) == (groups, "zeros")
        and not isinstance(conv.padding, str)
        and _is_float(conv.weight, filters, x.shape[1] // groups, *conv.kernel_size)
        and norm.track_running_stats
        and _are_vectors(filters, norm.weight, norm.bias, *statistics)
        and norm.num_batches_tracked.dtype == torch.int64
    ):
        return None
    window = Window(conv.kernel_size, conv.stride, conv.padding, conv.dilation)
    return window if min(map(window.positions, (0, 1), x.shape[2:])) > 0 else None


def _real(x: Tensor, conv: Any, norm: Any) -> Tensor | None:
    if x.requires_grad or not (window := _window_of(x, conv, norm)):
        return None
    filters = conv.filters() if type(conv) is WhitenedConv2d else conv.weight
    return fused.stem(x, window, filters, norm)


def _depthwise(x: Tensor, conv: Any, norm: Any, shortcut: Any, prelu: Any) -> Tensor | None:
    channels = x.shape[1]
    window, added = _window_of(x, conv, norm, channels), _stateless(x, shortcut)
    is_known = added is not None or not len(shortcut)
    is_known = is_known and conv.out_channels == channels and _are_vectors(channels, prelu.weight)
    if not (window and is_known):
        return None
    largest = LARGEST if type(conv) is CoarseConv2d else 0
    return fused.filtered(x, window, conv.weight, largest, norm, added, prelu.weight)


def _shifted(x: Tensor, shift: Any, *layers: Any) -> Tensor | None:
    is_known = shift.dim == 1 and _are_vectors(x.shape[1], shift.bias)
    return _binary(x, *layers, thresholds=shift.bias) if is_known else None


def _binary(
    x: Tensor, conv: Any, norm: Any, shortcut: Any, *prelu: Any, thresholds: Tensor | None = None
) -> Tensor | None:
    window, projection = _window_of(x, conv, norm), _projection(x, shortcut)
    takes_signs = conv.binarize_input and not (conv._softened or conv.threshold or conv.gain)
    is_known = takes_signs and (projection or not len(shortcut))
    slopes = prelu[0].weight if prelu else None
    if not (window and is_known and (not prelu or _are_vectors(conv.out_channels, slopes))):
        return None
    product = thresholds, conv.activation_bits, window, conv._signs()
    return fused.residual(x, *product, norm, projection, slopes)


def _stateless(x: Tensor, shortcut: Any) -> Tensor | None:
    """Run a shortcut whose layers store nothing, such as a pool. Return None for any other.

    Such a shortcut may safely run again, if the step cannot be fused after all.
    """
    if not len(shortcut) or [*shortcut.parameters(), *shortcut.buffers()]:
        return None
    added = shortcut(x)
    return added if added.dim() == 4 and _is_float(added, len(x), *added.shape[1:]) else None


def _projection(x: Tensor, shortcut: Any) -> fused.RealUnit | fused.Given | None:
    """Return the fused form of a shortcut: a pool, a real 1×1 layer and a norm, or stateless."""
    if not _are(shortcut, ((nn.AvgPool2d,), (nn.Conv2d,), _NORMS)):
        return None if (added := _stateless(x, shortcut)) is None else fused.Given(added)
    pool, conv, norm = shortcut
    if not ((side := _side_of(pool)) and _window_of(x, conv, norm) == Window()):
        return None
    return fused.RealUnit(x, Window((side, side)), conv.weight, norm, pooled=True)


def _side_of(pool: Any) -> int | None:
    """Return the side of a pool's windows, if they are square and cover each pixel once."""
    side, settings = pool.kernel_size, (pool.padding, pool.ceil_mode, pool.divisor_override)
    is_known = isinstance(side, int) and pool.stride == side and settings == (0, True, None)
    return side if is_known else None


def _pool(x: Tensor, pool: Any, repeat: Any = None) -> Tensor | None:
    side = _side_of(pool)
    return fused.pooled(x, side, repeat.channels if repeat else x.shape[1]) if side else None


# The classes that each layer may have, in order, and the function that tries the fused step.
_ARRANGEMENTS: list[tuple[Any, Any]] = [
    (((Shift,), _BINARY, *_TO_THE_SUM), _shifted),
    ((_BINARY, *_TO_THE_SUM), _binary),
    (((Shift,), _BINARY, _NORMS, (Shortcut,)), _shifted),
    (((nn.Conv2d, CoarseConv2d), *_TO_THE_SUM), _depthwise),
    ((_REAL, _NORMS), _real),
    (((nn.AvgPool2d,), (Repeat,)), _pool),
    (((nn.AvgPool2d,),), _pool),
]
