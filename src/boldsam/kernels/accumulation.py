"""BOLD's update in one pass: decay, accumulate, flip and reset."""

from functools import partial

import numpy as np

from boldsam.kernels._compile import kernel
from boldsam.kernels._rows import over_rows


@kernel
def _update(
    decay: np.float32,
    gain: np.float32,
    weights: np.ndarray,
    gradients: np.ndarray,
    accumulators: np.ndarray,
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
    update = partial(_update, np.float32(decay), np.float32(gain))
    kept = weights[barred]
    weights[barred] = 0  # A zero weight never reaches the threshold.
    try:
        return sum(over_rows(update, weights, gradients, accumulators, threads=threads))
    finally:
        weights[barred] = kept
