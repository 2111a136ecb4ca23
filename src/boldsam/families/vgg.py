"""Plain stacks of convolutions. Pooling comes before the norm, so a sign never sees a maximum."""

from collections import OrderedDict

from torch import nn

from boldsam.families.resnet import TUNED
from boldsam.nn.blocks import ChannelsLast, Parts, stem_conv
from boldsam.recipe.families import Family, Shape, Stages, register

# Larger feature maps are averaged down to this side, so the head does not grow with the image.
_HEAD_SIDE = 4


def _vgg(parts: Parts, shape: Shape, classes: int, width: int, stages: Stages) -> nn.Module:
    """Build a VGG from (multiple of `width`, convolutions) for each stage that halves the image."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    channels, rows, columns = shape
    for stage, (multiple, depth) in enumerate(stages):
        outputs = multiple * width
        for index in range(depth):
            block: OrderedDict[str, nn.Module] = OrderedDict()
            if stage == index == 0:
                block["conv"] = stem = stem_conv(shape, outputs)
                rows, columns = -(-rows // stem.stride[0]), -(-columns // stem.stride[1])
            else:
                block.update(activation=parts.activation(), conv=parts.conv(channels, outputs))
            if index == depth - 1:
                block["pool"] = nn.MaxPool2d(2, ceil_mode=True)
                rows, columns = -(-rows // 2), -(-columns // 2)
            block["norm"] = nn.BatchNorm2d(outputs)
            layers[f"conv{stage + 1}_{index + 1}"] = nn.Sequential(block)
            channels = outputs
    layers["activation"] = nn.ReLU()  # The real head reads this, and no sign does.
    if max(rows, columns) > _HEAD_SIDE:
        rows, columns = min(rows, _HEAD_SIDE), min(columns, _HEAD_SIDE)
        layers["pool"] = nn.AdaptiveAvgPool2d((rows, columns))
    layers.update(flatten=nn.Flatten(), head=nn.Linear(channels * rows * columns, classes))
    return nn.Sequential(layers)


@register(Family("vgg-small", 128, epochs=100, crop=1 / 8, tuned=TUNED))
def vgg_small(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    return _vgg(parts, shape, outputs, width, ((1, 2), (2, 2), (4, 2)))


@register(Family("vgg16", 64, epochs=100, crop=1 / 8, tuned=TUNED))
def vgg16(parts: Parts, shape: Shape, outputs: int, width: int) -> nn.Module:
    return _vgg(parts, shape, outputs, width, ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3)))
