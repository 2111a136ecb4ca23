"""The product of sign(x) with ±1 weights, by the compiled kernels or by plain torch.

Both give exact counts. Their gradients are sums of the same terms, though a large layer's are added
in another order. An input of two bits gives an exact count of thirds, which is then scaled.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from boldsam._core.cpu import cpu_features
from boldsam._core.levels import EDGE
from boldsam.backends import _ops
from boldsam.backends._rounded import rounded_product
from boldsam.backends.modes import is_exporting, is_rounding, use_kernels
from boldsam.backends.signs import hard_sign, whole_levels, window_sign

# Below this many weights a tap in each group, most of every vector would be padding.
_LEAST_GROUP = 128
# Below any of these, tables of signed sums cost more to fill than they save.
_LEAST_BATCH, _LEAST_FILTERS, _LEAST_FAN_IN, _LEAST_TERMS = 16, 16, 128, 1 << 24
_HAS_MATRIX_UNIT = "amx-bf16" in cpu_features()


class Geometry(NamedTuple):
    """A convolution's settings. The defaults also describe a dense layer."""

    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    def steps(self) -> tuple[int, ...]:
        return *self.stride, *self.padding, *self.dilation


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous()


def _channels_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


def _gradients(ctx: Any, grad: Tensor, signs: Tensor, weight: Tensor) -> tuple[Any, Any]:
    """Return the gradients of the input and the weight, computed by torch.

    `grad`, `signs` and the input's gradient have their channels in the last dimension.
    """
    for_input, for_weight = ctx.needs_input_grad[:2]
    grad, signs, weight = (t.to(ctx.dtype) for t in (grad.contiguous(), signs, weight))
    with torch.autocast(grad.device.type, enabled=False):
        if weight.dim() == 2:
            return grad @ weight if for_input else None, grad.T @ signs if for_weight else None
        tensors = _channels_first(grad), _channels_first(signs), weight
        settings = *ctx.geometry[:3], False, (0, 0), ctx.geometry.groups  # It is not transposed.
        wanted = for_input, for_weight, False
        found = torch.ops.aten.convolution_backward(*tensors, None, *settings, wanted)
    return _channels_last(found[0]) if for_input else None, found[1] if for_weight else None


class _PlainProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, signs: Tensor, weight: Tensor, geometry: Geometry, dtype: torch.dtype, bits: int
    ) -> Tensor:
        ctx.save_for_backward(signs, weight)
        ctx.geometry, ctx.dtype = geometry, dtype
        with torch.autocast(signs.device.type, enabled=False):
            exact = weight.to(signs.dtype)
            whole = signs if bits == 1 else (signs * 3).round()
            if weight.dim() == 2:
                counts = F.linear(whole, exact)
            else:  # Winograd and FFT convolutions round; the true counts are whole numbers.
                counts = F.conv2d(_channels_first(whole), exact, None, *geometry)
                counts = _channels_last(counts).round()
            return counts if bits == 1 else counts * (1 / 3)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return *_gradients(ctx, grad, *ctx.saved_tensors), None, None, None


