"""Hashes of examples, called marks, which near copies share.

There are three kinds: a hash of the whole input, hashes of short pieces of a signal, and a code
of 256 bits in which similar inputs differ little. No input can be rebuilt from them, so a run can
store them.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from boldsam.examples.rows import chunks

CODE_BITS = 256

_SORTINGS = 64
_FREQUENCIES = 10  # Along each side of a picture.
# The shares of a picture's height and width that are compared. A photo that was squeezed into
# another shape holds, in its middle, what is left of the original once that is cropped.
_VIEWS = ((1, 1), *(v for share in (3 / 4, 2 / 3, 9 / 16) for v in ((1, share), (share, 1))))
_FEATURES, _LEAST_FEATURES, _MANY_VALUES, _FITTED = 128, 5, 100, 4096
_LUMA = np.array([0.299, 0.587, 0.114])  # The grey that JPEG keeps best.
_LANES, _MOST_INTERLEAVED, _SHORTEST_LANE, _SHORTEST_ROW = 3, 12, 8, 16
_PIECES, _LEVELS, _SHORTEST_PIECE, _USUAL_PIECE = 32, 2048, 6, 16
_AT_ONCE = 256  # The pieces of so many examples stay in the CPU's cache.
_MOST_BY_CHANCE = 0.01  # Matches for each example.


class Lane(NamedTuple):
    """One channel of an example, read as a signal: where its values lie in the flattened input."""

    start: int
    step: int
    stop: int | None
    piece: int  # The values in a piece.
    is_scaled: bool  # Whether each piece is brought to one range, so that no gain changes it.


class Pieces(NamedTuple):
    """Hashes of a lane's pieces, each with its example and its place in that."""

    keys: np.ndarray
    owners: np.ndarray
    places: np.ndarray


def hashes(contents: Iterable[Any]) -> np.ndarray:
    """Return a 56-bit hash of each byte string."""
    digests = (hashlib.sha256(content).digest()[:7] for content in contents)
    return np.fromiter(map(int.from_bytes, digests), np.int64)


def fingerprints(inputs: Any) -> np.ndarray:
    """Return a hash of each input, which only its exact copies share."""
    # Adding 0 turns −0.0 into 0.0.
    return hashes(x.tobytes() for chunk in chunks(inputs) for x in chunk + chunk.dtype.type(0))


@cache
def uniform(*shape: int) -> np.ndarray:
    """Return numbers from 0 to 1 that look random, and are the same in every release of NumPy."""
    return np.random.Generator(np.random.PCG64(shape)).random(shape)


