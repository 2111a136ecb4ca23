"""Batch norm for the counts of a binary layer, which takes half the memory in training."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam.backends.modes import kernel_threads, use_eager_kernels
from boldsam.kernels.count_norm import narrow, norm_gradients


class _Anchor(torch.autograd.Function):
    """Gives zeros that take no memory and stand for x in the graph, for a second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.new_zeros(()).expand_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _CountNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        counts: Tensor,
        scale: Tensor,
        bias: Tensor,
        eps: float,
        normalise: Callable[[], Tensor],
    ) -> Tensor:
        ctx.save_for_backward(anchor, counts, scale)
        ctx.eps = eps
        return normalise()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        anchor, counts, scale = ctx.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True
            x = (anchor + counts.movedim(-1, 1)).requires_grad_()
            unit = F.batch_norm(x, None, None, training=True, eps=ctx.eps)
            (to_input,) = torch.autograd.grad(unit, x, grad * scale[:, None, None], True, True)
            to_scale, to_bias = (grad * unit).sum((0, 2, 3)), grad.sum((0, 2, 3))
            return to_input, None, to_scale, to_bias, None, None
        grad = grad.movedim(1, -1).contiguous()
        to_input = torch.empty_like(grad)
        grads, values, out = (t.view(-1, len(scale)).numpy() for t in (grad, counts, to_input))
        found = norm_gradients(
            grads, values, scale.detach().numpy(), ctx.eps, out, kernel_threads()
        )
        return to_input.movedim(-1, 1), None, *map(torch.tensor, found), None, None


class CountNorm(nn.BatchNorm2d):
    """An `nn.BatchNorm2d` that saves its input for backward as int16, if that is exact."""

    def forward(self, input: Tensor) -> Tensor:
        stock = super().forward
        if not (self.training and input.numel() and use_eager_kernels(input, self.weight)):
            return stock(input)
        values = input.detach().movedim(1, -1).contiguous()
        counts = torch.empty_like(values, dtype=torch.int16)
        if not narrow(values.view(-1).numpy(), counts.view(-1).numpy(), kernel_threads()):
            return stock(input)
        anchor = _Anchor.apply(input)
        return _CountNorm.apply(
            anchor, counts, self.weight, self.bias, self.eps, lambda: stock(input)
        )
