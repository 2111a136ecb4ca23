"""PReLU's backward pass, in one vectorised sweep."""

from functools import partial

import numpy as np

from boldsam.kernels._compile import kernel
from boldsam.kernels._rows import ROWS_A_SUM, sum_over_rows


@kernel
def _sweep(
    slopes: np.ndarray, sums: np.ndarray, grad: np.ndarray, x: np.ndarray, to_input: np.ndarray
) -> None:
    for row in range(len(x)):
        total = sums[row // ROWS_A_SUM]
        for channel in range(slopes.size):
            incoming, value, slope = grad[row, channel], x[row, channel], slopes[channel]
            to_input[row, channel] = incoming * (np.float32(1) if value > 0 else slope)
            total[channel] += incoming * min(value, np.float32(0))


def prelu_gradients(
    grad: np.ndarray, x: np.ndarray, slopes: np.ndarray, to_input: np.ndarray, threads: int = 1
) -> np.ndarray:
    """Write a PReLU's input gradient to `to_input`. Arrays are contiguous [rows, channels].

    Returns partial sums of the slopes' gradient, [parts, channels].
    """
    return sum_over_rows(partial(_sweep, slopes), slopes, grad, x, to_input, threads=threads)
