"""An attack that flips more and more bits, each time the most harmful that it finds."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.landscape.surface import LossFn, Surface, bit_count, undisturbed
from boldsam.optim.ascent import largest

_GROWTH = 0.2
_LAYERS_TRIED, _MOST_LAYERS, _GROUPS = 2, 6, 12
_FLIPS_A_FILTER = 32


def attack(
    model: nn.Module, loss_fn: LossFn, batches: Sequence[Any], most: int, is_exact: bool = False
) -> Iterator[Tensor]:
    """Yield ever longer lists of harmful bits to flip, each a fifth longer, up to `most` bits.

    A round takes the next batch, and the gradient with the bits so far flipped. A first-order
    variation misleads where a sign follows, so the round tries several sets, and keeps the one
    whose real loss is highest: the best bits of the whole model, and of a layer's weakest filters.
    If `is_exact`, it also tries every layer, and the best parts of all these sets by real loss.
    """
    most = min(most, bit_count(model))
    bits = torch.zeros(0, dtype=torch.int64, device=next(model.parameters()).device)
    for batch in cycle(batches):
        if len(bits) >= most:
            return
        count = min(max(1, math.floor(_GROWTH * len(bits))), most - len(bits))
        with undisturbed(model):
            surface = Surface(model, loss_fn, [batch])
            sets = _candidates(surface, bits, count)
            sets = [*sets, _sifted(surface, bits, sets)] if is_exact else sets[: 1 + _LAYERS_TRIED]
            bits = max((torch.cat([bits, more]) for more in sets), key=surface.score)
        yield bits


def _candidates(surface: Surface, taken: Tensor, count: int) -> list[Tensor]:
    layers, gains = surface.weights.values(), surface.gains(taken)
    sizes = [layer.numel() for layer in layers]
    found = []
    for layer, own, start in zip(layers, gains.split(sizes), accumulate([0, *sizes]), strict=False):
        promise, bits = _in_weakest_filters(own.view(len(layer), -1), count)
        if len(bits) == count:
            found.append((promise, bits + start))
    found.sort(key=lambda pair: -pair[0])
    return [largest(gains, count), *(bits for _, bits in found[:_MOST_LAYERS])]


def _sifted(surface: Surface, taken: Tensor, sets: list[Tensor]) -> Tensor:
    """Pick the bits of all the candidate `sets` that really hurt most, as many as one set has.

    The pool is scored by the loss in a dozen groups, or bit by bit if it is smaller.
    """
    groups = (pool := torch.cat(sets).unique()).tensor_split(min(len(pool), _GROUPS))
    ranked = sorted(groups, key=lambda group: -surface.score(torch.cat([taken, group])))
    return torch.cat(ranked)[: len(sets[0])]


def _in_weakest_filters(gains: Tensor, count: int) -> tuple[float, Tensor]:
    """Choose up to `count` bits from a layer's most vulnerable filters.

    `gains` is [filters, bits]. Returns the harm that those filters promise, and the positions in
    the layer. Flips in one filter hurt more together than apart, so a filter is ranked by its best
    32.
    """
    width = gains.shape[1]
    ahead = min(_FLIPS_A_FILTER, width)
    promises = gains.topk(ahead, dim=1).values.clamp(min=0).sum(dim=1)
    rows = largest(promises, min(len(gains), math.ceil(count / ahead)))
    within = gains[rows].flatten()
    best = largest(within, min(count, len(within)))
    best = best[within[best].isfinite()]
    return float(promises[rows].sum()), rows[best // width] * width + best % width
