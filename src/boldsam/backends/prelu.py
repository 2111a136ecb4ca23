"""A faster `nn.PReLU`. The stock one's backward pass takes a fifth of a Boolean ResNet's step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam.backends.modes import kernel_threads, use_eager_kernels
from boldsam.kernels.prelu import prelu_gradients


class _PReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(x, slopes)
        return F.prelu(x, slopes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = ctx.saved_tensors
        grad, x = grad.movedim(1, -1).contiguous(), x.movedim(1, -1).contiguous()
        if torch.is_grad_enabled():  # create_graph=True
            to_input, sums = torch.where(x > 0, grad, grad * slopes), grad * x.clamp(max=0)
        else:
            to_input = torch.empty_like(x)
            rows = (t.detach().view(-1, len(slopes)).numpy() for t in (grad, x, slopes, to_input))
            grads, values, (factors,), out = rows
            sums = torch.from_numpy(prelu_gradients(grads, values, factors, out, kernel_threads()))
        return to_input.movedim(-1, 1), sums.flatten(0, -2).sum(0)


class PReLU(nn.PReLU):
    def forward(self, input: Tensor) -> Tensor:
        if use_eager_kernels(input, self.weight) and not torch.is_autocast_enabled("cpu"):
            return _PReLU.apply(input, self.weight)
        return super().forward(input)
