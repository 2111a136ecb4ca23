"""Floats to bits and back. Bit i of a word is channel i of 32, and a set bit means +1."""

import numpy as np

from boldsam._core.llvm import I1, I32, Code, Pointer, Value
from boldsam.kernels._compile import kernel, vector_code
from boldsam.kernels._rows import over_rows

WORD = 32


def words_for(channels: int) -> int:
    return -(-channels // WORD)


@vector_code
def _compare(code: Code, x: Pointer, at: Value, signs: Pointer, window: Pointer, to: Value) -> None:
    """Store one word of the bits x >= 0, and one of |x| <= 1, for 32 floats."""
    values = (x + at).load(WORD)
    (signs + to).store((values >= 0).viewed_as(I32))
    (window + to).store((values.intrinsic("fabs") <= 1).viewed_as(I32))


@vector_code
def _choose(
    code: Code, out: Pointer, at: Value, word: Value, on: Pointer, on_at: Value, off: Value
) -> None:
    """Set out[at + i] to on[on_at + i] if bit i of the word is set, or else to `off`, for 32 i."""
    is_set = word.cast("trunc", I32).viewed_as(I1, WORD)
    (out + at).store(is_set.choose((on + on_at).load(WORD), off.cast("trunc", out.element)))


@kernel
def _pack(x: np.ndarray, signs: np.ndarray, window: np.ndarray) -> None:
    rows, channels = x.shape
    whole = channels // WORD
    for row in range(rows):
        for word in range(whole):
            _compare(x, row * channels + word * WORD, signs, window, row * signs.shape[1] + word)
        if channels % WORD:
            sign_bits = window_bits = 0
            for bit in range(channels % WORD):
                value = x[row, whole * WORD + bit]
                sign_bits |= (value >= 0) << bit
                window_bits |= (abs(value) <= 1) << bit
            signs[row, whole], window[row, whole] = sign_bits, window_bits


@kernel
def _select(bits: np.ndarray, on: np.ndarray, step: int, off: int, out: np.ndarray) -> None:
    """Set out = where(bits, on, off). With a step of 0, one row of `on` serves every row."""
    rows, channels = out.shape
    whole = channels // WORD
    for row in range(rows):
        for word in range(whole):
            at, on_at = row * channels + word * WORD, row * step * channels + word * WORD
            _choose(out, at, bits[row, word], on, on_at, off)
        for channel in range(whole * WORD, channels):
            is_set = (bits[row, whole] >> (channel % WORD)) & 1
            out[row, channel] = on[row * step, channel] if is_set else off


@kernel
def _pack_strided(weights: np.ndarray, signs: np.ndarray) -> None:
    filters, channels, taps = weights.shape
    for index in range(filters):
        for word in range(signs.shape[2]):
            block = weights[index, word * WORD : min(channels, (word + 1) * WORD)]
            for tap in range(taps):
                bits = np.uint32(0)
                for bit in range(block.shape[0]):
                    bits |= np.uint32(np.uint32(block[bit, tap] >= 0) << np.uint32(bit))
                signs[index, tap, word] = bits


@kernel
def all_unit(values: np.ndarray) -> bool:
    """Tell whether every value of a flat float32 array is exactly +1 or -1."""
    off = False
    for index in range(values.size):
        off |= abs(values[index]) != 1
    return not off


def pack_rows(x: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Pack contiguous float32 [rows, channels] into its signs, and its window |x| <= 1."""
    signs = np.empty((len(x), words_for(x.shape[1])), np.uint32)
    window = np.empty_like(signs)
    over_rows(_pack, x, signs, window, threads=threads)
    return signs, window


def pack_filters(weights: np.ndarray, threads: int = 1) -> np.ndarray:
    """Pack float32 [filters, channels, height, width] of any strides to [filters, taps, words]."""
    filters, channels = weights.shape[:2]
    channels_last = weights.transpose(0, 2, 3, 1)
    if channels_last.flags.c_contiguous:
        signs = pack_rows(channels_last.reshape(-1, channels), threads)[0]
        return signs.reshape(filters, -1, words_for(channels))
    flat = np.ascontiguousarray(weights).reshape(filters, channels, -1)
    signs = np.empty((filters, flat.shape[2], words_for(channels)), np.uint32)
    over_rows(_pack_strided, flat, signs, threads=threads)
    return signs


def expand_bits(bits: np.ndarray, on: int, off: int, out: np.ndarray, threads: int = 1) -> None:
    """Set out = where(bits, on, off). Floats come as integer patterns, so any type will do."""
    row = np.full((1, out.shape[1]), on, out.dtype)
    over_rows(lambda part, own: _select(own, row, 0, off, part), out, bits, threads=threads)


def keep_where(bits: np.ndarray, values: np.ndarray, threads: int = 1) -> None:
    """Zero, in place, the values whose bit is clear. Floats come as integer patterns."""
    over_rows(lambda part, own: _select(own, part, 1, 0, part), values, bits, threads=threads)
