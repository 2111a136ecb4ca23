"""The sign function, with sign(0) = sign(−0.0) = +1, and its stand-ins for a derivative."""

from typing import Any

import torch
from torch import Tensor

from boldsam.backends.modes import is_exporting


def hard_sign(x: Tensor) -> Tensor:
    """Return +1 where x >= 0, and −1 elsewhere, with no gradient."""
    if is_exporting():
        return torch.where(x >= 0, 1.0, -1.0).to(x.dtype)
    return (x >= 0).to(x.dtype).mul_(2).sub_(1)


class _WindowSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x.abs() <= 1)
        return hard_sign(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.where(ctx.saved_tensors[0], grad, 0)


class _ThroughSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return hard_sign(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def window_sign(x: Tensor) -> Tensor:
    """Return sign(x), whose gradient passes where |x| <= 1."""
    return hard_sign(x) if is_exporting() else _WindowSign.apply(x)


def through_sign(x: Tensor) -> Tensor:
    """Return sign(x), whose gradient passes everywhere."""
    return _ThroughSign.apply(x)
