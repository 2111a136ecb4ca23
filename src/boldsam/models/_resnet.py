"""Residual networks. With binary weights, a real shortcut goes round every convolution."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from boldsam.kernels.fused.stage import LANES
from boldsam.models._parts import ChannelsLast, Parts, stem_conv
from boldsam.nn.internal import CountNorm, PReLU, fused_residual, fused_stem, is_rounding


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
        parts = self.threshold, self.conv, self.norm, self.shortcut, self.activation
        if is_rounding() and (y := fused_residual(x, *parts)) is not None:
            return y
        return self.activation(self.norm(self.conv(self.threshold(x))) + self.shortcut(x))


class Stem(nn.Sequential):
    """The real convolution and its norm."""

    def forward(self, input: Tensor) -> Tensor:
        if is_rounding() and len(self) == 3 and (y := fused_stem(input, *self)) is not None:
            return y
        return super().forward(input)


def is_all_fused(model: nn.Module) -> bool:
    """Whether `rounded_gradients` leaves torch only the head: so in a binary ResNet on the CPU."""
    if not isinstance(stem := getattr(model, "stem", None), Stem):
        return False
    return all(p.is_cpu and len(p) % LANES == 0 for p in stem.parameters())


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
    layers["stem"] = (Stem if parts.binary else nn.Sequential)(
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
