"""Finding the examples that are near copies. A model that trains on one has seen them all."""

from typing import Any

import numpy as np

from boldsam.examples.rows import Rows, chunks
from boldsam.splits.marks import (
    CODE_BITS,
    are_rows,
    basis_of,
    codes_of,
    fingerprints,
    lanes_in,
    near_pairs,
    shared,
)
from boldsam.splits.stretches import LEAST_WINDOWS, stretch_counts

# Each rung is two distances between codes, in bits. Examples that stand apart from the crowd by
# the first are near copies if they lie within the second of each other.
_RUNGS = ((96, 62), (80, 52), (64, 42), (52, 34), (42, 26), (32, 18), (22, 10), (14, 4))
_STRICT_RUNGS = ((96, 56), (80, 32))
_FEWEST_PIXELS, _ROUNDING = 12 * 12, 12  # The bits by which rounding can move a row's code.
# A cluster is what a class looks like if it has over a third of the class and over the first
# number of examples, or over the second number in all.
_CROWD_OF_PICTURES, _CROWD = (5, 32), (2, 12)
_CODE_ROWS = 10  # A column holds codes if it has so many rows for each of its values.


class Relatives:
    """Which examples are copies of one another, and which are windows that overlap.

    Args:
        inputs: The examples.
        classes: Each one's class number. What most of a class looks like is not taken for a copy.
        groups: Each one's group, or None. An input that most groups have is not taken for one.
        is_strict: Count rows that may well be equal by chance as copies too.
    """

    def __init__(
        self,
        inputs: Any,
        classes: np.ndarray,
        groups: np.ndarray | None = None,
        is_strict: bool = False,
    ) -> None:
        self.fingerprints, self._classes = fingerprints(inputs), classes
        _, firsts, equal = np.unique(self.fingerprints, True, True)
        self._firsts = np.sort(firsts)
        distinct, everyone = Rows(inputs, self._firsts), np.arange(len(inputs))
        self._equal = self._firsts.searchsorted(firsts[equal])  # Each example's distinct input.

        self.basis = basis_of(distinct)
        self._codes = codes_of(distinct, self.basis)
        near = near_copies(self._codes, self.basis, inputs, classes[self._firsts])
        self.is_by_chance = np.zeros(len(inputs), bool)
        if len(distinct) < len(inputs) and not is_strict:
            self.is_by_chance = _equal_by_chance(inputs, self._equal, classes, groups)
        self.copies = np.where(self.is_by_chance, everyone, self._firsts[near[self._equal]])

        self.lanes = dict(lanes_in(distinct))
        self._owners = self._pieces = np.arange(0)
        for owners, pieces in map(shared, self.lanes.values()):
            self._pieces = np.concatenate([self._pieces, self._pieces.max(initial=-1) + 1 + pieces])
            self._owners = np.concatenate([self._owners, self.copies[self._firsts[owners]]])

    def forget_overlaps(self) -> None:
        self._owners = self._pieces = np.arange(0)

    def forget_copies(self) -> None:
        self.copies = np.arange(len(self.copies))

    @property
    def overlapping_share(self) -> float:
        """The share of the examples that have a piece of signal in common with another."""
        return np.count_nonzero(np.bincount(self._owners)) / len(self.copies)

    def of(self, is_given: np.ndarray) -> np.ndarray:
        """Return a mask of the given examples, their copies, and the windows that overlap them."""
        is_hit = np.bincount(self.copies, is_given, len(is_given)) > 0
        for _ in range(2):  # An overlap of less than a piece shows through a window in between.
            is_shared = np.bincount(self._pieces, is_hit[self._owners]) > 0
            is_hit[self._owners[is_shared[self._pieces]]] = True
        return is_hit[self.copies]

    def families(self, groups: np.ndarray | None = None, is_cut: bool = True) -> np.ndarray:
        """Return a number for each example, which all that must stay on one side of a split share.

        Groups that hold copies of one input become one family, unless that would tie most of the
        data together. If `is_cut`, a long chain of overlapping windows becomes several stretches,
        whose ends still overlap.
        """
        count = len(self.copies)
        if groups is not None:
            own = np.unique(groups, return_inverse=True)[1]
            tied = _components(self.copies, count + own, 2 * count)[self.copies]
            return tied if 2 * np.bincount(tied).max() <= count else own
        if not len(self._pieces):
            return self.copies
        firsts = self._owners[np.flatnonzero(np.diff(self._pieces, prepend=-1))][self._pieces]
        links = np.sort(firsts * count + self._owners)
        graph = *np.divmod(links[np.diff(links, prepend=-1) > 0], count), count
        chains = _components(*graph)[self.copies]
        return self._stretches(chains, _graph(*graph)) if is_cut else chains

    def _stretches(self, chains: np.ndarray, graph: Any) -> np.ndarray:
        """Cut chains by the number of overlaps between a window and one end of its chain."""
        from scipy.sparse.csgraph import dijkstra

        _, chains, sizes = np.unique(chains, return_inverse=True, return_counts=True)
        steps, lasts = np.zeros(len(chains)), sizes.cumsum() - 1
        for _ in range(2):  # The farthest window from any one is an end.
            ends = self.copies[np.lexsort((steps, chains))[lasts]]
            steps = dijkstra(graph, False, ends, unweighted=True, min_only=True)[self.copies]
        last = np.lexsort((steps, chains))[lasts]
        lengths = steps[last].astype(int) + 1
        is_one_class = np.bincount(chains, self._classes != self._classes[last][chains]) == 0
        classes = np.where(is_one_class, 1 + self._classes[last], 0)
        counts = stretch_counts(sizes, classes, -(-lengths // (2 * LEAST_WINDOWS)))
        within = steps.astype(int) * counts[chains] // lengths[chains]
        return (counts.cumsum() - counts)[chains] + within

    def marks(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the hashes by which `splits.seen` recognises these examples and near copies."""
        is_own = np.bincount(self._equal[rows], minlength=len(self._firsts)) > 0
        codes = self._codes[is_own, 0]
        ordered = (np.sort(own.keys[is_own[own.owners]]) for own in self.lanes.values())
        pieces = [keys[np.diff(keys, prepend=~keys[:1]) != 0] for keys in ordered]
        return {
            "basis": self.basis,
            "codes": codes[codes.any(axis=1)],
            "lanes": list(zip(map(tuple, self.lanes), pieces, strict=True)),
        }


def _graph(ones: np.ndarray, others: np.ndarray, count: int) -> Any:
    from scipy.sparse import csr_array

    ends = ones.astype(np.int32), others.astype(np.int32)
    return csr_array((np.ones(len(ones)), ends), (count, count))


def _components(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of `count` things, the lowest-numbered one that it is linked to."""
    if not len(ones):
        return np.arange(count)
    from scipy.sparse.csgraph import connected_components

    numbers = connected_components(_graph(ones, others, count), directed=False)[1]
    return np.unique(numbers, return_index=True)[1][numbers]


def near_copies(
    codes: np.ndarray, basis: np.ndarray, inputs: Any, classes: np.ndarray
) -> np.ndarray:
    """Return, for each code, the position of the first of its near copies.

    Among look-alikes, such as handwritten ones, a copy must be far closer than elsewhere. None is
    looked for among those in tiny pictures, which lack the detail, or in signals, which repeat.
    """
    is_tiny = inputs.ndim == 4 and np.prod(np.sort(inputs.shape[1:])[1:]) < _FEWEST_PIXELS
    is_strict = is_tiny or not (inputs.ndim == 4 or are_rows(inputs))
    small, large = _CROWD_OF_PICTURES if inputs.ndim == 4 else _CROWD
    # Unrelated codes differ in half of their bits. With few features, some come close by chance.
    spread = np.hypot(CODE_BITS / np.pi / np.sqrt((features := np.count_nonzero(basis[1])) or 1), 8)
    sure = CODE_BITS / 2 - spread * np.sqrt(4 * np.log(2 * len(codes)))
    sure = max(0 if are_rows(inputs) else sure, min(_ROUNDING, features - 3))
    # Of the rungs that allow the same distance, the last asks the least.
    rungs = {min(far, sure): apart for apart, far in (_STRICT_RUNGS if is_strict else _RUNGS)}
    ones, others, bits = near_pairs(codes, max(rungs.values())).T
    is_link, class_sizes = np.zeros(len(bits), bool), np.bincount(classes)
    for within, apart in rungs.items():
        if not (~is_link & (bits <= within)).any():
            break
        cluster = _components(ones[bits <= apart], others[bits <= apart], len(codes))
        _, inverse, counts = np.unique(cluster * len(class_sizes) + classes, False, True, True)
        fills_class = counts[inverse] > np.maximum(class_sizes[classes] / 3, small)
        is_crowd = (np.bincount(cluster, fills_class) > 0) | (np.bincount(cluster) > large)
        is_link |= (bits <= within) & ~is_crowd[cluster[ones]]
    return _components(ones[is_link], others[is_link], len(codes))


def _equal_by_chance(
    inputs: Any, equal: np.ndarray, classes: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Return a mask of the examples whose input comes up again and again, as it will on a device.

    That is a sensor at rest, an input that most groups have, or a common row of a few codes.
    """
    counts, found = np.bincount(equal)[equal], np.zeros(len(equal), bool)
    if inputs.ndim == 2 and inputs.dtype.kind == "f":
        rows, expected = np.asarray(inputs), np.full(len(equal), float(len(equal)))
        for column in rows.T:
            values, numbers, sizes = np.unique(column, return_inverse=True, return_counts=True)
            expected *= sizes[numbers] / len(rows) * (_CODE_ROWS * len(values) <= len(rows))
            if not expected.any():
                break
        # Chance leaves many rows single, unless there are so few kinds that each comes up often.
        is_natural = 4 * (counts == 1).sum() > equal.max() or len(equal) > _CODE_ROWS * equal.max()
        found |= expected >= counts * (1 / 20 if is_natural else 3 / 4)
    else:
        time = (1, 2, 3) if inputs.ndim == 4 else 1 + np.argmax(inputs.shape[1:])
        is_flat = [(x.min(time) == x.max(time)).reshape(len(x), -1).all(1) for x in chunks(inputs)]
        found |= np.concatenate(is_flat)
    if groups is not None:
        own = np.unique(groups, return_inverse=True)[1]

        def groups_with(numbers: np.ndarray) -> np.ndarray:
            return np.bincount(np.unique(numbers * len(own) + own) // len(own))[numbers]

        found |= groups_with(equal) > np.maximum(groups_with(classes) / 2, 2)
    return (np.bincount(equal, found) > 0)[equal]
