"""The sign function, with sign(0) = sign(−0.0) = +1, and its stand-ins for a derivative."""

from typing import Any

import torch
from torch import Tensor

from boldsam._core.levels import EDGE
from boldsam.backends.modes import is_exporting


def hard_sign(x: Tensor) -> Tensor:
    """Return +1 where x >= 0, and −1 elsewhere, with no gradient."""
    if is_exporting():
        return torch.where(x >= 0, 1.0, -1.0).to(x.dtype)
    return (x >= 0).to(x.dtype).mul_(2).sub_(1)


def whole_levels(x: Tensor) -> Tensor:
    """Return three times each x's level of two bits: −3, −1, 1 or 3, with no gradient.

    The engine finds this sum of signs in a traced graph, and makes one `levels` node of it.
    """
    # A trace would copy a sliced x once for each of the signs, and `* 1` makes them share a copy.
    wide = x.to(torch.promote_types(x.dtype, torch.float32)) * 1
    return (hard_sign(wide + EDGE) + hard_sign(wide) + hard_sign(wide - EDGE)).to(x.dtype)


def hard_levels(x: Tensor, bits: int) -> Tensor:
    """Return sign(x), or for two bits the nearest of ±1 and ±1/3, with no gradient."""
    return hard_sign(x) if bits == 1 else whole_levels(x) * (1 / 3)


class _WindowSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bits: int) -> Tensor:
        ctx.save_for_backward(x.abs() <= 1)
        return hard_levels(x, bits)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.where(ctx.saved_tensors[0], grad, 0), None


class _ThroughSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return hard_sign(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def window_sign(x: Tensor, bits: int = 1) -> Tensor:
    """Return sign(x), or its level of two bits, whose gradient passes where |x| <= 1."""
    return hard_levels(x, bits) if is_exporting() else _WindowSign.apply(x, bits)


def through_sign(x: Tensor) -> Tensor:
    """Return sign(x), whose gradient passes everywhere."""
    return _ThroughSign.apply(x)
