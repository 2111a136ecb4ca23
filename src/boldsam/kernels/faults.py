"""What a few flipped weights, different for each example, change in a convolution's output."""

import numpy as np

from boldsam.kernels._compile import kernel


@kernel
def add_corrections(
    out: np.ndarray,
    x: np.ndarray,
    signs: np.ndarray,
    examples: np.ndarray,
    positions: np.ndarray,
    stride: tuple[int, int],
    dilation: tuple[int, int],
) -> None:
    """Correct a convolution's output `out` for weights that are flipped for single examples.

    Flip f negates the weight at `positions[f]` of `signs` for `examples[f]` alone. `out` and the
    padded `x` are [examples, channels, height, width], and `signs` is a torch convolution's weight.
    """
    filters, channels, height, width = signs.shape
    filters_a_group = filters // (x.shape[1] // channels)
    flat = signs.ravel()
    for flip in range(len(positions)):
        own, rest = divmod(positions[flip], channels * height * width)
        channel, top, left = rest, 0, 0
        if height * width > 1:
            channel, tap = divmod(rest, height * width)
            top, left = tap // width * dilation[0], tap % width * dilation[1]
        if filters_a_group < filters:
            channel += own // filters_a_group * channels
        example, change = examples[flip], flat[positions[flip]] + flat[positions[flip]]
        for row in range(out.shape[2]):
            for column in range(out.shape[3]):
                value = x[example, channel, top + row * stride[0], left + column * stride[1]]
                out[example, own, row, column] -= change * value
