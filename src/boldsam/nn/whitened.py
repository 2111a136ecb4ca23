"""A first layer that learns as if the pixels of a patch were unrelated."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Added to each direction's variance, so that those which hold only noise are not blown up.
_LEAST_VARIANCE = 5e-3
_MOST_PATCHES = 1 << 15


class WhitenedConv2d(nn.Conv2d):
    """A convolution that learns its filters in a whitened basis: they are `weight` times `basis`.

    Neighbouring pixels are so alike that plain filters learn brightness quickly and edges slowly.
    """

    basis: Tensor

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_buffer("basis", torch.eye(self.weight[0].numel()))

    def filters(self) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            return (self.weight.flatten(1) @ self.basis).view(self.weight.shape)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.filters(), self.bias)

    @torch.no_grad()
    def fit_basis(self, images: Tensor) -> None:
        """Set the basis so that these images' patches are uncorrelated in it, with variance 1."""
        geometry: Any = self.kernel_size, self.dilation, self.padding, self.stride
        each = max(1, images[0, 0].numel() // (self.stride[0] * self.stride[1]))
        some = images[: max(1, _MOST_PATCHES // each)].cpu().double()
        patches = F.unfold(some, *geometry).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        least = _LEAST_VARIANCE * (float(variances.mean()) or 1)
        self.basis.copy_(directions / (variances + least).sqrt() @ directions.T)


def whiten_stem(model: nn.Module, images: Tensor) -> None:
    """Fit the basis of a model's whitened first layer, if it has one, to these images."""
    for conv in (module for module in model.modules() if isinstance(module, WhitenedConv2d)):
        conv.fit_basis(images)
