"""A ResNet's stem and blocks, each as one autograd step that makes few trips through memory.

The modules stay as they are, and lend their parameters. If one of them is not of the expected
kind, or has a hook, the functions here return None, and the caller runs the modules one by one.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from boldsam.kernels.convolution import Window, pixels_read
from boldsam.kernels.fused import depthwise, norm, real
from boldsam.kernels.fused.stage import LANES, Runner
from boldsam.nn._backend import stage_runner
from boldsam.nn._count_norm import CountNorm
from boldsam.nn._layers import BoolConv2d, LatentConv2d
from boldsam.nn._per_channel import Shift
from boldsam.nn._prelu import PReLU
from boldsam.nn._rounded import (
    Bits,
    SignConvolution,
    empty,
    refuse_second_derivative,
    sign_convolution,
    window_of,
)
from boldsam.nn._whitened import WhitenedConv2d

# Partial sums of a real weight's gradient. It is fixed, so that threads change no result.
_PARTS = 16
_MOST_IN_INT16 = 2**15 - 1
# A thread keeps a chunk of patches and of outputs on its stack.
_MOST_ON_STACK = 4096
_SAME_SIZE = Window((3, 3), padding=(1, 1))


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def _channels_first(x: Tensor) -> Tensor:
    """Detached, since autograd forbids changing in place a view that a Function has made."""
    return x.permute(0, 3, 1, 2).detach()


class _Norm:
    """One pass through a batch norm. `after` is the shortcut and the slopes, if there are any."""

    def __init__(self, run: Runner, module: Any, values: Tensor) -> None:
        self._run, self._module, self._by_batch = run, module, module.training
        self._examples, self._pixels = len(values), values.shape[1] * values.shape[2]
        self._channels = values.shape[3]
        self._kind = {"channels": self._channels, "narrow": values.dtype == torch.int16}

    def forward(
        self, values: Tensor, weight: Tensor, bias: Tensor, *after: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The output, and the terms."""
        run, module, sums, sizes = self._run, self._module, None, (self._examples, self._pixels)
        kept = module.running_mean, module.running_var, module.num_batches_tracked
        if self._by_batch:
            sums = empty(self._examples, norm.SUMS, self._channels)
            run(norm.sum_moments, self._examples, values, sums, self._pixels, **self._kind)
            torch.autograd.graph.increment_version(kept)
        momentum = 1 / (int(kept[2]) + 1) if module.momentum is None else module.momentum
        terms, out = empty(norm.TERMS, self._channels), empty(*values.shape)
        arguments = values, sums, weight, bias, *kept, terms, *sizes, momentum, module.eps
        run(norm.find_terms, 1, *arguments, **self._kind)
        operands = values, terms, *(after or (None, None)), out, self._pixels
        run(norm.normalise, self._examples, *operands, **self._kind, residual=bool(after))
        return out, terms

    def backward(self, grad: Tensor, values: Tensor, terms: Tensor, *after: Tensor) -> list[Any]:
        """Completes the terms, and gives the gradients of the weight and the bias.

        With `after`, also that of the slopes, the peaks, and the gradient before the PReLU.
        """
        run, examples, channels = self._run, self._examples, self._channels
        sums, inner = empty(examples, norm.SUMS, channels), empty(*grad.shape) if after else None
        arguments = grad, values, terms, *(after or (None, None)), inner, sums, self._pixels
        run(norm.sum_gradient, examples, *arguments, **self._kind, residual=bool(after))
        more = (empty(channels), empty(examples, channels)) if after else (None, None)
        found = [empty(channels), empty(channels), *more]
        share = self._by_batch / (examples * self._pixels)
        run(norm.find_gradient_terms, 1, sums, terms, *found, examples, share, channels=channels)
        return [*found, inner] if after else found[:2]


