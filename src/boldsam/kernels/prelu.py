"""PReLU's backward pass, in one vectorised sweep."""

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.kernels._compile import kernel

# Rows to a partial sum. It is fixed, so that threads change no result.
_ROWS = 256
_GRAIN = 1 << 18


@kernel
def _sweep(
    grad: np.ndarray, x: np.ndarray, slopes: np.ndarray, to_input: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(x)):
        total = sums[row // _ROWS]
        for channel in range(slopes.size):
            incoming, value, slope = grad[row, channel], x[row, channel], slopes[channel]
            to_input[row, channel] = incoming * (np.float32(1) if value > 0 else slope)
            total[channel] += incoming * min(value, np.float32(0))


def prelu_gradients(
    grad: np.ndarray, x: np.ndarray, slopes: np.ndarray, to_input: np.ndarray, threads: int = 1
) -> np.ndarray:
    """Fill `to_input`, for contiguous float32 [rows, channels].

    Returns partial sums of the slopes' gradient, [parts, channels].
    """
    sums = np.zeros((-(-len(x) // _ROWS), len(slopes)), np.float32)

    def sweep(first: int, stop: int) -> None:
        rows = slice(first * _ROWS, stop * _ROWS)
        _sweep(grad[rows], x[rows], slopes, to_input[rows], sums[first:stop])

    run_in_parts(sweep, len(sums), _GRAIN // (_ROWS * len(slopes)), threads)
    return sums
