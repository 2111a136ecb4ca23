"""Measure what flipping one bit, or two, does to the loss."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.backends.signs import hard_sign
from boldsam.errors import InputError
from boldsam.landscape.surface import LIMIT, Bits, LossFn, Surface, refuse_above, undisturbed
from boldsam.nn.weights import checked_positions


def variation(
    model: nn.Module,
    loss_fn: LossFn,
    exact: bool = False,
    *,
    batches: Iterable[Any] | None = None,
    signed: bool = False,
    bits: Bits | None = None,
    limit: int = LIMIT,
) -> dict[str, Tensor]:
    """Return how much flipping each bit changes the loss, as a tensor for each weight's name.

    Bit i's variation is BV_i = L(w with bit i flipped) − L(w).

    Args:
        model: A model with Boolean or latent layers.
        loss_fn: Returns the loss. It takes one batch if `batches` is given, and else nothing.
        exact: Evaluate every flip. Otherwise one backward pass gives the first-order −2·w_i·g_i,
            which ranks bits poorly in a layer that a sign follows.
        batches: The data that the loss is averaged over.
        signed: Return Eq. 5's f′_i = −w_i·BV_i. A flip helps where f′_i·w_i > 0.
        bits: Measure these positions alone, and leave NaN in the others.
        limit: The most evaluations that `exact` may take.
    """
    surface = Surface(model, loss_fn, batches)
    weights = list(surface.weights.values())
    chosen = torch.arange(surface.n) if bits is None else checked_positions(bits, surface.n)
    flat = weights[0].new_full((surface.n,), math.nan)
    with undisturbed(model):
        if exact:
            mend = "choose some with bits=, or raise limit="
            refuse_above(limit, "the exact variation", math.log(len(chosen) + 1), mend)
            loss = surface.score()
            flat[chosen] = flat.new_tensor([surface.score([i]) - loss for i in chosen.tolist()])
        else:
            flat[chosen] = surface.gains()[chosen]
    parts = flat.split([weight.numel() for weight in weights])
    return {
        name: part.view(weight.shape) * (-hard_sign(weight.detach()) if signed else 1)
        for (name, weight), part in zip(surface.weights.items(), parts, strict=True)
    }


def interaction(
    model: nn.Module,
    loss_fn: LossFn,
    bits: Bits,
    *,
    batches: Iterable[Any] | None = None,
    limit: int = LIMIT,
) -> Tensor:
    """Return how far the harm of flipping each pair of `bits` exceeds the sum of its parts.

    H_ij = L(i and j flipped) − L(i flipped) − L(j flipped) + L(w).

    The result is a symmetric float64 matrix in the order of `bits`, with 0 on its diagonal. Where
    H_ij > 0, the two flips do more harm together than apart.
    """
    surface = Surface(model, loss_fn, batches)
    count = len(checked_positions(bits, surface.n))
    order = torch.as_tensor(list(bits) if isinstance(bits, set) else bits)
    if order.dtype == torch.bool or order.shape != (count,):
        raise InputError("bits must be a list of different positions")
    size = 1 + count * (count + 1) // 2
    refuse_above(limit, f"pairing {count:,} bits", math.log(size), "give fewer, or raise limit=")
    positions, matrix = order.tolist(), torch.zeros(count, count, dtype=torch.float64)
    with undisturbed(model):
        loss, alone = surface.score(), [surface.score([bit]) for bit in positions]
        for i, j in combinations(range(count), 2):
            matrix[i, j] = surface.score([positions[i], positions[j]]) - alone[i] - alone[j] + loss
    return matrix + matrix.T
