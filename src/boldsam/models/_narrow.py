"""Moving a built-in model's real values to those that its file holds, as int8 or protected.

The export then has nothing left to round, so the model scores as its file does.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.engine.internal import (
    INNER_BITS,
    WEIGHT_BITS,
    as_fixed_point,
    as_float16,
    as_whole,
    channel_bits,
    sign_divisors,
)
from boldsam.models._resnet import Residual
from boldsam.models._resnet_budget import Depthwise


@torch.no_grad()
def narrow_reals(model: Any, reals: str = "int8") -> None:
    """Of a model that a budget can pick."""
    narrow = _Narrowing(reals == "protected")
    if hasattr(model, "stem"):
        narrow.resnet(model)
    else:
        narrow.mlp(model)
    whole, steps = _whole(model.head, WEIGHT_BITS)
    model.head.weight.copy_(whole * narrow.rounded(steps)[:, None])
    model.head.bias.copy_(narrow.rounded(model.head.bias))


@dataclass(frozen=True)
class _Narrowing:
    protects: bool

    def rounded(self, values: Tensor) -> Tensor:
        """Of one value a channel."""
        own = values.detach().cpu().float().numpy()
        if own.size > 1:
            own = as_fixed_point(own, channel_bits(own)) if self.protects else as_float16(own)
        return torch.tensor(own).double()

    def mlp(self, model: Any) -> None:
        *signed, last = (module for module in model if isinstance(module, nn.BatchNorm1d))
        for norm in signed:
            scale, bias = _line_of(norm)
            if not self.protects:
                divisors = scale.new_tensor(sign_divisors(scale.numpy(), bias.numpy()))
                scale, bias = scale / divisors, bias / divisors
            _set_line(norm, self.rounded(scale), self.rounded(bias))
        self.norm(last)

    def resnet(self, model: Any) -> None:
        stem, norm, _ = model.stem
        if hasattr(stem, "basis"):
            stem.weight.copy_(stem.filters())
            nn.init.eye_(stem.basis)
        self.norm(norm, stem)
        for block in model.modules():
            if isinstance(block, Depthwise):
                self.norm(block.norm, block.conv)
            elif isinstance(block, Residual):
                self.residual(block)
            if isinstance(block, nn.PReLU):
                block.weight.copy_(self.rounded(block.weight))
        self.norm(model.norm)

    def residual(self, block: Any) -> None:
        block.threshold.bias.copy_(self.rounded(block.threshold.bias))
        if isinstance(block.shortcut, nn.Sequential):  # The file has one bias for both branches.
            _, conv, norm = block.shortcut
            (scale, bias), (own_scale, own_bias) = _line_of(norm), _line_of(block.norm)
            _set_line(block.norm, own_scale, own_bias + bias)
            _set_line(norm, scale, 0 * bias)
            self.norm(norm, conv, INNER_BITS if self.protects else WEIGHT_BITS)
        self.norm(block.norm)

    def norm(self, norm: Any, conv: Any = None, bits: int = WEIGHT_BITS) -> None:
        """The file's scale holds the steps of a real `conv` before the norm, too."""
        scale, bias = _line_of(norm)
        steps = torch.ones_like(scale)
        if conv is not None:
            whole, steps = _whole(conv, bits)
            conv.weight.copy_(whole * steps[:, None, None, None])
        _set_line(norm, self.rounded(scale * steps) / steps, self.rounded(bias))


def _line_of(norm: Any) -> tuple[Tensor, Tensor]:
    """What it multiplies by and adds, in eval mode."""
    scale = _exact(norm.weight) / (_exact(norm.running_var) + norm.eps).sqrt()
    return scale, _exact(norm.bias) - _exact(norm.running_mean) * scale


def _set_line(norm: Any, scale: Tensor, bias: Tensor) -> None:
    """The statistics stay, so that training can go on from here."""
    norm.weight.copy_(scale * (_exact(norm.running_var) + norm.eps).sqrt())
    norm.bias.copy_(bias + _exact(norm.running_mean) * scale)


def _whole(layer: Any, bits: int) -> tuple[Tensor, Tensor]:
    whole, steps = as_whole(layer.weight.detach().cpu().numpy(), bits)
    return torch.tensor(whole).double(), torch.tensor(steps).double()


def _exact(values: Tensor) -> Tensor:
    return values.detach().cpu().double()
