"""The backward pass of a ±1 convolution, by additions alone (see `_tables`).

Both products multiply the incoming gradient by signs: the weights' for the input's gradient, the
input's for the weights'. Each sum's order follows from the shapes, so threads change no result.
"""

from itertools import product

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.kernels._compile import kernel
from boldsam.kernels._tables import (
    SIDE,
    TABLE_FLOATS,
    add_signed_sums,
    aligned_zeros,
    fill_tables,
    transpose,
)
from boldsam.kernels.convolution import Window, pixels_read

# Rows that one filling of the tables serves: enough to repay it, few enough to stay in L2.
_ROWS_PER_FILL = 1152
# Rows of running sums in one task, 128 bytes each.
_ROWS_PER_TASK = 1 << 14
_LEAST_TASKS = 16


@kernel
def _pack_first_axis(bits: np.ndarray) -> np.ndarray:
    """Repack bits of [items, places, channels], from along the channels to along the items."""
    items, places, words = bits.shape
    out = np.zeros((-(-items // SIDE), places, words * SIDE), np.uint32)
    for block in range(len(out)):
        for place in range(places):
            for item in range(min(SIDE, items - block * SIDE)):
                for word in range(words):
                    packed, first = bits[block * SIDE + item, place, word], np.uint64(word * SIDE)
                    for bit in range(np.uint32(SIDE)):
                        sign = np.uint32(np.uint32(packed >> bit) & np.uint32(1))
                        out[block, place, first + bit] |= np.uint32(sign << np.uint32(item))
    return out


@kernel
def _to_input(
    grad: np.ndarray, signs: np.ndarray, reads: np.ndarray, out: np.ndarray, tasks: np.ndarray
) -> None:
    """Compute these tasks' share of the input's gradient, with 32 images as the lanes.

    A task is its first image, a span of pixels and a span of channels.
    """
    batch, pixels, filters = grad.shape
    flat_grad, flat_out = grad.reshape(-1), out.reshape(-1)
    tables, block = aligned_zeros(TABLE_FLOATS), aligned_zeros(SIDE * SIDE)
    for image, first, stop, left, right in tasks:
        images, channels = min(SIDE, batch - image), right - left
        sums = aligned_zeros((stop - first) * channels * SIDE)
        for pixel in range(pixels):
            needed = False
            for read in reads[pixel]:
                needed |= first <= read < stop
            for word in range(len(signs) if needed else 0):
                depth = min(SIDE, filters - word * SIDE)
                if depth < SIDE or images < SIDE:
                    block[:] = 0
                at = (image * pixels + pixel) * filters + word * SIDE
                transpose(flat_grad, at, pixels * filters, images, depth, block, 0, SIDE)
                fill_tables(block, 0, SIDE, tables)
                for tap, read in enumerate(reads[pixel]):
                    if first <= read < stop:
                        at = (read - first) * channels * SIDE
                        add_signed_sums(tables, signs[word, tap, left:], channels, sums, at, SIDE)
        for pixel in range(first, stop):
            at = (pixel - first) * channels * SIDE
            to = (image * out.shape[1] + pixel) * out.shape[2] + left
            transpose(sums, at, SIDE, channels, images, flat_out, to, out[0].size)


@kernel
def _to_weights(
    grad: np.ndarray, signs: np.ndarray, reads: np.ndarray, out: np.ndarray, tasks: np.ndarray
) -> None:
    """Compute these tasks' share of the weights' gradient, with 32 filters as the lanes.

    A task is its first filter, its part of the sum, and a span of channels.
    """
    batch, pixels, filters = grad.shape
    parts, taps, steps = len(out), reads.shape[1], len(signs) * pixels
    flat_grad = grad.reshape(-1)
    tables, block = aligned_zeros(TABLE_FLOATS), aligned_zeros(SIDE * SIDE)
    for first, part, left, right in tasks:
        lanes, rows = min(SIDE, filters - first), (right - left) * taps
        sums = aligned_zeros(rows * SIDE)
        for step in range(steps * part // parts, steps * (part + 1) // parts):
            word, pixel = divmod(step, pixels)
            images = min(SIDE, batch - word * SIDE)
            at = (word * SIDE * pixels + pixel) * filters + first
            if images == lanes == SIDE:
                fill_tables(flat_grad, at, pixels * filters, tables)
            else:
                block[:] = 0
                for image in range(images):
                    for lane in range(lanes):
                        block[image * SIDE + lane] = flat_grad[at + image * pixels * filters + lane]
                fill_tables(block, 0, SIDE, tables)
            for tap, read in enumerate(reads[pixel]):
                if read >= 0:
                    words = signs[word, read, left:]
                    add_signed_sums(tables, words, right - left, sums, tap * SIDE, taps * SIDE)
        to = (first * out.shape[2] + left) * taps
        transpose(sums, 0, SIDE, rows, lanes, out[part].reshape(-1), to, out[0, 0].size)


def _spans(size: int, most: int) -> list[tuple[int, int]]:
    count = -(-size // max(most, 1))
    return [(size * index // count, size * (index + 1) // count) for index in range(count)]


def _check(window: Window, grad: np.ndarray, image: tuple[int, ...], *agree: bool) -> None:
    positions = (window.positions(0, image[1]), window.positions(1, image[2]))
    if not (grad.shape[:3] == (image[0], *positions) and all(agree)):
        raise ValueError(f"shapes do not fit: gradient {grad.shape}, input {image}, {window}")


def input_gradient(
    grad: np.ndarray, filters: np.ndarray, window: Window, out: np.ndarray, threads: int = 1
) -> None:
    """Write the input's gradient to `out`, from the packed `filters` of [filters, taps, words].

    `grad` and `out` are contiguous float32 [batch, height, width, channels]. There is one group.
    """
    batch, height, width, channels = out.shape
    reads = pixels_read(window, height, width)
    packed = (grad.shape[3], reads.shape[1], -(-channels // SIDE))
    _check(window, grad, out.shape, filters.shape == packed, out.flags.c_contiguous)
    columns = _spans(channels, _ROWS_PER_FILL // reads.shape[1])
    bands = _spans(height, _ROWS_PER_TASK // (width * columns[0][1]))
    spans = product(range(0, batch, SIDE), bands, columns)
    tasks = np.array([(image, a * width, b * width, *span) for image, (a, b), span in spans])
    grad, out = grad.reshape(batch, len(reads), -1), out.reshape(batch, -1, channels)
    arguments = grad, _pack_first_axis(filters), reads, out
    run_in_parts(lambda a, b: _to_input(*arguments, tasks[a:b]), len(tasks), 1, threads)


def weight_gradient(
    grad: np.ndarray, bits: np.ndarray, window: Window, out: np.ndarray, threads: int = 1
) -> None:
    """Write the weights' gradient to `out`, contiguous float32 [filters, channels, taps].

    `grad` is as in `input_gradient`. `bits` holds the input's signs, as [batch, height, width,
    words].
    """
    batch, height, width, words = bits.shape
    filters, channels, taps = out.shape
    reads = pixels_read(window, height, width)
    fits = (filters, taps, words) == (grad.shape[3], reads.shape[1], -(-channels // SIDE))
    _check(window, grad, bits.shape, fits, out.flags.c_contiguous)
    firsts, columns = range(0, filters, SIDE), _spans(channels, _ROWS_PER_FILL // taps)
    # A small layer has too few outputs to share among threads, so its long sum is cut in parts.
    parts = max(1, min(_LEAST_TASKS // (len(firsts) * len(columns)), batch * len(reads) // 1024))
    partial = out[None] if parts == 1 else np.empty((parts, *out.shape), np.float32)
    tasks = np.array(
        [(first, part, *span) for part, first, span in product(range(parts), firsts, columns)]
    )
    signs = _pack_first_axis(bits.reshape(batch, -1, words))
    arguments = grad.reshape(batch, len(reads), -1), signs, reads, partial
    run_in_parts(lambda a, b: _to_weights(*arguments, tasks[a:b]), len(tasks), 1, threads)
    if parts > 1:
        with np.errstate(all="ignore"):  # A GradScaler overflows on purpose.
            partial.sum(axis=0, out=out)
