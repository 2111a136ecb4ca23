"""Recognising, in any later data, the examples that a model was trained on."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boldsam._core.user_code import reported_as
from boldsam.splits.families import Relatives, near_copies
from boldsam.splits.marks import Lane, basis_of, codes_of, fingerprints, is_among, pieces_of

Marks = Mapping[str, Any]
Words = Mapping[int, Sequence[str]]  # The words of each column that holds some, by its position.


def words_in(
    columns: Sequence[str] | None, categories: Mapping[str, Sequence[str]] | None
) -> Words:
    """Return the words of each column that holds some, by the column's position."""
    return {
        at: own for at, name in enumerate(columns or ()) if (own := (categories or {}).get(name))
    }


def _fingerprints(inputs: Any, words: Words) -> np.ndarray:
    """Hash each input, with words for their codes, since another file numbers them otherwise."""
    rows = np.array(inputs) if words else inputs
    for at, own in words.items():
        numbers = [zlib.crc32(word.encode(errors="replace")) >> 8 for word in own]
        rows[:, at] = np.array([*numbers, -1])[np.nan_to_num(rows[:, at], nan=-1).astype(int)]
    return fingerprints(rows)


def marks_of(
    inputs: Any, words: Words, relatives: Relatives, train: np.ndarray, validation: np.ndarray
) -> Marks:
    """Return the hashes that a run stores of its training and validation examples."""
    own = _fingerprints(inputs, words) if words else relatives.fingerprints
    marks = relatives.marks(train)
    if inputs.ndim == 2 and inputs.dtype.kind == "f" and not relatives.overlapping_share:
        marks["lanes"] = []  # They are a table's rows, and their pieces would only take room.
    marks["fingerprints"] = np.unique(own[train[~relatives.is_by_chance[train]]])
    return marks | {"validation": own[validation]}


def validated_among(inputs: Any, words: Words, earlier: Sequence[Marks]) -> np.ndarray:
    """Return a mask of the inputs that the last of the earlier runs validated on."""
    if not earlier:
        return np.zeros(len(inputs), bool)
    return is_among(_fingerprints(inputs, words), earlier[-1]["validation"])


def seen_among(inputs: Any, words: Words, earlier: Sequence[Marks]) -> np.ndarray:
    """Return a mask of the inputs that an earlier run trained on, or on a near copy of."""
    is_seen = np.zeros(len(inputs), bool)
    own = _fingerprints(inputs, words) if earlier else np.zeros(0)
    for marks in earlier:
        is_seen |= (is_equal := is_among(own, marks["fingerprints"]))
        for lane, keys in marks["lanes"]:
            pieces = pieces_of(inputs, Lane(*lane))
            is_seen[pieces.owners[is_among(pieces.keys, keys)]] = True
        if (count := len(marks["codes"])) and marks["basis"].shape == basis_of(inputs[:1]).shape:
            codes = np.pad(codes_of(inputs, marks["basis"]), [(count, 0), (0, 0), (0, 0)])
            codes[:count, 0] = marks["codes"]
            codes[count:][is_equal] = 0
            firsts = near_copies(codes, marks["basis"], inputs, np.zeros(len(codes), int))
            is_seen |= firsts[count:] < count
    return is_seen


def spelt_positions(positions: np.ndarray) -> str:
    """Write ascending positions as short text, for a file that has few bytes to spare."""
    bits = np.packbits(np.bincount(positions) > 0).tobytes()
    return base64.b64encode(zlib.compress(bits, 9)).decode()


def positions_in(text: str, count: int) -> np.ndarray:
    """Read what `spelt_positions` wrote of positions below `count`."""
    with reported_as("the record of the test examples is damaged"):
        packed = zlib.decompressobj().decompress(base64.b64decode(text), count // 8 + 1)
    return np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8))[:count])
