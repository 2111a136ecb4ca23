"""Placing the steps of a table's thermometers, and repeating the signs of its telling words.

A weight is ±1, so the more signs a column has, the more it can count. Columns that need no fine
reading only add noise with theirs.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from boldsam.inputs.arrays.readings import beyond_chance
from boldsam.inputs.tables._boosting import BINS, gains_of
from boldsam.inputs.tables.features import MOST_REPEATS

_LONGEST_TAIL = 2000  # Rows.

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS, _MOST_VALUES = 4500, 1 << 15, 256, 1 << 21
_COARSE_STEPS, _LONGEST = 12, 160
_SHARE_OF_EVEN = 0.7  # Learnt steps can be fewer, which leaves more bytes for the weights.
_STEPS_A_GAIN = 4  # At most. A column gets no steps merely because there is room.
_BY_GAIN = 0.7  # This share of a column's steps lies where the trees gained, and the rest evenly.
_STEPS_A_REPEAT, _GAIN_A_REPEAT = 24, 144


class Signs(NamedTuple):
    """By each column's place: a number's steps, and how often a word's sign stands, if not once."""

    steps: dict[int, list[float]]
    repeats: dict[int, int]


def even_steps(values: np.ndarray, classes: np.ndarray, count: int) -> list[float]:
    """Place `count` steps with about equally many rows between them, and maybe one in each tail.

    One common value cannot use up the steps.
    """
    values, classes = values[is_there := ~np.isnan(values)], classes[is_there]
    distinct, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(below) > count:
        weights = np.minimum(sizes, len(values) / count / 4).cumsum()
        shares = np.arange(1, count + 1) / (count + 1)
        below = np.intersect1d(below, weights.searchsorted(shares * weights[-1]))
        order = places.argsort(kind="stable")
        lowest = order[places[order] <= below[0]][:_LONGEST_TAIL]
        highest = order[places[order] > below[-1]][-_LONGEST_TAIL:]
        cuts = [at for tail in (lowest, highest) for at in _cut(places[tail], classes[tail])]
        below = np.union1d(below, np.array(cuts, int))
    return [_between(distinct[at], distinct[at + 1]) for at in below]


def suits_learning(rows: np.ndarray) -> bool:
    """Say whether a table has enough rows to learn its steps from, and not too many columns."""
    return len(rows) >= _FEWEST_ROWS and rows.shape[1] <= _MOST_COLUMNS