@lru_cache(maxsize=256)
def _reads(window: Window, height: int, width: int, pooled: bool) -> tuple[Tensor, int, int]:
    """And the output's height and width. A pool's last window may hang over the edge."""
    if not pooled:
        reads = pixels_read(window, height, width)
        image = window.positions(0, height), window.positions(1, width)
        return torch.from_numpy(reads.astype(np.int32)), *image
    side = window.size[0]
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    pixels = np.pad(pixels, [(0, -height % side), (0, -width % side)], constant_values=-1)
    reads = pixels.reshape(len(pixels) // side, side, -1, side).swapaxes(1, 2)
    return torch.from_numpy(reads.copy()), *reads.shape[:2]


class _RealUnit:
    """A real convolution and its norm. If `pooled`, the window is that of a pool before a 1×1."""

    def __init__(self, window: Window, x: Tensor, filters: int, module: Any, pooled: bool) -> None:
        examples, channels, height, width = x.shape
        self._reads, *image = _reads(window, height, width, pooled)
        self.shape, self._module = (examples, *image, filters), module
        self._sizes = examples * image[0] * image[1], image[0] * image[1], height * width
        self._patches = real.Patches(channels, window.size[0] * window.size[1], pooled)
        self._kind = {"patches": self._patches, "filters": filters}

    def fits(self) -> bool:
        filters = self.shape[3]
        is_small = max(self._patches.size, filters) <= _MOST_ON_STACK
        return is_small and filters % LANES == 0 and self._sizes[0] > 1

    def forward(
        self, run: Runner, x: Tensor, weight: Tensor, *of_norm: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the values and terms of the norm."""
        values, chunks = empty(*self.shape), -(-self._sizes[0] // real.CHUNK)
        arguments = x, weight.permute(2, 3, 1, 0).contiguous(), self._reads, values, *self._sizes
        run(real.convolve, chunks, *arguments, **self._kind)
        self._norm = _Norm(run, self._module, values)
        out, terms = self._norm.forward(values, *of_norm)
        return out, values, terms

    def backward(
        self, run: Runner, grad: Tensor, saved: list[Tensor], to_input: Tensor | None, wanted: bool
    ) -> list[Any]:
        """Partial sums of the weight's gradient, if `wanted`, and the gradients of the norm."""
        x, weight, values, terms = saved
        to_norm = self._norm.backward(grad, values, terms)
        sums = empty(_PARTS, self._patches.stride, len(weight)) if wanted else None
        arrays = grad, values, terms, x, weight.contiguous(), self._reads, sums, to_input
        run(real.propagate, _PARTS, *arrays, _PARTS, *self._sizes, **self._kind)
        return [sums, *to_norm]


def _added_up(sums: Tensor | None, weight: Tensor) -> Tensor | None:
    if sums is None:
        return None
    filters, channels, *size = weight.shape
    total = sums.sum(0)[: weight.numel() // filters]
    return total.view(*size, channels, filters).permute(3, 2, 0, 1)


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unit: _RealUnit, x: Tensor, weight: Tensor, *of_norm: Tensor) -> Tensor:
        ctx.run, ctx.unit = stage_runner(), unit
        with ctx.run as run:
            out, *saved = unit.forward(run, _channels_last(x), weight, *of_norm)
        ctx.save_for_backward(x, weight, *saved)
        return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        x, *saved = ctx.saved_tensors
        saved, wanted = [_channels_last(x), *saved], ctx.needs_input_grad[2]
        with ctx.run as run:
            sums, *to_norm = ctx.unit.backward(run, _channels_last(grad), saved, None, wanted)
        return None, None, _added_up(sums, saved[1]), *to_norm


class _Plan(NamedTuple):
    layer: SignConvolution
    norm: nn.Module
    projection: _RealUnit | None


class _Residual(torch.autograd.Function):
    """Saves two bits an input, the counts as int16, and the shortcut."""

    @staticmethod
    def forward(ctx: Any, plan: _Plan, x: Tensor, *parameters: Tensor) -> Tensor:
        thresholds, weight, scale, bias, slopes, *of_projection = parameters
        ctx.run, ctx.plan, images = stage_runner(), plan, _channels_last(x)
        shortcut, projected = images, list[Tensor]()
        with ctx.run as run:
            counts, bits = plan.layer.forward(run, images, thresholds, weight, torch.int16)
            if plan.projection:
                shortcut, *projected = plan.projection.forward(run, images, *of_projection)
                projected = [shortcut, of_projection[0], *projected]
            ctx.norm = _Norm(run, plan.norm, counts)
            out, terms = ctx.norm.forward(counts, scale, bias, shortcut, slopes)
            ctx.save_for_backward(x, slopes, counts, terms, *bits, *projected)
            return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        layer, _, projection = ctx.plan
        x, slopes, counts, terms, *saved = ctx.saved_tensors
        images, bits = _channels_last(x), Bits(*saved[:3])
        shortcut, *projected = saved[3:] or [images]
        for_input, for_thresholds, for_weight = ctx.needs_input_grad[1:4]
        with ctx.run as run:
            found = ctx.norm.backward(_channels_last(grad), counts, terms, shortcut, slopes)
            *to_real, peaks, to_input = found
            rounded = layer.rounded(run, to_input, peaks, counts, terms)
            if projection:
                inner, to_input, wanted = to_input, empty(*images.shape), ctx.needs_input_grad[7]
                to_real += projection.backward(run, inner, [images, *projected], to_input, wanted)
            to_weight = layer.to_weight(run, rounded, bits) if for_weight else None
            if for_input or for_thresholds:
                sums = layer.to_input(run, rounded, bits, to_input, adds=True)
            to_input = _channels_first(to_input)
        if projection:
            to_real[3] = _added_up(to_real[3], projected[0])
        return None, to_input, sums.sum(0) if for_thresholds else None, to_weight, *to_real


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, module: nn.Module, x: Tensor, *parameters: Tensor) -> Tensor:
        weight, scale, bias, slopes = parameters
        ctx.run, images = stage_runner(), _channels_last(x)
        examples, height, width, channels = images.shape
        ctx.reads = _reads(_SAME_SIZE, height, width, False)[0]
        ctx.sizes = _PARTS, examples, height * width
        values, taps = empty(*images.shape), weight.reshape(channels, -1).T.contiguous()
        arrays = images, taps, ctx.reads, empty(_PARTS, height * width + 1, channels), values
        with ctx.run as run:
            run(depthwise.convolve, _PARTS, *arrays, *ctx.sizes, channels=channels)
            ctx.norm = _Norm(run, module, values)
            out, terms = ctx.norm.forward(values, scale, bias, images, slopes)
            ctx.save_for_backward(x, taps, slopes, values, terms)
            return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        x, taps, slopes, values, terms = ctx.saved_tensors
        images, channels = _channels_last(x), len(slopes)
        spare, sums = empty(_PARTS, ctx.sizes[2] + 1, channels), empty(_PARTS, *taps.shape)
        with ctx.run as run:
            found = ctx.norm.backward(_channels_last(grad), values, terms, images, slopes)
            *to_real, _, to_input = found
            arrays = to_input, values, terms, images, taps, ctx.reads, spare, sums
            run(depthwise.propagate, _PARTS, *arrays, *ctx.sizes, channels=channels)
        return None, _channels_first(to_input), sums.sum(0).T.reshape(channels, 1, 3, 3), *to_real


def _is_bare(module: nn.Module, *kinds: type) -> bool:
    """Whether calling it would run its class's `forward`, and nothing else."""
    hooks = module._forward_hooks or module._forward_pre_hooks
    hooks = hooks or module._backward_hooks or module._backward_pre_hooks
    return type(module) in kinds and not (hooks or "forward" in vars(module))


def _takes(x: Tensor) -> bool:
    is_plain = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32
    return is_plain and x.dim() == 4 and x.numel() > 0 and not torch_module._has_any_global_hook()


def _are_floats(shape: tuple[int, ...], *tensors: Tensor | None) -> bool:
    return all(
        t is not None and t.is_cpu and t.dtype == torch.float32 and t.shape == shape
        for t in tensors
    ) and (len(shape) > 1 or all(t.is_contiguous() for t in tensors if t is not None))


def _is_norm(module: Any, channels: int) -> bool:
    if not (_is_bare(module, nn.BatchNorm2d, CountNorm) and module.track_running_stats):
        return False
    arrays = module.weight, module.bias, module.running_mean, module.running_var
    return _are_floats((channels,), *arrays) and module.num_batches_tracked.dtype == torch.int64


def _window_of(conv: Any, x: Tensor, *kinds: type) -> Window | None:
    """Of a convolution with no groups and no bias, which can take x."""
    if not _is_bare(conv, *kinds) or conv.bias is not None or isinstance(conv.padding, str):
        return None
    shape = conv.out_channels, x.shape[1], *conv.kernel_size
    if conv.groups > 1 or conv.padding_mode != "zeros" or not _are_floats(shape, conv.weight):
        return None
    window = window_of(conv.kernel_size, conv.stride, conv.padding, conv.dilation)
    return window if min(map(window.positions, (0, 1), x.shape[2:])) > 0 else None


def fused_stem(x: Tensor, conv: Any, module: Any, activation: nn.Module) -> Tensor | None:
    """`module(conv(x))`, for an x that needs no gradient."""
    if not (_takes(x) and not x.requires_grad and _is_bare(activation, nn.Identity)):
        return None
    if not (
        (window := _window_of(conv, x, nn.Conv2d, WhitenedConv2d))
        and _is_norm(module, conv.out_channels)
    ):
        return None
    unit = _RealUnit(window, x, conv.out_channels, module, pooled=False)
    weight = conv.filters() if type(conv) is WhitenedConv2d else conv.weight
    return _Stem.apply(unit, x, weight, module.weight, module.bias) if unit.fits() else None


def fused_depthwise(x: Tensor, conv: Any, module: Any, activation: Any) -> Tensor | None:
    """`activation(module(conv(x)) + x)`, for a 3×3 filter on each channel."""
    if not (_takes(x) and _is_bare(conv, nn.Conv2d) and _is_bare(activation, PReLU)):
        return None
    channels, form = x.shape[1], (conv.stride, conv.padding, conv.dilation, conv.padding_mode)
    is_known = (
        form == ((1, 1), (1, 1), (1, 1), "zeros")
        and conv.groups == channels
        and conv.bias is None
        and _are_floats((channels, 1, 3, 3), conv.weight)
        and _are_floats((channels,), activation.weight)
        and _is_norm(module, channels)
    )
    if not is_known or channels % LANES or x.numel() == channels:
        return None
    return _Depthwise.apply(module, x, conv.weight, module.weight, module.bias, activation.weight)


def _projection(x: Tensor, shortcut: Any) -> tuple[_RealUnit, list[Tensor]] | None:
    if not (_is_bare(shortcut, nn.Sequential) and len(shortcut) == 3):
        return None
    pool, conv, module = shortcut
    if not (_is_bare(pool, nn.AvgPool2d) and isinstance(side := pool.kernel_size, int)):
        return None
    if (pool.stride, pool.padding, pool.ceil_mode, pool.divisor_override) != (side, 0, True, None):
        return None
    if _window_of(conv, x, nn.Conv2d) != Window() or not _is_norm(module, conv.out_channels):
        return None
    unit = _RealUnit(Window((side, side)), x, conv.out_channels, module, pooled=True)
    return (unit, [conv.weight, module.weight, module.bias]) if unit.fits() else None


def fused_residual(
    x: Tensor, threshold: Any, conv: Any, module: Any, shortcut: Any, activation: Any
) -> Tensor | None:
    """`activation(module(conv(threshold(x))) + shortcut(x))`."""
    if not (_takes(x) and (window := _window_of(conv, x, BoolConv2d, LatentConv2d))):
        return None
    (examples, channels, *image), filters = x.shape, conv.out_channels
    layer = sign_convolution(window, (examples, *image, channels), filters)
    is_known = (
        conv.binarize_input
        and not (conv._softened or conv.threshold or conv.gain)
        and _is_bare(threshold, Shift)
        and threshold.dim == 1
        and _are_floats((channels,), threshold.bias)
        and _is_bare(activation, PReLU)
        and _are_floats((filters,), activation.weight)
        and _is_norm(module, filters)
    )
    is_narrow = channels * layer.sizes.taps <= _MOST_IN_INT16
    if not (is_known and is_narrow and layer.fits() and examples * layer.pixels > 1):
        return None
    projection, of_projection = _projection(x, shortcut) or (None, [])
    if not (projection or _is_bare(shortcut, nn.Identity)):
        return None
    added = projection.shape[1:] if projection else (*image, channels)
    if added != (*layer.image, filters):
        return None
    parameters = threshold.bias, conv._signs(), module.weight, module.bias, activation.weight
    plan = _Plan(layer, module, projection)
    return _Residual.apply(plan, x, *parameters, *of_projection)
