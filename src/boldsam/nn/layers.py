"""Dense and convolutional layers with ±1 weights: Boolean, or latent for STE."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from boldsam.backends.product import Geometry, sign_product
from boldsam.backends.signs import hard_sign, through_sign
from boldsam.errors import InputError
from boldsam.nn._integrity import holds_bits, name_in_model, not_bits
from boldsam.nn._sign import Sign
from boldsam.nn.per_channel import along

_Size = int | tuple[int, ...]


class BooleanLayer(nn.Module):
    """The base of layers whose weight holds exactly ±1."""

    weight: Tensor

    def reset_parameters(self) -> None:
        """Take the signs of the float layer's draw, so that one seed starts all kinds alike."""
        super().reset_parameters()  # type: ignore[misc]
        with torch.no_grad():
            self.weight.copy_(hard_sign(self.weight))

    def _signs(self) -> Tensor:
        # Off the CPU a check waits for the device, so training goes without it there.
        affordable = self.weight.is_cpu or not (self.training or self.weight.is_meta)
        if affordable and not torch.compiler.is_compiling() and not holds_bits(self.weight):
            raise not_bits(name_in_model(self), self.weight)
        return self.weight

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        incoming = state_dict.get(f"{prefix}weight")
        if isinstance(incoming, Tensor) and not incoming.is_meta and not holds_bits(incoming):
            raise not_bits(f"'{prefix}weight'", incoming)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LatentLayer(nn.Module):
    """The base of layers that keep a real weight, and multiply by its sign."""

    weight: Tensor

    def _signs(self) -> Tensor:
        # Clipping here, not in the optimizer, lets any stock optimizer train the layer.
        if self.training and torch.is_grad_enabled():
            with torch.no_grad():
                self.weight.clamp_(-1, 1)
        return through_sign(self.weight)


BINARY = (BooleanLayer, LatentLayer)


def as_latent(bits: Tensor) -> Tensor:
    """Return latent weights of these signs, about as easy to flip as those of a new layer."""
    return bits * bits[0].numel() ** -0.5


def _must_be_called(layer: nn.Module, arguments: Any) -> None:
    """Do nothing. Without a hook, `nn.TransformerEncoderLayer` would bypass the layer's forward."""