def learnt_signs(
    rows: np.ndarray,
    labels: np.ndarray,
    classes: np.ndarray,
    even: Mapping[int, list[float]],
    words: Mapping[int, Collection[int]],
) -> Signs:
    """Move the `even` steps to the columns and places where the label changes. None are added.

    `words` has the codes that each other column keeps. If the labels say nothing, the steps stay.
    """
    fine = {at: even_steps(rows[:, at], classes, BINS - 3) for at in even}
    is_coarse = np.ones((rows.shape[1], BINS), bool)
    for at, own in fine.items():
        coarse = np.searchsorted(own, even_steps(rows[:, at], classes, _COARSE_STEPS))
        is_coarse[at] = np.isin(np.arange(BINS), [*coarse, len(own)])  # The last parts the gaps.
    some = np.random.default_rng(0).permutation(len(rows))
    some = np.sort(some[: min(_MOST_ROWS, _MOST_VALUES // rows.shape[1])])
    bins = np.array([_bins(values, fine.get(at)) for at, values in enumerate(rows[some].T)])
    whole, finer = gains_of(bins, is_coarse, words, labels[some])
    if not whole.any():
        return Signs(dict(even), {})
    needs = finer.sum(axis=1) + 0.1 * np.sqrt(whole.sum(axis=1))
    # Steps that part few rows add little noise, so a column that is mostly one value gets more.
    needs = needs[list(even)] / [1 - np.bincount(bins[at]).max() / (len(some) + 1) for at in even]
    counts = _counts(needs, [*map(len, even.values())], [*map(len, fine.values())])
    steps = {
        at: _placed(fine[at], whole[at], count, even[at])
        for at, count in zip(even, counts, strict=True)
    }
    return Signs(steps, _repeats(whole.sum(axis=1), words, [*map(len, steps.values())]))


def _bins(values: np.ndarray, steps: list[float] | None) -> np.ndarray:
    """Return each number's bin, or each word's code plus one. A gap gets a bin of its own."""
    if steps is None:
        return np.nan_to_num(values + 1, nan=0).astype(int)
    return np.where(np.isnan(values), BINS - 1, np.array(steps, "f").searchsorted(values))


def _counts(needs: np.ndarray, even: list[int], possible: list[int]) -> list[int]:
    """Share steps out: a few to each column, and the rest in proportion to its need."""
    room = min(sum(even), _SHARE_OF_EVEN * max(even) * len(even))
    least = np.minimum(even, max(4, max(even) // 7))
    rates = np.geomspace(1e-6, _STEPS_A_GAIN, 1000)[:, None]
    counts = np.minimum(least + rates * needs, np.minimum(possible, _LONGEST)).astype(int)
    return [least, *counts[counts.sum(axis=1) <= room]][-1].tolist()


def _placed(fine: list[float], gains: np.ndarray, count: int, even: list[float]) -> list[float]:
    """Pick `count` of the fine steps. The outer even steps stay, so the range is no narrower."""
    if count >= len(fine):
        return fine
    merits = np.sqrt(gains[: len(fine)])
    shares = (1 - _BY_GAIN) / len(fine) + _BY_GAIN * merits / (merits.sum() or 1)
    for _ in range(5):  # A step is picked only once, so what it has beyond that goes to the others.
        shares = np.minimum(shares / shares.sum(), 1 / count)
    inner = count - 2
    picks = shares.cumsum().searchsorted((np.arange(inner) + 0.5) / inner * shares.sum())
    return sorted({even[0], even[-1], *(fine[at] for at in picks)})


def _repeats(
    gains: np.ndarray, words: Mapping[int, Collection[int]], steps: list[int]
) -> dict[int, int]:
    """Repeat the signs of the words that tell most, so that they hold their own against steps."""
    most, room, found = min(MOST_REPEATS, max(steps) // _STEPS_A_REPEAT), sum(steps) // 4, {}
    ranked = sorted((-gains[at] / len(codes), at) for at, codes in words.items() if codes)
    for loss, at in ranked:
        wanted = round((-loss / _GAIN_A_REPEAT) ** 0.5)
        if (count := min(wanted, most, 1 + room // len(words[at]))) > 1:
            found[at] = count
            room -= (count - 1) * len(words[at])
    return found


def _cut(ranks: np.ndarray, classes: np.ndarray) -> list[int]:
    """Return the one of some sorted ranks after which the class clearly changes, if there is one.

    Rare spikes that carry the label lie beyond the last of the even steps.
    """
    is_class = classes[:, None] == np.unique(classes)
    ends, shares = np.flatnonzero(np.diff(ranks)), is_class.mean(axis=0)
    sizes = ends + 1
    surplus = is_class.cumsum(axis=0)[ends] - sizes[:, None] * shares
    chi_square = (surplus**2 / shares).sum(axis=1) / (sizes * (1 - sizes / len(ranks)))
    is_clear = chi_square.max(initial=0) > 2 * beyond_chance(len(shares))
    return [ranks[ends[chi_square.argmax()]]] if is_clear else []


def _between(low: np.float32, high: np.float32) -> float:
    """Return a number between these two with few digits, which keeps the file small."""
    rounded = (float(f"{(float(low) + float(high)) / 2:.{digits}g}") for digits in range(1, 9))
    return next((step for step in rounded if low < np.float32(step) < high), float(low))
