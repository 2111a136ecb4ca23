"""The product of sign(x) with ±1 weights, on the tuned path and the plain one.

Both give exact counts and share one backward pass in one memory layout, so they agree to the bit.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from boldsam.nn import _ops
from boldsam.nn._backend import use_kernels
from boldsam.nn._sign import window_sign

# Below this many weights a tap in each group, most of every vector would be padding.
_LEAST_GROUP = 128


class Geometry(NamedTuple):
    """A convolution's settings. The defaults also describe a dense layer."""

    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous()


def _channels_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


def _gradients(ctx: Any, grad: Tensor, signs: Tensor, weight: Tensor) -> tuple[Any, Any]:
    """`grad`, `signs` and the first result have their channels in the last dimension."""
    for_input, for_weight = ctx.needs_input_grad[:2]
    grad, signs, weight = (t.to(ctx.dtype) for t in (grad.contiguous(), signs, weight))
    with torch.autocast(grad.device.type, enabled=False):
        if weight.dim() == 2:
            return grad @ weight if for_input else None, grad.T @ signs if for_weight else None
        stride, padding, dilation, groups = ctx.geometry
        to_input, to_weight, _ = torch.ops.aten.convolution_backward(
            _channels_first(grad),
            _channels_first(signs),
            weight,
            None,
            stride,
            padding,
            dilation,
            False,
            (0, 0),
            groups,
            (for_input, for_weight, False),
        )
    return _channels_last(to_input) if for_input else None, to_weight if for_weight else None


class _PlainProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, signs: Tensor, weight: Tensor, geometry: Geometry, dtype: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(signs, weight)
        ctx.geometry, ctx.dtype = geometry, dtype
        with torch.autocast(signs.device.type, enabled=False):
            exact = weight.to(signs.dtype)
            if weight.dim() == 2:
                return F.linear(signs, exact)
            # Winograd and FFT convolutions round; the true counts are whole numbers.
            counts = F.conv2d(_channels_first(signs), exact, None, *geometry)
            return _channels_last(counts).round()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return *_gradients(ctx, grad, *ctx.saved_tensors), None, None


class _PackedProduct(torch.autograd.Function):
    """Saves two bits an input for backward: its sign, and whether the gradient passes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, geometry: Geometry, dtype: torch.dtype
    ) -> Tensor:
        counts, signs, window = _ops.xnor_product(x, weight, *geometry)
        ctx.save_for_backward(signs, window, weight)
        ctx.geometry, ctx.dtype = geometry, dtype
        return counts

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        bits, window, weight = ctx.saved_tensors
        signs = _ops.unpack_signs(bits, weight.shape[1], ctx.dtype)
        to_input, to_weight = _gradients(ctx, grad, signs, weight)
        if to_input is not None and torch.is_grad_enabled():  # create_graph=True
            passes = _ops.unpack_signs(window, weight.shape[1], ctx.dtype) > 0
            to_input = torch.where(passes, to_input, 0)
        elif to_input is not None:
            _ops.keep_where_(to_input, window)
        return to_input, to_weight, None, None


def sign_product(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Counts for x of [rows, features] or [batch, channels, height, width].

    Under autocast they stay float32, since bfloat16 would round 1302 to 1304, and only the
    backward pass runs at the lower precision.
    """
    device = x.device.type
    autocast = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
    keep_layout = x.dim() == 4 and not _wants_channels_last(x, weight)
    x = _channels_last(x)
    if autocast:
        x = x.float()
    groups = geometry.groups
    fills_vectors = groups == 1 or weight.shape[1] * weight.shape[0] // groups >= _LEAST_GROUP
    if use_kernels(x, weight) and fills_vectors and x.numel() > 0:
        counts = _PackedProduct.apply(x, weight, geometry, dtype)
    else:
        signs = window_sign(x).to(torch.float32 if autocast else weight.dtype)
        counts = _PlainProduct.apply(signs, weight, geometry, dtype)
    counts = _channels_first(counts)
    return counts.contiguous() if keep_layout else counts


def _wants_channels_last(x: Tensor, weight: Tensor) -> bool:
    """torch's own rule for a convolution's output, which a caller's `view` relies on."""
    return not (x.is_contiguous() and weight.is_contiguous())
