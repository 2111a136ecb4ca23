"""Residual networks. With binary weights, a real shortcut goes round every convolution."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from boldsam.nn.blocks import ChannelsLast, Parts, residual, stem, stem_conv
from boldsam.recipe.families import Family, Shape, Tuned, register

TUNED: Tuned = {
    "bold": {"lr": 0.6},
    "bold-sam": {"k": 0.0001},
    "ste": {"lr": 1e-2},
    "ste-sam": {"rho": 0.05},
    "bernoulli": {"real_lr": 1e-2, "temperature": 1e-3},
}
# What the cpu grid's search chose for resnet-tiny. Decay adds up with the steps, so on more data
# these would be too strong.
_ON_FEW_IMAGES: Tuned = {
    "bold": {"weight_decay": 0.1},
    "bold-sam": {"weight_decay": 0.3},
    "ste": {"lr": 3e-3, "weight_decay": 0.3},
    "ste-sam": {"rho": 0.01},
    "fp": {"lr": 1e-2, "weight_decay": 1.0},
}


def _resnet(
    parts: Parts,
    shape: Shape,
    outputs: int,
    width: int,
    depths: Sequence[int],
    stem_stride: int = 1,
    pool: type[nn.Module] = nn.AdaptiveAvgPool2d,
) -> nn.Module:
    """Build a ResNet with `depths` convolutions in its stages.

    Each stage after the first halves the image and doubles the channels.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    layers["stem"], channels = stem(parts, stem_conv(shape, width, stem_stride)), width
    for stage, depth in enumerate(depths):
        stride = 2 if stage else 1
        blocks = [residual(parts, channels, channels * stride, stride)]
        channels *= stride
        blocks += [residual(parts, channels, channels) for _ in range(depth - 1)]
        layers[f"stage{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(pool=pool(1), flatten=nn.Flatten(), head=nn.Linear(channels, outputs))
    return nn.Sequential(layers)


@register(Family("resnet-tiny", 32, crop=1 / 32, tuned=TUNED, on_few_examples=_ON_FEW_IMAGES))
def resnet_tiny(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    return _resnet(parts, shape, outputs, width, (1, 2, 2), 2, nn.AdaptiveMaxPool2d)


@register(Family("resnet20", 32, epochs=100, crop=1 / 8, tuned=TUNED))
def resnet20(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    return _resnet(parts, shape, outputs, width, (6, 6, 6))


@register(Family("resnet18", 64, epochs=100, crop=1 / 8, tuned=TUNED))
def resnet18(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    return _resnet(parts, shape, outputs, width, (4, 4, 4, 4))
