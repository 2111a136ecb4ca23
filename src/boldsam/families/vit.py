"""A vision transformer with binary projections and MLPs, and real attention scores."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam.nn import Scale
from boldsam.nn.blocks import Parts
from boldsam.recipe.families import Family, Shape, Tuned, register

_DEPTH = 6
_HEAD_WIDTH = 32
_MLP_RATIO = 4
_PATCHES_PER_SIDE = 8
_LEAST_PATCH = 2
_TUNED: Tuned = {"all": {"real_lr": 1e-3}, "bold-sam": {"k": 0.0001}}


def _projection(parts: Parts, inputs: int, outputs: int, gain: float = 1.0) -> nn.Module:
    layers = OrderedDict(
        threshold=parts.threshold(inputs, -1), linear=parts.linear(inputs, outputs)
    )
    if parts.binary:
        layers["scale"] = Scale(outputs, -1, unit=gain * inputs**-0.5)
    return nn.Sequential(layers)


class TransformerBlock(nn.Module):
    def __init__(self, parts: Parts, width: int) -> None:
        super().__init__()
        self.heads = max(n for n in range(1, max(width // _HEAD_WIDTH, 1) + 1) if width % n == 0)
        # Signs have unit variance however small their input, so branches must start small.
        branch_gain = (2 * _DEPTH) ** -0.5
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = _projection(parts, width, 3 * width)
        self.merge = _projection(parts, width, width, branch_gain)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = _projection(parts, width, _MLP_RATIO * width)
        self.activation = nn.Identity() if parts.binary else nn.GELU()
        self.reduce = _projection(parts, _MLP_RATIO * width, width, branch_gain)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        qkv = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.reduce(self.activation(self.expand(self.mlp_norm(x))))


@register(Family("vit", 192, needs_floats=True, epochs=100, crop=1 / 8, tuned=_TUNED))
class VisionTransformer(nn.Module):
    """A transformer over at most 8×8 patches of an image, whose mean feeds a real head."""

    def __init__(self, parts: Parts, shape: Shape, classes: int, width: int) -> None:
        super().__init__()
        channels, rows, columns = shape
        patch = max(_LEAST_PATCH, -(-max(rows, columns) // _PATCHES_PER_SIDE))
        self.pad = nn.ZeroPad2d((0, -columns % patch, 0, -rows % patch))
        self.stem = nn.Conv2d(channels, width, patch, patch)
        tokens = -(-rows // patch) * -(-columns // patch)
        self.position = nn.Parameter(torch.empty(tokens, width))
        self.reset_parameters()
        self.blocks = nn.Sequential(*(TransformerBlock(parts, width) for _ in range(_DEPTH)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def reset_parameters(self) -> None:
        self.position.detach().copy_(0.2 * torch.randn(self.position.shape))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.stem(self.pad(x)).flatten(2).transpose(1, 2).contiguous() + self.position
        return self.head(self.norm(self.blocks(tokens)).mean(1))
