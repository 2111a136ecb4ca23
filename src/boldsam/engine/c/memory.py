"""Plans the order in which the stages compute their rows, and where in the arena each row lies.

A row is kept from when it is written until it is last read. Neighbouring stages may take turns,
so that only a few rows of a large value exist at once.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

ALIGNMENT = 8

Call = tuple[int, int]  # A stage, and a row of its result.


class Needs(NamedTuple):
    """The blocks that one stage reads and writes. A block is a piece of the arena, as a row is."""

    reads: list[list[Hashable]]  # For each row of its result.
    writes: list[list[Hashable]]
    # Each block that it writes over one that it reads, and that nothing reads later.
    over: Mapping[Hashable, Hashable] = MappingProxyType({})


class Layout(NamedTuple):
    calls: list[Call]
    offsets: dict[Hashable, int]
    size: int
    in_use: list[int]  # The most bytes during each stage.


def _order(stages: Sequence[Needs], cuts: Iterable[int]) -> list[Call]:
    """Return the order in which the stages compute their rows.

    Between two cuts, the last stage whose inputs are ready goes next.
    """
    calls, written, first = [], set[Hashable](), 0
    for end in sorted({*cuts, len(stages)}):
        done, at = dict.fromkeys(range(first, end), 0), end - 1
        while at >= first:
            own, row = stages[at], done[at]
            if row < len(own.reads) and written.issuperset(own.reads[row]):
                calls.append((at, row))
                written.update(own.writes[row])
                done[at], at = row + 1, end - 1
            else:
                at -= 1
        first = end
    return calls


def _over(stages: Sequence[Needs]) -> dict[Hashable, Hashable]:
    """Return, for each block that takes another's place, the first block in that place."""
    found: dict[Hashable, Hashable] = {}
    for stage in stages:
        found |= {new: found.get(old, old) for new, old in stage.over.items()}
    return found


def _lives(stages: Sequence[Needs], calls: list[Call]) -> dict[Hashable, list[int]]:
    """Return the indices of the first and the last call that use each block."""
    lives, over = dict[Hashable, list[int]](), _over(stages)
    for time, (stage, row) in enumerate(calls):
        for block in (*stages[stage].reads[row], *stages[stage].writes[row]):
            lives.setdefault(over.get(block, block), [time, time])[1] = time
    return lives


def _peaks(stages: Sequence[Needs], sizes: dict[Hashable, int], cuts: set[int]) -> list[int]:
    return sorted(_in_use(stages, sizes, _order(stages, cuts)), reverse=True)


def _in_use(stages: Sequence[Needs], sizes: dict[Hashable, int], calls: list[Call]) -> list[int]:
    """Return the most bytes that are in use during each stage."""
    peaks, changes = [0] * len(stages), [0] * (len(calls) + 1)
    for block, (first, last) in _lives(stages, calls).items():
        changes[first] += sizes[block]
        changes[last + 1] -= sizes[block]
    used = 0
    for (stage, _), change in zip(calls, changes, strict=False):
        used += change
        peaks[stage] = max(peaks[stage], used)
    return peaks


def _best_cuts(stages: Sequence[Needs], sizes: dict[Hashable, int], cuts: set[int]) -> set[int]:
    """Add or remove one cut between stages at a time, for as long as that lowers the peaks."""
    best, has_gained = _peaks(stages, sizes, cuts), True
    while has_gained:
        has_gained = False
        for cut in range(1, len(stages)):
            if (peaks := _peaks(stages, sizes, cuts ^ {cut})) < best:
                best, cuts, has_gained = peaks, cuts ^ {cut}, True
    return cuts


def _placed(
    firsts: np.ndarray, lasts: np.ndarray, sizes: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return each block's offset. In `order`, each takes the lowest that is free while it lives."""
    offsets = np.full(len(sizes), -1)
    for at in order:
        others = np.flatnonzero((offsets >= 0) & (firsts <= lasts[at]) & (lasts >= firsts[at]))
        others = others[offsets[others].argsort()]
        free = np.concatenate([[0], np.maximum.accumulate(offsets[others] + sizes[others])])
        fits = np.append(offsets[others] - free[:-1] >= sizes[at], True)
        offsets[at] = free[fits.argmax()]
    return offsets


def laid_out(stages: Sequence[Needs], sizes: dict[Hashable, int]) -> Layout:
    """Return the order of calls and the offsets with the smallest arena, of several attempts."""
    sizes = {block: size + -size % ALIGNMENT for block, size in sizes.items()}
    found = []
    for start in (set(range(1, len(stages))), set[int]()):
        lives = _lives(stages, calls := _order(stages, _best_cuts(stages, sizes, start)))
        firsts, lasts = np.array(list(lives.values()), int).reshape(-1, 2).T
        own = np.array([sizes[block] for block in lives], int)
        in_use = _in_use(stages, sizes, calls)
        orders = [(firsts, -own), (-lasts, -own), (firsts, (firsts - lasts - 1) * own)]
        for keys in [*orders, (-own, firsts), (-own, -lasts), (firsts - lasts, -own)]:
            offsets = _placed(firsts, lasts, own, np.lexsort(keys))
            size = int((offsets + own).max(initial=ALIGNMENT))
            placed = dict(zip(lives, offsets.tolist(), strict=True))
            placed |= {new: placed[old] for new, old in _over(stages).items()}
            found.append(Layout(calls, placed, size, in_use))
    return min(found, key=lambda layout: layout.size)
