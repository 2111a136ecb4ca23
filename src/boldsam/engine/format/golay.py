"""The extended Golay code: 12 bits and 12 check bits, of which any three may flip."""

from functools import cache
from itertools import combinations

import numpy as np

WORD_BITS = 12
# The check bits of each data bit. As a matrix it is symmetric, and its own inverse.
CHECKS = (0xA3B, 0xD1D, 0xE8E, 0xB47, 0xDA3, 0xED1, 0xF68, 0xBB4, 0x9DA, 0x8ED, 0xC76, 0x7FF)

_MATRIX = (np.array(CHECKS)[:, None] >> np.arange(WORD_BITS) & 1).astype(np.uint8)
_PLACES = 1 << np.arange(WORD_BITS)


def with_checks(bits: np.ndarray) -> np.ndarray:
    """Add 12 check bits after each 12 bits. Zeros fill up the last word."""
    words = np.pad(bits, (0, -len(bits) % WORD_BITS)).reshape(-1, WORD_BITS)
    return np.hstack([words, words @ _MATRIX & 1]).ravel()


def _syndromes(blocks: np.ndarray) -> np.ndarray:
    return ((blocks[:, :WORD_BITS] @ _MATRIX & 1) ^ blocks[:, WORD_BITS:]) @ _PLACES


@cache
def _mends() -> np.ndarray:
    """Return a table from each syndrome to the data bits that flipped: none, if over three did."""
    places = [own for count in (1, 2, 3) for own in combinations(range(2 * WORD_BITS), count)]
    errors = np.zeros((len(places), 2 * WORD_BITS), np.uint8)
    for error, own in zip(errors, places, strict=True):
        error[list(own)] = 1
    table = np.zeros((1 << WORD_BITS, WORD_BITS), np.uint8)
    table[_syndromes(errors)] = errors[:, :WORD_BITS]
    return table


def mended(bits: np.ndarray) -> np.ndarray:
    blocks = bits.reshape(-1, 2 * WORD_BITS)
    return (blocks[:, :WORD_BITS] ^ _mends()[_syndromes(blocks)]).ravel()


def is_mendable(bits: np.ndarray) -> bool:
    """Return whether every 24 of the bits are within three flips of a code word."""
    return bool((with_checks(mended(bits)) != bits).reshape(-1, 2 * WORD_BITS).sum(1).max() <= 3)
