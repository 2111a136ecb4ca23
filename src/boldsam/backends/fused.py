"""Runs of layers as one autograd step each, which makes few trips through memory.

The public functions take tensors whose types and shapes `nn` has checked, and batch norms as
modules. Each returns None for sizes that the stages cannot serve.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.backends._fused_norm import Norm
from boldsam.backends._rounded import (
    Bits,
    SignConvolution,
    empty,
    refuse_second_derivative,
    sign_convolution,
)
from boldsam.backends.modes import stage_runner
from boldsam.kernels.convolution import Window, pixels_read
from boldsam.kernels.fused import depthwise, pool, real
from boldsam.kernels.fused.stage import LANES, Runner

# Partial sums of a real weight's gradient. It is fixed, so that threads change no result.
_PARTS = 16
_MOST_IN_INT16 = 2**15 - 1
# A thread keeps a chunk of patches and of outputs on its stack.
_MOST_ON_STACK = 4096


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def _channels_first(x: Tensor) -> Tensor:
    """Move the channels to dimension 1, and detach, so that a caller may change it in place."""
    return x.permute(0, 3, 1, 2).detach()


@lru_cache(maxsize=256)
def _reads(window: Window, height: int, width: int, pooled: bool) -> tuple[Tensor, int, int]:
    """Return the input pixels that each output pixel reads, and the output's height and width.

    A pool's last window may hang over the edge.
    """
    if not pooled:
        reads = pixels_read(window, height, width)
        image = window.positions(0, height), window.positions(1, width)
        return torch.from_numpy(reads.astype(np.int32)), *image
    side = window.size[0]
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    pixels = np.pad(pixels, [(0, -height % side), (0, -width % side)], constant_values=-1)
    reads = pixels.reshape(len(pixels) // side, side, -1, side).swapaxes(1, 2)
    return torch.from_numpy(reads.copy()), *reads.shape[:2]


class RealUnit:
    """Runs a real convolution and its norm. If `pooled`, it is a 1×1 after a pool of `window`."""

    def __init__(
        self, x: Tensor, window: Window, weight: Tensor, module: Any, pooled: bool
    ) -> None:
        (examples, channels, height, width), filters = x.shape, len(weight)
        self.parameters = weight, module.weight, module.bias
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
        """Return the output, the convolution's own output, and the norm's terms."""
        values, chunks = empty(*self.shape), -(-self._sizes[0] // real.CHUNK)
        arguments = x, weight.permute(2, 3, 1, 0).contiguous(), self._reads, values, *self._sizes
        run(real.convolve, chunks, *arguments, **self._kind)
        self._norm = Norm(run, self._module, values)
        out, terms = self._norm.forward(values, *of_norm)
        return out, values, terms

    def backward(
        self, run: Runner, grad: Tensor, saved: list[Tensor], to_input: Tensor | None, wanted: bool
    ) -> list[Any]:
        """Return partial sums of the weight's gradient, if `wanted`, and the norm's gradients."""
        x, weight, values, terms = saved
        to_norm = self._norm.backward(grad, values, terms)[:2]
        sums = empty(_PARTS, self._patches.stride, len(weight)) if wanted else None
        arrays = grad, values, terms, x, weight.contiguous(), self._reads, sums, to_input
        run(real.propagate, _PARTS, *arrays, _PARTS, *self._sizes, **self._kind)
        return [sums, *to_norm]


class Given:
    """Stands for a shortcut that was computed outside the fused step, in place of a `RealUnit`."""

    def __init__(self, added: Tensor) -> None:
        self.parameters, self.shape = (added,), (len(added), *added.shape[2:], added.shape[1])

    def fits(self) -> bool:
        return True

    def forward(self, run: Runner, x: Tensor, added: Tensor) -> tuple[Tensor]:
        return (_channels_last(added),)

    def backward(self, run: Runner, grad: Tensor, *_: Any) -> list[Any]:
        return [_channels_first(grad)]


def _added_up(sums: Tensor | None, weight: Tensor) -> Tensor | None:
    """Add up the partial sums of a real weight's gradient, into the weight's shape."""
    if sums is None:
        return None
    filters, channels, *size = weight.shape
    total = sums.sum(0)[: weight.numel() // filters]
    return total.view(*size, channels, filters).permute(3, 2, 0, 1)


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unit: RealUnit, x: Tensor, weight: Tensor, *of_norm: Tensor) -> Tensor:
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
    projection: RealUnit | Given | None


class _Residual(torch.autograd.Function):
    """The step of `residual`. It saves the input's bits, int16 counts, and the shortcut."""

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
            ctx.norm = Norm(run, plan.norm, counts, 1 / plan.layer.top)
            out, terms = ctx.norm.forward(counts, scale, bias, shortcut, slopes)
            ctx.save_for_backward(x, slopes, counts, terms, *bits, *projected)
            return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        layer, _, projection = ctx.plan
        x, slopes, counts, terms, *saved = ctx.saved_tensors
        images, bits = _channels_last(x), Bits(*saved[:4])
        shortcut, *projected = saved[4:] or [images]
        for_input, for_thresholds, for_weight = ctx.needs_input_grad[1:4]
        with ctx.run as run:
            found = ctx.norm.backward(_channels_last(grad), counts, terms, shortcut, slopes)
            *to_real, peaks, inner = found
            rounded = layer.rounded(run, inner, peaks, counts, terms)
            # The gradient that came in is not ours to overwrite.
            to_input = empty(*images.shape) if projection or slopes is None else inner
            added = inner
            if projection:
                wanted, added = ctx.needs_input_grad[7], to_input
                to_real += projection.backward(run, inner, [images, *projected], to_input, wanted)
            to_weight = layer.to_weight(run, rounded, bits) if for_weight else None
            if for_input or for_thresholds:
                added = None if isinstance(projection, Given) else added
                sums = layer.to_input(run, rounded, bits, to_input, added)
            to_input = _channels_first(to_input)
        if isinstance(projection, RealUnit):
            to_real[3] = _added_up(to_real[3], projected[0])
        return None, to_input, sums.sum(0) if for_thresholds else None, to_weight, *to_real