def _sample(inputs: Any, count: int) -> Any:
    return inputs[:: max(1, -(-len(inputs) // count))]


def are_rows(inputs: Any) -> bool:
    """Say whether the inputs are short enough to be a table's rows, and not signals."""
    return inputs.ndim == 2 and inputs.dtype.kind == "f" and inputs.shape[1] <= _FEATURES


@cache
def _waves(size: int, share: float) -> np.ndarray:
    """Return the slowest cosines across the middle `share` of a side, a row for each."""
    place = (np.arange(size) + 0.5 - size / 2) / (share * size) + 0.5
    inside = (np.minimum(place, 1 - place) * share * size + 0.5).clip(0, 1)
    speeds = np.arange(_FREQUENCIES)[:, None]
    waves = np.cos(np.pi * speeds * place) * inside * (speeds < max(size / 2, 6))
    waves[1:] -= waves[1:].sum(axis=1, keepdims=True) * inside / inside.sum()
    return waves


def _features(chunk: np.ndarray) -> np.ndarray:
    """Return what stays of each input when it is resized, compressed or made louder.

    The shape is [n, views, features]. Only pictures have several views.
    """
    if are_rows(chunk):
        return np.nan_to_num(chunk.astype(float))[:, None]
    if chunk.ndim == 4:
        x = chunk if chunk.dtype == np.uint8 else np.moveaxis(chunk, 1, 3)
        x = x @ (_LUMA if x.shape[3] == 3 else np.ones(x.shape[3]))
        n, height, width = x.shape
        views = _VIEWS if min(height, width) >= 2 * _FREQUENCIES else _VIEWS[:1]
        x = np.stack([_waves(height, a) @ x @ _waves(width, b).T for a, b in views], axis=1)
        x = x.reshape(n, len(views), -1)[..., 1:]
    else:
        x = np.nan_to_num(chunk.astype(float))
        x = (x - x.mean(1 + np.argmax(x.shape[1:]), keepdims=True)).reshape(len(x), -1)
        if (folded := x.shape[1] // _FEATURES * _FEATURES) > 0:
            x = x[:, :folded] * np.sign(uniform(folded) - 0.5)
            x = x.reshape(len(x), -1, _FEATURES).sum(axis=1)
        x = x[:, None]
    lengths = np.linalg.norm(x, axis=2, keepdims=True)
    return np.divide(x, lengths, out=np.full_like(x, np.nan), where=lengths > 1e-6)


def basis_of(inputs: Any) -> np.ndarray:
    """Return the centre and the weight of each feature, as two rows, from which codes are made.

    They make a code tell how an input differs from the rest, even if a fixed camera makes all
    inputs alike. A feature with few values, such as a table's category, gets no weight.
    """
    wholes = (_features(chunk)[:, 0].copy() for chunk in chunks(_sample(inputs, _FITTED)))
    x = np.concatenate(list(wholes))  # Copies, which keep no other view in memory.
    if len(x := x[~np.isnan(x).any(axis=1)]) < 2:
        return np.zeros((2, x.shape[1]))
    values = 1 + (np.diff(np.sort(x, axis=0), axis=0) > 0).sum(axis=0)
    spread = x.std(axis=0)
    is_used = (values > min(len(np.unique(x, axis=0)) / 4, _MANY_VALUES)) & (
        spread > 1e-9 * abs(x).max(axis=0) + 1e-12
    )
    is_used &= is_used.sum() >= _LEAST_FEATURES
    return np.stack([x.mean(axis=0), np.divide(1, spread, out=0 * spread, where=is_used)])


def codes_of(inputs: Any, basis: np.ndarray) -> np.ndarray:
    """Return each input's codes, as [n, views, 32] bytes. A blank input's are all 0.

    The share of the bits in which two codes differ is about the angle between the two inputs'
    features, as a share of 180°.
    """
    (centre, weights), found = basis, []
    if not weights.any():
        return np.zeros((len(inputs), 1, CODE_BITS // 8), np.uint8)
    directions = uniform(len(centre), CODE_BITS) - 0.5
    for chunk in chunks(inputs):
        x = np.nan_to_num((_features(chunk) - centre) * weights).clip(-3, 3)
        signs = x.reshape(-1, len(centre)) @ directions > 1e-9
        found.append(np.packbits(signs, axis=1).reshape(*x.shape[:2], -1))
    return np.concatenate(found)


def _possible_lanes(inputs: Any) -> Iterator[tuple[int, int, int]]:
    """Yield the start, step and length of each channel that may run along time."""
    shape = [size for size in inputs.shape[1:] if size > 1]
    if len(shape) == 1:  # Channels may be interleaved in it, and each standardised on its own.
        steps = range(1, _MOST_INTERLEAVED + 1) if inputs.dtype.kind == "f" else [1]
        fitting = (n for n in steps if not shape[0] % n and shape[0] >= n * _SHORTEST_ROW)
        yield from ((0, step, shape[0] // step) for step in fitting)
        return
    if inputs.dtype == np.uint8 and (len(shape) != 2 or max(shape) < 4 * min(shape)):
        return
    sample = np.asarray(_sample(inputs, 16)).reshape(-1, np.prod(shape, dtype=int))
    places = np.arange(sample.shape[1]).reshape(shape)
    for axis in (axis for axis, size in enumerate(shape) if size >= _SHORTEST_LANE):
        lanes = _sample(np.moveaxis(places, axis, -1).reshape(-1, shape[axis]), 16).tolist()
        lanes.sort(key=lambda lane: -len(np.unique(sample[:, lane])))
        yield from ((lane[0], lane[1] - lane[0], len(lane)) for lane in lanes[:_LANES])


def pieces_of(inputs: Any, lane: Lane, is_reversed: bool = False) -> Pieces:
    """Hash some of a lane's pieces.

    A piece's own values decide whether it is picked, so windows that overlap pick the same ones.
    """
    size, found, done = lane.piece, [np.zeros((3, 0), np.int64)], 0
    factors = (uniform(size) * 2**53).astype(np.uint64) * np.uint64(2 * lane.start + 1)
    for chunk in (
        c[at : at + _AT_ONCE] for c in chunks(inputs) for at in range(0, len(c), _AT_ONCE)
    ):
        x = chunk.reshape(len(chunk), -1)[:, lane.start : lane.stop : lane.step]
        x = x[:, :: -1 if is_reversed else 1].astype(float)
        if (count := x.shape[1] - size + 1) < 1:
            break
        first, middle, last = (x[:, at : at + count] for at in (0, size // 2, size - 1))
        with np.errstate(all="ignore"):
            chance = ((last - first) / (middle - first) if lane.is_scaled else last) * np.e**3 + 0.3
            is_picked = (chance - np.floor(chance) < _PIECES / count) & (first != middle)
            owners, places = np.nonzero(is_picked)
            values = x.take(owners * x.shape[1] + places + np.arange(size)[:, None])
            if lane.is_scaled:
                values -= values.min(axis=0)
                # The odd offset keeps ratios of whole numbers away from the edges between levels.
                levels = (values * (_LEVELS / values.max(axis=0)) + 1 / np.pi).astype(np.uint64)
            else:
                levels = (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
        found.append(np.stack([(factors @ levels).view(np.int64), done + owners, places]))
        done += len(chunk)
    return Pieces(*np.concatenate(found, axis=1))


def lanes_in(inputs: Any) -> Iterator[tuple[Lane, Pieces]]:
    """Yield each lane of these distinct inputs, with pieces too long to match by chance.

    No overlap can explain a match with the reversed signal, or at the same place in two inputs, so
    those measure the chance.
    """
    for start, step, length in _possible_lanes(inputs):
        stop = None if step * length >= np.prod(inputs.shape[1:]) else start + step * length
        first = min(max(length // 4, _SHORTEST_PIECE), _USUAL_PIECE)
        sizes = [first, *(size for size in (2 * first, 4 * first) if 2 * size <= length)]
        for is_scaled, size in product((True, False), sizes):
            pieces = pieces_of(inputs, lane := Lane(start, step, stop, size, is_scaled))
            placed = pieces.keys + (pieces.places << 40)
            ordered = np.sort(placed)
            in_place = pieces.keys[is_among(placed, ordered[1:][np.diff(ordered) == 0])]
            is_usual = is_among(pieces.keys, in_place)
            mirrored = pieces_of(inputs, lane, is_reversed=True).keys
            both = np.sort(np.concatenate([pieces.keys & ~1, mirrored | 1]))  # The low bit: whose.
            is_mirrored = is_among(pieces.keys & ~1, both[:-1][both[:-1] ^ both[1:] == 1])
            is_kept = ~(is_usual | is_mirrored)
            by_chance = len(np.unique(pieces.keys[is_mirrored]))
            if by_chance <= _MOST_BY_CHANCE * len(inputs) and 2 * is_kept.sum() > len(is_kept):
                yield lane, Pieces(*(values[is_kept] for values in pieces))
                break


def is_among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return which hashes are among the others, as `np.isin` does, but quickly if few are."""
    slots = np.zeros(16 << len(others).bit_length(), bool)
    slots[others >> 20 & len(slots) - 1] = True
    at = np.flatnonzero(found := slots[keys >> 20 & len(slots) - 1])
    others = np.sort(others)
    found[at] = others.take(others.searchsorted(keys[at]), mode="clip") == keys[at]
    return found


def shared(pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Return the owner of each piece that comes up more than once, and a number for that piece."""
    low = (1 << len(pieces.keys).bit_length()) - 1  # Sorting values is far quicker than `argsort`.
    order = np.sort(pieces.keys & ~low | np.arange(len(pieces.keys))) & low
    is_first = np.diff(keys := pieces.keys[order], prepend=~keys[:1]) != 0
    is_shared = ~(is_first & np.roll(is_first, -1))
    return pieces.owners[order[is_shared]], is_first[is_shared].cumsum() - 1


def near_pairs(codes: np.ndarray, farthest: int) -> np.ndarray:
    """Return the pairs of inputs whose codes differ in at most so many bits: (one, other, bits).

    The codes are sorted many times, each time by other bytes, and compared with their neighbours
    in that order. That finds nearly all close pairs without comparing each code with every other.
    """
    owners, views = np.nonzero(codes.any(axis=2))
    codes, found = codes[owners, views], [np.zeros((0, 3), np.int64)]
    columns, places = codes.T.copy(), np.arange(len(codes))
    for picked in uniform(_SORTINGS, CODE_BITS // 8).argsort(axis=1)[:, :3]:
        keys = sum(columns[at].astype(np.int64) << 32 + 8 * n for n, at in enumerate(picked))
        order = np.sort(keys + places) & 0xFFFFFFFF
        wholes = np.flatnonzero(views[order] == 0)  # Two partial views are not compared.
        for gap in (1, 2) if len(wholes) == len(order) else (-2, -1, 1, 2):
            ones, others = order[wholes], order.take(wholes + gap, mode="wrap")
            unlike = (codes.take(ones, axis=0) ^ codes.take(others, axis=0)).view(np.uint64)
            bits = np.einsum("ij->i", np.bitwise_count(unlike), dtype=np.int64)
            at = np.flatnonzero(bits <= farthest)
            found.append(np.stack([owners[ones[at]], owners[others[at]], bits[at]], axis=1))
    return np.concatenate(found)