class _PackedProduct(torch.autograd.Function):
    """Multiplies by XNOR and popcount, and saves only an input's bits, and whether |x| <= 1."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, geometry: Geometry, dtype: torch.dtype, bits: int
    ) -> Tensor:
        settings = weight, geometry.steps(), geometry.groups
        counts, high, window, packed = _ops.xnor_product(x, *settings)
        planes = [high]
        if bits == 2:
            of_low, low, _, _ = _ops.xnor_product(x - EDGE * hard_sign(x), *settings)
            counts, planes = _weighted([counts, of_low]), [high, low]
        ctx.save_for_backward(window, packed, weight, *planes)
        ctx.geometry, ctx.dtype = geometry, dtype
        return counts

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        window, packed, weight, *planes = ctx.saved_tensors
        channels = weight.shape[1]
        if _tables_pay(ctx, grad, weight):
            to_input, to_weight = _tabled_gradients(ctx, grad.contiguous(), planes, packed, weight)
        else:
            signs = _weighted([_ops.unpack_signs(bits, channels, ctx.dtype) for bits in planes])
            to_input, to_weight = _gradients(ctx, grad, signs, weight)
        if to_input is not None and torch.is_grad_enabled():  # create_graph=True
            to_input = torch.where(_ops.unpack_signs(window, channels, ctx.dtype) > 0, to_input, 0)
        elif to_input is not None:
            _ops.keep_where_(to_input, window)
        return to_input, to_weight, None, None, None


def _weighted(planes: list[Tensor]) -> Tensor:
    """Combine what each plane of signs gave into what the activations themselves give."""
    return planes[0] if len(planes) == 1 else (2 * planes[0] + planes[1]) * (1 / 3)


def _tables_pay(ctx: Any, grad: Tensor, weight: Tensor) -> bool:
    """Tell whether tables of signed sums give this layer's gradients faster than torch does.

    They do under autocast too, unless the CPU has a matrix unit.
    """
    fan_in = weight.numel() // len(weight)
    return (
        not torch.is_grad_enabled()  # The kernels have no second derivative.
        and not (_HAS_MATRIX_UNIT and ctx.dtype == torch.bfloat16)
        and ctx.geometry.groups == 1
        and len(grad) >= _LEAST_BATCH
        and len(weight) >= _LEAST_FILTERS
        and fan_in >= _LEAST_FAN_IN
        and grad.numel() * fan_in >= _LEAST_TERMS
    )


def _tabled_gradients(
    ctx: Any, grad: Tensor, planes: list[Tensor], packed: Tensor, weight: Tensor
) -> tuple[Any, Any]:
    for_input, for_weight = ctx.needs_input_grad[:2]
    steps, shape = ctx.geometry.steps(), (*planes[0].shape[:-2], weight.shape[1])
    by_plane = [_ops.weight_gradient(grad, bits, weight, steps) for bits in planes if for_weight]
    return (
        _ops.input_gradient(grad, packed, weight, shape, steps) if for_input else None,
        _weighted(by_plane) if for_weight else None,
    )


def sign_product(x: Tensor, weight: Tensor, geometry: Geometry, bits: int = 1) -> Tensor:
    """Multiply sign(x), or its level of two `bits`, by ±1 weights.

    x is [rows, features] or [batch, channels, h, w]. Under autocast the counts stay float32, since
    bfloat16 would round 1302 to 1304. Only the backward pass may run at the lower precision.
    """
    if is_exporting():
        x = hard_sign(x) if bits == 1 else whole_levels(x)
        counts = F.linear(x, weight) if x.dim() == 2 else F.conv2d(x, weight, None, *geometry)
        # ONNX Runtime would fold a factor into the weights, whose sums would then be inexact.
        return counts if bits == 1 else counts / 3
    device = x.device.type
    autocast = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
    keep_layout = x.dim() == 4 and not _wants_channels_last(x, weight)
    x = _channels_last(x)
    if autocast:
        x = x.float()
    groups = geometry.groups
    fills_vectors = groups == 1 or weight.shape[1] * weight.shape[0] // groups >= _LEAST_GROUP
    may_round = is_rounding() and groups == 1 and use_kernels(x, weight)
    if may_round and (rounded := rounded_product(x, weight, bits, *geometry[:3])) is not None:
        counts = rounded
    elif use_kernels(x, weight) and fills_vectors and x.numel() > 0:
        counts = _PackedProduct.apply(x, weight, geometry, dtype, bits)
    else:
        signs = window_sign(x, bits).to(torch.float32 if autocast else weight.dtype)
        counts = _PlainProduct.apply(signs, weight, geometry, dtype, bits)
    counts = _channels_first(counts)
    return counts.contiguous() if keep_layout else counts


def _wants_channels_last(x: Tensor, weight: Tensor) -> bool:
    """Tell whether torch's convolution would put the channels last. A `view` may rely on that."""
    return not (x.is_contiguous() and weight.is_contiguous())
