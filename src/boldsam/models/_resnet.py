"""Residual networks. With binary weights, a real shortcut goes round every convolution."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from boldsam.models._parts import ChannelsLast, Parts, stem_conv
from boldsam.nn.internal import CountNorm, PReLU


class Residual(nn.Module):
    """Threshold, sign, convolution and norm, plus the shortcut, into a PReLU.

    ReActNet shifts that PReLU on both sides. Here the norm's bias is the shift before it, and the
    next threshold and norm are the shift after it.
    """

    def __init__(self, parts: Parts, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.threshold = parts.threshold(inputs)
        self.conv = parts.conv(inputs, outputs, stride)
        self.norm = CountNorm(outputs) if parts.binary else nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                nn.AvgPool2d(stride, ceil_mode=True),
                nn.Conv2d(inputs, outputs, 1, bias=False),
                nn.BatchNorm2d(outputs),
            )
        self.activation = PReLU(outputs) if parts.binary else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(self.threshold(x))) + self.shortcut(x))


def resnet(
    parts: Parts,
    shape: tuple[int, ...],
    classes: int,
    width: int,
    *,
    depths: Sequence[int],
    stem_stride: int = 1,
    max_pool: bool = False,
) -> nn.Module:
    """`depths` counts each stage's convolutions. Later stages halve the image, twice as wide."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    layers["stem"] = nn.Sequential(
        stem_conv(shape, width, stem_stride),
        nn.BatchNorm2d(width),
        parts.activation(),
    )
    channels = width
    for stage, depth in enumerate(depths):
        blocks = []
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            blocks.append(Residual(parts, channels, channels * stride, stride))
            channels *= stride
        layers[f"stage{stage + 1}"] = nn.Sequential(*blocks)
    pool = nn.AdaptiveMaxPool2d if max_pool else nn.AdaptiveAvgPool2d
    layers.update(pool=pool(1), flatten=nn.Flatten(), head=nn.Linear(channels, classes))
    return nn.Sequential(layers)
