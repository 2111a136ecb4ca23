"""A real convolution whose weights are trained at the four bits that a packed file gives them."""

import torch
from torch import Tensor, nn

LARGEST = 7


class CoarseConv2d(nn.Conv2d):
    """A convolution whose filters are `weight`, scaled and rounded to whole numbers from −7 to 7.

    A norm must follow, which takes the place of each filter's scale. The gradient passes through
    the rounding unchanged.
    """

    def filters(self) -> Tensor:
        peaks = self.weight.detach().abs().amax((1, 2, 3), keepdim=True)
        scaled = self.weight * (LARGEST / peaks.clamp(min=torch.finfo(peaks.dtype).eps))
        return scaled.detach().round() + (scaled - scaled.detach())

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.filters(), self.bias)
