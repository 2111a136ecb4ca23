"""A network of inverted residuals, the blocks of MobileNetV2, with 1×1 weights of 8 or 4 bits."""

from collections.abc import Iterator
from itertools import count

from torch import Tensor, nn
from torch.nn.utils import parametrize

from boldsam.nn.whitened import WhitenedConv2d

# Widths are multiples of this, so that doubled ones fill whole vectors of eight floats.
WIDTH_STEP = 4


def normed(conv: nn.Conv2d) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))


class Rounding(nn.Module):
    """Rounds each filter to signed levels of so many bits, and passes the gradient straight on."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.top = 2 ** (bits - 1) - 1

    def forward(self, weight: Tensor) -> Tensor:
        values = weight.detach()
        step = values.abs().amax((1, 2, 3), keepdim=True) / self.top
        return (values / step).round() * step + (weight - values)


class Pointwise(nn.Conv2d):
    """A 1×1 layer. With fewer than 8 bits, it trains with its weights rounded."""

    def __init__(self, inputs: int, outputs: int, bits: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)
        self.bits = bits
        if bits < 8:
            parametrize.register_parametrization(self, "weight", Rounding(bits))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: float, bits: int) -> None:
        super().__init__()
        inner = round(expansion * inputs)
        self.adds_input = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            normed(Pointwise(inputs, inner, bits)),
            nn.ReLU(inplace=True),
            normed(nn.Conv2d(inner, inner, 3, stride, 1, groups=inner, bias=False)),
            nn.ReLU(inplace=True),
            normed(Pointwise(inner, outputs, bits)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x).add_(x) if self.adds_input else self.layers(x)


def inverted_residuals(
    channels: int, classes: int, shape: str, stride: int, expansion: float, bits: int
) -> nn.Sequential:
    """Build a `shape` such as "16,16,24d,24": the width of the stem, and then of each block.

    A block with a "d" halves the image. The stem is whitened, as ours is.
    """
    words, widths = shape.split(","), widths_of(shape)
    blocks = (
        InvertedResidual(inputs, outputs, 1 + word.endswith("d"), expansion, bits)
        for inputs, outputs, word in zip(widths, widths[1:], words[1:], strict=False)
    )
    return nn.Sequential(
        normed(WhitenedConv2d(channels, widths[0], 3, stride, 1, bias=False)),
        nn.ReLU(inplace=True),
        *blocks,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], classes),
    )


def widths_of(shape: str) -> list[int]:
    return [int(word.removesuffix("d")) for word in shape.split(",")]


def scaled_shapes(shape: str) -> Iterator[str]:
    """Yield ever wider shapes with the proportions of this one."""
    widths, marks = widths_of(shape), ["d" * word.endswith("d") for word in shape.split(",")]
    for widest in count(WIDTH_STEP):
        steps = (max(1, round(width * widest / max(widths) / WIDTH_STEP)) for width in widths)
        yield ",".join(f"{n * WIDTH_STEP}{mark}" for n, mark in zip(steps, marks, strict=True))


def with_wider_ends(shape: str) -> Iterator[str]:
    """Yield this shape with an ever wider last block, which takes up the bytes that are left."""
    *before, last = shape.split(",")
    for width in count(widths_of(last)[0]):
        yield ",".join([*before, f"{width}{'d' * last.endswith('d')}"])


def fix_rounding(model: nn.Module) -> None:
    """Replace the weights that were trained rounded with their rounded values."""
    for layer in [layer for layer in model.modules() if parametrize.is_parametrized(layer)]:
        parametrize.remove_parametrizations(layer, "weight")
