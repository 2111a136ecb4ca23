"""Moving a built-in model's real values to those that a file with int8 reals holds.

The export then has nothing left to round, so the model scores as its file does.
"""

from typing import Any

import torch
from torch import Tensor, nn

from boldsam.engine.internal import as_float16, as_int8, sign_divisors
from boldsam.models._resnet import Residual
from boldsam.models._resnet_budget import Depthwise


@torch.no_grad()
def narrow_reals(model: Any) -> None:
    """Of an mlp or a resnet-budget."""
    if hasattr(model, "stem"):
        _narrow_resnet(model)
    else:
        scale, bias = _line_of(model.norm1)
        divisors = scale.new_tensor(sign_divisors(scale.numpy(), bias.numpy()))
        _set_line(model.norm1, _halves(scale / divisors), _halves(bias / divisors))
        _narrow_norm(model.norm2)
    whole, steps = _bytes_of(model.head)
    model.head.weight.copy_(whole * _halves(steps)[:, None])
    model.head.bias.copy_(_halves(model.head.bias))


def _narrow_resnet(model: Any) -> None:
    stem, norm, _ = model.stem
    stem.weight.copy_(stem.filters())
    nn.init.eye_(stem.basis)
    _narrow_norm(norm, stem)
    for block in model.modules():
        if isinstance(block, Depthwise):
            _narrow_norm(block.norm, block.conv)
        elif isinstance(block, Residual):
            _narrow_residual(block)
        if isinstance(block, nn.PReLU):
            block.weight.copy_(_halves(block.weight))
    _narrow_norm(model.norm)


def _narrow_residual(block: Any) -> None:
    block.threshold.bias.copy_(_halves(block.threshold.bias))
    if isinstance(block.shortcut, nn.Sequential):  # The file has one bias for both branches.
        _, conv, norm = block.shortcut
        (scale, bias), (own_scale, own_bias) = _line_of(norm), _line_of(block.norm)
        _set_line(block.norm, own_scale, own_bias + bias)
        _set_line(norm, scale, 0 * bias)
        _narrow_norm(norm, conv)
    _narrow_norm(block.norm)


def _narrow_norm(norm: Any, conv: Any = None) -> None:
    """The file's scale holds the steps of a real `conv` before the norm, too."""
    scale, bias = _line_of(norm)
    steps = torch.ones_like(scale)
    if conv is not None:
        whole, steps = _bytes_of(conv)
        conv.weight.copy_(whole * steps[:, None, None, None])
    _set_line(norm, _halves(scale * steps) / steps, _halves(bias))


def _line_of(norm: Any) -> tuple[Tensor, Tensor]:
    """What it multiplies by and adds, in eval mode."""
    scale = _exact(norm.weight) / (_exact(norm.running_var) + norm.eps).sqrt()
    return scale, _exact(norm.bias) - _exact(norm.running_mean) * scale


def _set_line(norm: Any, scale: Tensor, bias: Tensor) -> None:
    """The statistics stay, so that training can go on from here."""
    norm.weight.copy_(scale * (_exact(norm.running_var) + norm.eps).sqrt())
    norm.bias.copy_(bias + _exact(norm.running_mean) * scale)


def _bytes_of(layer: Any) -> tuple[Tensor, Tensor]:
    whole, steps = as_int8(layer.weight.detach().cpu().numpy())
    return torch.tensor(whole).double(), torch.tensor(steps).double()


def _halves(values: Tensor) -> Tensor:
    return torch.tensor(as_float16(values.detach().cpu().float().numpy())).double()


def _exact(values: Tensor) -> Tensor:
    return values.detach().cpu().double()
