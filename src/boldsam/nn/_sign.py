"""The `Sign` layer, and the surrogate derivatives that it offers."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam._core.checks import check_name
from boldsam.backends.signs import hard_sign, window_sign
from boldsam.errors import InputError


class _TanhSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: float, gain: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.alpha, ctx.gain = alpha, gain
        return hard_sign(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        slope = 1 - torch.tanh(ctx.alpha * ctx.saved_tensors[0]).square()
        return grad * slope * ctx.gain, None, None


class Sign(nn.Module):
    """Maps x >= 0 to +1 and the rest to −1.

    Args:
        surrogate: The derivative used backward. `"clip"` passes the gradient where |x| <= 1, and
            suits normalised input. `"tanh"` is BOLD's, for raw counts in networks without batch
            norm: it multiplies by (1 − tanh²(α·x))·√(2/fan_out), with α = π/(2·√(3·fan_in)).
        fan_in: For `"tanh"`, the number of terms in each count that comes in.
        fan_out: For `"tanh"`, the number of Boolean weights that read each output. Leave it out
            before a real layer, and the factor √(2/fan_out) is dropped.
    """

    _softened = False

    def __init__(
        self, surrogate: str = "clip", *, fan_in: int | None = None, fan_out: int | None = None
    ) -> None:
        super().__init__()
        check_name("surrogate", surrogate, ("clip", "tanh"))
        if (surrogate == "tanh") != (fan_in is not None) or (fan_out is not None and not fan_in):
            raise InputError('surrogate="tanh" needs fan_in, and "clip" takes no fan_in or fan_out')
        if any(fan is not None and fan < 1 for fan in (fan_in, fan_out)):
            raise InputError(f"fan_in and fan_out must be at least 1, not {fan_in} and {fan_out}")
        self.surrogate, self.fan_in, self.fan_out = surrogate, fan_in, fan_out

    def forward(self, x: Tensor) -> Tensor:
        if self.fan_in is None:
            return F.hardtanh(x) if self._softened else window_sign(x)
        alpha = math.pi / (2 * math.sqrt(3 * self.fan_in))
        if self._softened:
            return torch.tanh(alpha * x)
        gain = 1.0 if self.fan_out is None else math.sqrt(2 / self.fan_out)
        return _TanhSign.apply(x, alpha, gain)

    def extra_repr(self) -> str:
        if self.fan_in is None:
            return ""
        return f"{self.surrogate!r}, fan_in={self.fan_in}, fan_out={self.fan_out}"
