"""Batch norm's backward pass, for input that is whole numbers and was kept as int16."""

from functools import partial

import numpy as np

from boldsam.kernels._compile import kernel
from boldsam.kernels._rows import ROWS_A_SUM, over_rows, sum_over_rows


@kernel
def _narrow(values: np.ndarray, out: np.ndarray) -> bool:
    lossy = False
    for index in range(values.size):
        value = values[index]
        count = np.int16(np.int32(value if abs(value) < np.float32(2**15) else np.float32(0)))
        out[index] = count
        lossy |= np.float32(count) != value
    return not lossy


@kernel
def _moments(sums: np.ndarray, grad: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        part = row // ROWS_A_SUM
        # Unpacking would hide from Numba that these are contiguous, and nothing would vectorise.
        x_sum, xx_sum, g_sum, gx_sum = sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3]
        for channel in range(counts.shape[1]):
            x = np.float64(counts[row, channel])
            x_sum[channel] += x
            xx_sum[channel] += x * x
        for channel in range(counts.shape[1]):
            g = np.float64(grad[row, channel])
            g_sum[channel] += g
            gx_sum[channel] += g * counts[row, channel]


@kernel
def _to_input(terms: np.ndarray, grad: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    mean, g_mean, slope, gain = terms[0], terms[1], terms[2], terms[3]
    for row in range(len(counts)):
        for channel in range(counts.shape[1]):
            along = slope[channel] * (np.float32(counts[row, channel]) - mean[channel])
            out[row, channel] = gain[channel] * (grad[row, channel] - g_mean[channel] - along)


def narrow(values: np.ndarray, out: np.ndarray, threads: int = 1) -> bool:
    """Copy flat float32 to int16, and say whether that lost nothing."""
    return all(over_rows(_narrow, values, out, threads=threads))


def norm_gradients(
    grad: np.ndarray,
    counts: np.ndarray,
    scale: np.ndarray,
    eps: float,
    to_input: np.ndarray,
    threads: int = 1,
) -> np.ndarray:
    """Write a batch norm's input gradient to `to_input`, and return those of its scale and bias.

    The arrays are [rows, channels].
    """
    rows, channels = counts.shape
    sums = sum_over_rows(_moments, np.empty((4, channels)), grad, counts, threads=threads)
    with np.errstate(all="ignore"):  # A GradScaler overflows on purpose.
        mean, square, g_mean, gx_mean = sums.sum(axis=0) / rows
        precision = 1 / (np.maximum(square - mean**2, 0) + eps)
        covariance, inverse_std = gx_mean - g_mean * mean, np.sqrt(precision)
        terms = np.array([mean, g_mean, covariance * precision, scale * inverse_std], np.float32)
        to_parameters = np.array([rows * covariance * inverse_std, rows * g_mean], np.float32)
    over_rows(partial(_to_input, terms), grad, counts, to_input, threads=threads)
    return to_parameters
