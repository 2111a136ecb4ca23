"""The ResNet for a budget of bytes. It has few real weights, put where they help most."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from torch import nn

from boldsam.families import resnet
from boldsam.nn.blocks import LANES, ChannelsLast, Parts, depthwise, residual, stem
from boldsam.nn.whitened import WhitenedConv2d
from boldsam.recipe.families import Budget, Family, Hardening, Shape, Stages, Tuned, register

TUNED: Tuned = {
    **resnet.TUNED,
    "all": {"real_lr": 0.02, "weight_decay": 0.02},
    "bold": {"lr": 0.2},
    "fp": {"lr": 1e-2, "weight_decay": 0.05},
}
# The norms' first gain. It keeps most values within the window that passes a sign's gradient.
_FIRST_GAIN = 0.5
_STEM_HALVES_FROM = (16, 49)
_LEAST_BINARY_SHARE, _MOST_FIRST_BLOCKS, _MOST_LATER_BLOCKS = 0.9, 8, 4
_WIDEST_STAGE, _LONGEST_SIDE = 512, 24
# For an image of 32×32, from the smallest up. At the top, every stage widens in proportion.
_LADDER: list[Stages] = [
    ((16, 1), (16, 2)),
    ((16, 1), (32, 2)),
    ((32, 1), (32, 2)),
    ((32, 1), (48, 2)),
    ((32, 1), (48, 2), (64, 2)),
    ((32, 1), (64, 2), (80, 2)),
    ((48, 1), (80, 2), (96, 2)),
    ((64, 1), (96, 2), (128, 2)),
    *(((16 * n, 1), (7 * n // 4 * 16, 3), (5 * n // 2 * 16, 2)) for n in range(4, 13)),
]


def _stem_stride(shape: Shape) -> int:
    return 1 << sum(min(shape[1:]) >= side for side in _STEM_HALVES_FROM)


def whitened_stem(shape: Shape, outputs: int) -> nn.Conv2d:
    side = max(3, (stride := _stem_stride(shape)) + 1)
    return WhitenedConv2d(shape[0], outputs, side, stride, side // 2, bias=False)


def with_narrow_start(stages: Stages, shape: Shape) -> Stages:
    """Put narrow stages first, which halve a large image until it suits stages meant for 32×32."""
    side = -(-min(shape[1:]) // _stem_stride(shape))
    while side > _LONGEST_SIDE:
        stages, side = ((max(LANES, stages[0][0] // 2 // LANES * LANES), 1), *stages), side // 2
    return stages


def best_stages(
    ladder: list[Stages], grow: Callable[[Stages], Iterator[Stages]], share: float, budget: Budget
) -> Stages:
    """Take the largest rung of a ladder that fits, and `grow` it into the bytes that are left.

    At least that `share` of the multiply-adds stays binary, where the inputs and classes allow it.
    """

    def is_binary(stages: Stages) -> bool:
        cost = budget.cost(stages)
        return cost.binary >= share * (cost.binary + cost.real)

    def adapted(stages: Stages) -> Stages:
        stages = with_narrow_start(stages, budget.shape)
        # Blocks of the first stage add the most binary multiply-adds for their bytes.
        while stages[0][1] < _MOST_FIRST_BLOCKS and not is_binary(stages):
            stages = ((stages[0][0], stages[0][1] + 1), *stages[1:])
        return stages

    best = budget.largest(ladder, adapted)
    while grown := next((s for s in grow(best) if budget.fits(s) and is_binary(s)), None):
        best = grown
    return best


def _grown(stages: Stages) -> Iterator[Stages]:
    """Yield these stages with one of the last two made wider, and then with one made deeper.

    The bytes of those two cost the fewest multiply-adds. No stage gets wider than the next, or
    over twice as wide as the one before.
    """
    widths = [*(width for width, _ in stages), _WIDEST_STAGE]
    last_two = range(max(1, len(stages) - 2), len(stages))
    for at in last_two:
        if widths[at] + LANES <= min(2 * widths[at - 1], widths[at + 1]):
            yield (*stages[:at], (widths[at] + LANES, stages[at][1]), *stages[at + 1 :])
    for at in last_two:
        if stages[at][1] < _MOST_LATER_BLOCKS:
            yield (*stages[:at], (widths[at], stages[at][1] + 1), *stages[at + 1 :])


def staged_resnet(
    parts: Parts,
    layout: nn.Module,
    first: nn.Conv2d,
    stages: Stages,
    outputs: int,
    extra: Callable[[Parts, int], nn.Module] | None = None,
) -> nn.Module:
    """Build a stem round the convolution `first`, then the stages, and a normed real head.

    A stage after the first halves the image in its first block, and has an `extra` block after
    each of its others.
    """
    parts, channels = replace(parts, gain=_FIRST_GAIN), first.out_channels
    layers = OrderedDict(layout=layout, stem=stem(parts, first))
    for stage, (width, depth) in enumerate(stages):
        blocks = [residual(parts, channels, width, 2 if stage else 1)]
        for _ in range(depth - 1):
            blocks.append(residual(parts, width, width))
            blocks += [extra(parts, width)] if extra and stage else []
        layers[f"stage{stage + 1}"], channels = nn.Sequential(*blocks), width
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers.update(norm=nn.BatchNorm1d(channels), head=nn.Linear(channels, outputs))
    return nn.Sequential(layers)


@register(
    Family(
        "resnet-budget",
        ((64, 1), (112, 2), (128, 2)),
        partial(best_stages, _LADDER, _grown, _LEAST_BINARY_SHARE),
        epochs=30,
        crop=1 / 16,
        schedule="linear",
        examples_shown=600_000,
        tuned=TUNED,
        hardening=Hardening({"k": 0.06, "mix": 0.16}, 2, 1 / 4),
    )
)
def resnet_budget(parts: Parts, shape: Shape, outputs: int, stages: Stages) -> nn.Module:
    first = whitened_stem(shape, stages[0][0])
    return staged_resnet(parts, ChannelsLast(), first, stages, outputs, depthwise)