class _SignLayer(nn.Module):
    """The forward pass that all binary layers share: threshold, sign, product, gain and bias.

    Only a layer that `convert` made has a threshold and a gain.
    """

    _signs: Any
    bias: Any
    binarize_input: bool
    _channel_dim: int
    _softened = False
    activation_bits = 1

    def _configure(self, binarize_input: bool, activation_bits: int) -> None:
        if activation_bits not in (1, 2):
            raise InputError(f"activation_bits must be 1 or 2, not {activation_bits!r}")
        if activation_bits == 2 and not binarize_input:
            raise InputError("activation_bits=2 rounds the input, so it needs binarize_input=True")
        self.binarize_input, self.activation_bits = binarize_input, int(activation_bits)
        self.threshold: nn.Module | None = None
        self.gain: Any = None

    def forward(self, input: Tensor) -> Tensor:
        x = self._before(input)
        if self.binarize_input and not self._softened:
            y = self._counts(x)
        else:
            x = F.hardtanh(x) if self.binarize_input else x
            if self.gain is None:
                return self._product(x, self.bias)
            y = self._product(x, None)
        y = y if self.gain is None else self.gain(y)
        return y if self.bias is None else y + along(self.bias, y, self._channel_dim)

    def _before(self, x: Tensor) -> Tensor:
        return x if self.threshold is None or not self.binarize_input else self.threshold(x)

    def _counts(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _misfit(self, shape: Sequence[int]) -> InputError:
        return InputError(f"{self} cannot take an input of shape {tuple(shape)}")

    def extra_repr(self) -> str:
        bits = ", activation_bits=2" if self.activation_bits == 2 else ""
        return f"{super().extra_repr()}, binarize_input={self.binarize_input}{bits}"


class _SignLinear(_SignLayer, nn.Linear):
    _channel_dim = -1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool = True,
        activation_bits: int = 1,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._configure(binarize_input, activation_bits)
        self.register_forward_pre_hook(_must_be_called)

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(x, self._signs(), bias)

    def _counts(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise self._misfit(x.shape)
        rows = x.reshape(-1, self.in_features)
        counts = sign_product(rows, self._signs(), Geometry(), self.activation_bits)
        return counts.view(*x.shape[:-1], self.out_features)


class _SignConvolution(_SignLayer, _ConvNd):
    """A binary convolution. A 1-D one runs as a 2-D one over a single row."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size = 1,
        padding: str | _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        bias: bool = False,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool = True,
        activation_bits: int = 1,
    ) -> None:
        stock: Any = super().__init__
        geometry = (kernel_size, stride, padding, dilation, groups)
        stock(in_channels, out_channels, *geometry, bias, padding_mode, device, dtype)
        if min(*self.kernel_size, *self.stride, *self.dilation) < 1 or (
            min(self._reversed_padding_repeated_twice) < 0
        ):
            raise InputError("size, stride and dilation must be at least 1, and padding at least 0")
        self._configure(binarize_input, activation_bits)

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self._conv_forward(x, self._signs(), bias)

    def _counts(self, x: Tensor) -> Tensor:
        if x.dim() == -self._channel_dim:
            return self._counts(x[None])[0]
        self._check_shape(x)
        left, right, top, bottom = (*self._reversed_padding_repeated_twice, 0, 0)[:4]
        if self.padding_mode != "zeros":
            x = F.pad(x, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            left = right = top = bottom = 0
        signs, is_1d = self._signs(), x.dim() == 3
        if is_1d:
            x, signs = x.unsqueeze(2), signs.unsqueeze(2)
        stride, dilation = (1, *self.stride)[-2:], (1, *self.dilation)[-2:]
        geometry = Geometry(stride, (bottom, right), dilation, self.groups)
        counts = sign_product(x, signs, geometry, self.activation_bits)
        if (top, left) != (bottom, right):  # padding="same" with an even size pads less in front.
            counts = counts[:, :, bottom - top :, right - left :].clone()
        return counts.squeeze(2) if is_1d else counts

    def _check_shape(self, x: Tensor) -> None:
        if x.dim() != 1 - self._channel_dim or x.shape[1] != self.in_channels:
            raise self._misfit(x.shape)
        pads = self._reversed_padding_repeated_twice[::-1]
        for axis, size in enumerate(self.kernel_size):
            padded = x.shape[2 + axis] + pads[2 * axis] + pads[2 * axis + 1]
            if padded <= self.dilation[axis] * (size - 1):
                raise self._misfit(x.shape)


class _SignConv1d(_SignConvolution, nn.Conv1d):
    _channel_dim = -2


class _SignConv2d(_SignConvolution, nn.Conv2d):
    _channel_dim = -3


class BoolLinear(BooleanLayer, _SignLinear):
    """`nn.Linear` with weights of exactly ±1, for `BOLD`, `BOLDSAM` or `Bop` to flip.

    The bias is real, and off by default. With `binarize_input` the layer takes the sign of its
    input, as `Sign()` does, and returns whole-number counts. With `activation_bits=2` it takes the
    nearest of −1, −1/3, 1/3 and 1 instead, and returns whole numbers of thirds.
    """


class BoolConv1d(BooleanLayer, _SignConv1d):
    """`nn.Conv1d` with weights of exactly ±1. See `BoolConv2d`."""


class BoolConv2d(BooleanLayer, _SignConv2d):
    """`nn.Conv2d` with weights of exactly ±1. See `BoolLinear`. Zero padding adds 0 to a count."""


class LatentLinear(LatentLayer, _SignLinear):
    """The straight-through twin of `BoolLinear`, for any stock optimizer.

    It uses the sign of real weights, and each training pass first clips them to [−1, 1].
    """


class LatentConv1d(LatentLayer, _SignConv1d):
    """The straight-through twin of `BoolConv1d`. See `LatentLinear`."""


class LatentConv2d(LatentLayer, _SignConv2d):
    """The straight-through twin of `BoolConv2d`. See `LatentLinear`."""


def has_stock_forward(layer: nn.Module) -> bool:
    """Tell whether a binary layer is unchanged by any subclass, and by `real_activations`."""
    return type(layer).forward is _SignLayer.forward and not layer._softened


@contextmanager
def real_activations(model: nn.Module, enabled: bool = True) -> Iterator[None]:
    """Inside this block, the model clips activations to [−1, 1] where it would take their sign.

    Weights stay binary. This is the first stage of two-stage training.
    """
    layers = [module for module in model.modules() if isinstance(module, _SignLayer | Sign)]
    before = [layer._softened for layer in layers]
    try:
        for layer in layers:
            layer._softened = enabled
        yield
    finally:
        for layer, state in zip(layers, before, strict=True):
            layer._softened = state