@lru_cache(maxsize=256)
def _readers(window: Window, height: int, width: int) -> Tensor:
    """Return the output pixel that reads each input pixel through each tap, last tap first."""
    reads = pixels_read(window, height, width)
    readers = np.full((height * width, reads.shape[1]), -1, np.int32)
    pixels, taps = np.nonzero(reads >= 0)
    readers[reads[pixels, taps], -1 - taps] = pixels
    return torch.from_numpy(readers)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[Window, Any, int], x: Tensor, *others: Tensor) -> Tensor:
        (window, module, largest), (weight, scale, bias, slopes, added) = settings, others
        ctx.run, images = stage_runner(), _channels_last(x)
        shortcut = images if added is None else _channels_last(added)
        examples, height, width, channels = images.shape
        reads, *image = _reads(window, height, width, False)
        ctx.readers = _readers(window, height, width)
        ctx.sizes = _PARTS, examples, len(reads), height * width
        values, taps = empty(examples, *image, channels), empty(depthwise.TAPS + 1, channels)
        arrays = images, taps, reads, empty(_PARTS, height * width + 1, channels), values
        with ctx.run as run:
            run(depthwise.arrange, channels, weight.contiguous(), taps, channels, largest=largest)
            run(depthwise.convolve, _PARTS, *arrays, *ctx.sizes, channels=channels)
            ctx.norm = Norm(run, module, values)
            out, terms = ctx.norm.forward(values, scale, bias, shortcut, slopes)
            ctx.save_for_backward(x, taps, slopes, values, terms, added)
            return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        x, taps, slopes, values, terms, added = ctx.saved_tensors
        images, channels, adds = _channels_last(x), len(slopes), added is None
        shortcut = images if adds else _channels_last(added)
        spare = empty(_PARTS, ctx.sizes[2] + 1, channels)
        sums, to_weight = empty(_PARTS, depthwise.TAPS, channels), empty(channels, 1, 3, 3)
        with ctx.run as run:
            found = ctx.norm.backward(_channels_last(grad), values, terms, shortcut, slopes)
            *to_real, _, inner = found
            to_input = inner if adds else empty(*images.shape)
            arrays = inner, values, terms, images, taps, ctx.readers, spare, to_input, sums
            run(depthwise.propagate, _PARTS, *arrays, *ctx.sizes, channels=channels, adds=adds)
            run(depthwise.add_up, channels // LANES, sums, taps, to_weight, _PARTS, channels)
        to_added = None if adds else _channels_first(inner)
        return None, _channels_first(to_input), to_weight, *to_real, to_added


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, side: int, width: int) -> Tensor:
        examples, *size, channels = ctx.shape = (images := _channels_last(x)).shape
        ctx.reads, *image = _reads(Window((side, side)), *size, True)
        ctx.run, ctx.sizes = stage_runner(), (math.prod(image), math.prod(size))
        ctx.kind = {"channels": channels, "width": width, "taps": side * side}
        out = empty(examples, *image, width)
        with ctx.run as run:
            run(pool.average, examples, images, ctx.reads, out, *ctx.sizes, **ctx.kind)
        return _channels_first(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        arrays = _channels_last(grad), ctx.reads, (to_input := empty(*ctx.shape))
        with ctx.run as run:
            run(pool.propagate, len(grad), *arrays, *ctx.sizes, **ctx.kind)
        return _channels_first(to_input), None, None


def pooled(x: Tensor, side: int, width: int) -> Tensor | None:
    """Average windows of `side` × `side` pixels, and repeat the channels until they are `width`."""
    fits = x.shape[1] % LANES == width % LANES == 0 and width >= x.shape[1]
    return _Pool.apply(x, side, width) if fits else None


def stem(x: Tensor, window: Window, weight: Tensor, batch_norm: Any) -> Tensor | None:
    """Compute a real convolution and its norm, for an x that needs no gradient."""
    unit = RealUnit(x, window, weight, batch_norm, pooled=False)
    return _Stem.apply(unit, x, *unit.parameters) if unit.fits() else None


def filtered(
    x: Tensor,
    window: Window,
    weight: Tensor,
    largest: int,
    batch_norm: Any,
    added: Tensor | None,
    slopes: Tensor,
) -> Tensor | None:
    """Compute prelu(norm(conv(x)) + x), for a real 3×3 filter on each channel, or add `added`.

    Unless `largest` is 0, each filter is first scaled to reach that size, and rounded.
    """
    shape = *x.shape[:2], *map(window.positions, (0, 1), x.shape[2:])
    fits = window.size == (3, 3) and (x if added is None else added).shape == shape
    if not fits or shape[1] % LANES or math.prod(shape) == shape[1]:
        return None
    parameters = weight, batch_norm.weight, batch_norm.bias, slopes
    return _Depthwise.apply((window, batch_norm, largest), x, *parameters, added)


def residual(
    x: Tensor,
    thresholds: Tensor | None,
    bits: int,
    window: Window,
    signs: Tensor,
    batch_norm: Any,
    projection: RealUnit | Given | None,
    slopes: Tensor | None,
) -> Tensor | None:
    """Compute prelu(norm(conv(sign(x + thresholds))) + x), or add `projection` of x instead.

    With two `bits`, four levels take the place of the sign. Without `slopes` there is no PReLU.
    """
    (examples, channels, *image), filters = x.shape, len(signs)
    layer = sign_convolution(window, (examples, *image, channels), filters, bits)
    added = projection.shape[1:] if projection else (*image, channels)
    fits = layer.fits() and (not projection or projection.fits()) and examples * layer.pixels > 1
    largest = channels * layer.sizes.taps * layer.top
    if not fits or largest > _MOST_IN_INT16 or added != (*layer.image, filters):
        return None
    parameters = thresholds, signs, batch_norm.weight, batch_norm.bias, slopes
    plan = _Plan(layer, batch_norm, projection)
    return _Residual.apply(plan, x, *parameters, *(projection.parameters if projection else ()))
