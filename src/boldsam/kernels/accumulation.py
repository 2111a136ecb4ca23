"""BOLD's update in one pass: decay, accumulate, flip and reset."""

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.kernels._compile import kernel

_GRAIN = 1 << 18


@kernel
def _update(
    weights: np.ndarray,
    gradients: np.ndarray,
    accumulators: np.ndarray,
    decay: np.float32,
    gain: np.float32,
) -> int:
    flips = 0
    for index in range(weights.size):
        weight = weights[index]
        total = accumulators[index] * decay + gradients[index] * gain
        flip = total * weight >= 1
        accumulators[index] = np.float32(0) if flip else total
        if flip:
            weights[index] = -weight
        flips += flip
    return flips


def accumulate_and_flip(
    weights: np.ndarray,
    gradients: np.ndarray,
    accumulators: np.ndarray,
    decay: float,
    gain: float,
    barred: np.ndarray,
    threads: int = 1,
) -> int:
    """Update flat float32 arrays in place and count the flips.

    The `barred` positions accumulate, and neither flip nor reset.
    """
    factors = np.float32(decay), np.float32(gain)
    kept = weights[barred]
    weights[barred] = 0  # A zero weight never reaches the threshold.
    counts: list[int] = []

    def update(a: int, b: int) -> None:
        counts.append(_update(weights[a:b], gradients[a:b], accumulators[a:b], *factors))

    try:
        run_in_parts(update, weights.size, _GRAIN, threads)
    finally:
        weights[barred] = kept
    return sum(counts)
