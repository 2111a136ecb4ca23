"""Convolution of packed signs: a dot product of length K is K − 2·popcount(x xor w)."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from boldsam._core.threads import run_in_parts
from boldsam.kernels._compile import kernel
from boldsam.kernels._tiles import LANES, ROWS, arranged, count_tile, tiles

# Rows that meet one block of filters before the next is read, so that the block stays in L1.
_ROW_BLOCK = 64
_GRAIN_WORDS = 1 << 22

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """The size, stride, padding and dilation of a convolution's filter."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def positions(self, axis: int, length: int) -> int:
        reach = self.dilation[axis] * (self.size[axis] - 1) + 1
        return (length + 2 * self.padding[axis] - reach) // self.stride[axis] + 1


@lru_cache(maxsize=256)
def pixels_read(window: Window, height: int, width: int) -> np.ndarray:
    """Return, for each [output pixel, tap], the input pixel that it reads, or −1 for padding."""
    places = []
    for axis, length in enumerate((height, width)):
        corners = np.arange(window.positions(axis, length)) * window.stride[axis]
        at = corners[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        at -= window.padding[axis]
        places.append(np.where(at < length, at, -1))
    rows, columns = places[0][:, None, :, None], places[1][None, :, None, :]
    pixels = np.where((rows < 0) | (columns < 0), -1, rows * width + columns)
    return pixels.reshape(-1, window.size[0] * window.size[1]).astype(np.int64)


@lru_cache(maxsize=256)
def _plan(window: Window, height: int, width: int, groups: int, words: int) -> list[np.ndarray]:
    """Return the four index tables that a convolution of packed bits needs.

    They hold each pixel's first word in the padded image, the offsets of the words that it reads,
    its kind of border, and for each kind a 1 for every tap that falls on padding.
    """
    padded = height + 2 * window.padding[0], width + 2 * window.padding[1]
    reads = pixels_read(replace(window, padding=(0, 0)), *padded) * groups * words
    offsets = (reads[0, :, None] + np.arange(words)).ravel()
    kinds, borders = np.unique(pixels_read(window, height, width) < 0, axis=0, return_inverse=True)
    return [reads[:, 0].copy(), offsets, borders.ravel(), kinds.astype(np.int32)]


@kernel
def _sweep(
    width: int,
    bits: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    borders: np.ndarray,
    filters: np.ndarray,
    perfect: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> None:
    groups, blocks = filters.shape[:2]
    per_group = out.shape[1] // groups
    words = bits.shape[2]
    image_words = bits.shape[1] * words
    origins = np.empty(_ROW_BLOCK, np.int64)
    row_borders = np.empty(_ROW_BLOCK, np.int64)
    counts = np.empty((ROWS, LANES), np.int32)
    image, pixel = divmod(first, starts.size)
    for top in range(first, stop, _ROW_BLOCK):
        height = min(_ROW_BLOCK, stop - top)
        for row in range(height):
            origins[row] = image * image_words + starts[pixel]
            row_borders[row] = borders[pixel]
            pixel += 1
            if pixel == starts.size:
                image, pixel = image + 1, 0
        origins[height:] = origins[0]  # A last, partial tile must still read real memory.
        for group in range(groups):
            for block in range(blocks):
                column = np.uint64(group * per_group + block * LANES)
                lanes = np.uint64(min(LANES, per_group - block * LANES))
                own = filters[group, block]
                for tile in range(0, height, ROWS):
                    count_tile(width, bits, origins[tile:], offsets, offsets.size, own, counts)
                    for row in range(min(ROWS, height - tile)):
                        target = np.uint64(top + tile + row)
                        border = np.uint64(row_borders[tile + row])
                        for lane in range(lanes):
                            agree = perfect[border, column + lane] - 2 * counts[row, lane]
                            out[target, column + lane] = np.int32(agree)
            origins += words


def kernel_names() -> list[str]:
    """Name the kernels that this CPU can run. The first is the default."""
    return list(tiles())


def xnor_convolve(
    bits: np.ndarray,
    filters: np.ndarray,
    channels: int,
    window: Window,
    out: np.ndarray,
    threads: int = 1,
    kernel_name: str | None = None,
) -> None:
    """Write the exact counts into `out`, contiguous float32 [batch, height, width, filters].

    `bits` is [batch, height, width, groups, words] and `filters` is [filters, taps, words], both
    from `packing`. `channels` is the number of input channels in one group.
    """
    batch, height, width, groups, words = bits.shape
    count, taps = filters.shape[:2]
    expected = (batch, window.positions(0, height), window.positions(1, width), count)
    fits = filters.shape[1:] == (window.size[0] * window.size[1], words) and count % groups == 0
    if not (fits and out.shape == expected and out.flags.c_contiguous):
        raise ValueError(f"shapes do not fit: {bits.shape}, {filters.shape}, {out.shape}")
    tile = tiles()[kernel_name or kernel_names()[0]]
    *places, outside = _plan(window, height, width, groups, words)

    # Padding is stored as clear bits, which mismatch every +1 weight but must add 0.
    perfect = np.full((len(outside), count), channels * taps, np.int32)
    if any(window.padding):
        top, left = window.padding
        padded = np.zeros((batch, height + 2 * top, width + 2 * left, groups, words), np.uint32)
        padded[:, top : top + height, left : left + width] = bits
        bits = padded
        ones = np.bitwise_count(filters).sum(axis=2, dtype=np.int32)
        perfect += outside @ (2 * ones - channels).T

    per_group, depth = count // groups, taps * words
    blocks = -(-per_group // LANES)
    lanes = np.zeros((groups, blocks * LANES, depth), np.uint32)
    lanes[:, :per_group] = filters.reshape(groups, per_group, depth)
    weights = arranged(lanes.reshape(groups, blocks, LANES, depth).swapaxes(2, 3), tile)
    weights, out = weights.reshape(groups, blocks, -1), out.reshape(-1, count)
    bits = np.ascontiguousarray(bits).reshape(batch, -1, words)
    sweep = partial(_sweep, tile, bits, *places, weights, perfect, out)
    run_in_parts(sweep, len(out), _GRAIN_WORDS // lanes.size, threads)
