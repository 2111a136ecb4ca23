"""Dense and convolutional layers with ±1 weights: Boolean, or latent for STE."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.common_types import _size_2_t

from boldsam.errors import InputError
from boldsam.nn._integrity import holds_bits, name_in_running_model, not_bits
from boldsam.nn._product import Geometry, sign_product
from boldsam.nn._sign import hard_sign, through_sign


class BooleanLayer(nn.Module):
    """Owns a weight that holds exactly ±1."""

    weight: Tensor

    def reset_parameters(self) -> None:
        # The float layer's own draw, so that one seed gives every kind of weight the same signs.
        super().reset_parameters()  # type: ignore[misc]
        with torch.no_grad():
            self.weight.copy_(hard_sign(self.weight))

    def _signs(self) -> Tensor:
        # Off the CPU a check waits for the device, so training goes without it there.
        affordable = self.weight.is_cpu or not (self.training or self.weight.is_meta)
        if affordable and not torch.compiler.is_compiling() and not holds_bits(self.weight):
            raise not_bits(name_in_running_model(self), self.weight)
        return self.weight

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        incoming = state_dict.get(f"{prefix}weight")
        if isinstance(incoming, Tensor) and not incoming.is_meta and not holds_bits(incoming):
            raise not_bits(f"'{prefix}weight'", incoming)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LatentLayer(nn.Module):
    """Owns a real weight whose sign is used."""

    weight: Tensor

    def _signs(self) -> Tensor:
        # Clipping here, not in the optimizer, lets any stock optimizer train the layer.
        if self.training and torch.is_grad_enabled():
            with torch.no_grad():
                self.weight.clamp_(-1, 1)
        return through_sign(self.weight)


def _must_be_called(layer: nn.Module, arguments: Any) -> None:
    """With no hook, `nn.TransformerEncoderLayer` would use the weight as a float layer's."""


class _SignLinear(nn.Linear):
    _signs: Any

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool = True,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.binarize_input = binarize_input
        self.register_forward_pre_hook(_must_be_called)

    def forward(self, input: Tensor) -> Tensor:
        if not self.binarize_input:
            return F.linear(input, self._signs(), self.bias)
        if input.shape[-1:] != (self.in_features,):
            raise InputError(f"{self} cannot take an input of shape {tuple(input.shape)}")
        counts = sign_product(input.reshape(-1, self.in_features), self._signs(), Geometry())
        counts = counts.view(*input.shape[:-1], self.out_features)
        return counts if self.bias is None else counts + self.bias

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, binarize_input={self.binarize_input}"


class _SignConv2d(nn.Conv2d):
    _signs: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_2_t,
        stride: _size_2_t = 1,
        padding: str | _size_2_t = 0,
        dilation: _size_2_t = 1,
        groups: int = 1,
        bias: bool = False,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool = True,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        if min(*self.kernel_size, *self.stride, *self.dilation) < 1 or (
            min(self._reversed_padding_repeated_twice) < 0
        ):
            raise InputError("size, stride and dilation must be at least 1, and padding at least 0")
        self.binarize_input = binarize_input

    def forward(self, input: Tensor) -> Tensor:
        if not self.binarize_input:
            return self._conv_forward(input, self._signs(), self.bias)
        if input.dim() == 3:
            return self.forward(input[None])[0]
        self._check_shape(input)
        left, right, top, bottom = self._reversed_padding_repeated_twice
        if self.padding_mode != "zeros":
            input = F.pad(input, (left, right, top, bottom), mode=self.padding_mode)
            left = right = top = bottom = 0
        geometry = Geometry(self.stride, (bottom, right), self.dilation, self.groups)
        counts = sign_product(input, self._signs(), geometry)
        if (top, left) != (bottom, right):  # padding="same" with an even size pads less in front.
            counts = counts[:, :, bottom - top :, right - left :].clone()
        return counts if self.bias is None else counts + self.bias[:, None, None]

    def _check_shape(self, input: Tensor) -> None:
        left, right, top, bottom = self._reversed_padding_repeated_twice
        if (
            input.dim() != 4
            or input.shape[1] != self.in_channels
            or input.shape[2] + top + bottom <= self.dilation[0] * (self.kernel_size[0] - 1)
            or input.shape[3] + left + right <= self.dilation[1] * (self.kernel_size[1] - 1)
        ):
            raise InputError(f"{self} cannot take an input of shape {tuple(input.shape)}")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, binarize_input={self.binarize_input}"


class BoolLinear(BooleanLayer, _SignLinear):
    """`nn.Linear` with weights of exactly ±1, for `BOLD`, `BOLDSAM` or `Bop` to flip.

    The bias is real, and off by default. With `binarize_input` the layer takes the sign of its
    input, as `Sign()` does, and returns whole-number counts.
    """


class BoolConv2d(BooleanLayer, _SignConv2d):
    """`nn.Conv2d` with weights of exactly ±1. See `BoolLinear`. Zero padding adds 0 to a count."""


class LatentLinear(LatentLayer, _SignLinear):
    """The straight-through twin of `BoolLinear`, for any stock optimizer.

    It uses the sign of real weights, and each training pass first clips them to [−1, 1].
    """


class LatentConv2d(LatentLayer, _SignConv2d):
    """The straight-through twin of `BoolConv2d`. See `LatentLinear`."""
