"""An average pool whose channels then repeat, from `channels` of them to `width`.

`reads` is [pixel, tap]: the input pixel, or −1 where a window hangs over the edge. No two windows
share a pixel.
"""

from functools import reduce
from operator import add

from boldsam._core.llvm import F32, Code, Pointer, Value, Variable
from boldsam.kernels.fused.stage import LANES, Count, Floats, Words, in_order


def _share(reads: Pointer, taps: int) -> Value:
    """Return each pixel's weight in the mean of one window."""
    return 1 / reduce(add, [(reads[tap] >= 0).cast("uitofp", F32) for tap in range(taps)])


def average(
    code: Code, example: Value, x: Floats, reads: Words, out: Floats, pixels: Count, inputs: Count,
    *, channels: int, width: int, taps: int,
) -> None:  # fmt: skip
    """Pool one example, and write each channel to all of its copies."""
    with code.loop(0, pixels) as pixel:
        own, row = reads + pixel * taps, out + (example * pixels + pixel) * width
        share = _share(own, taps)
        with code.loop(0, channels, LANES) as channel:
            total = Variable(code.constant(0, F32, LANES))
            for tap in range(taps):
                with code.when(own[tap] >= 0):
                    at = (example * inputs + own[tap]) * channels + channel
                    total.value += in_order(x + at).load(LANES)
            with code.loop(channel, width, channels) as copy:
                (row + copy).store(total.value * share)


def propagate(
    code: Code, example: Value, grad: Floats, reads: Words, to_input: Floats, pixels: Count,
    inputs: Count, *, channels: int, width: int, taps: int,
) -> None:  # fmt: skip
    """Write the gradient of one example's input."""
    with code.loop(0, pixels) as pixel:
        own, row = reads + pixel * taps, grad + (example * pixels + pixel) * width
        share = _share(own, taps)
        with code.loop(0, channels, LANES) as channel:
            total = Variable(code.constant(0, F32, LANES))
            with code.loop(channel, width, channels) as copy:
                total.value += (row + copy).load(LANES)
            for tap in range(taps):
                with code.when(own[tap] >= 0):
                    at = (example * inputs + own[tap]) * channels + channel
                    in_order(to_input + at).store(total.value * share)
