"""Learning from a table's training rows how each column is to be encoded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boldsam.inputs.arrays.readings import beyond_chance, sampled, scale_of

MOST_WORDS = 8192  # Of all columns together.

_MOST_STEPS, _LEAST_STEPS, _STEPS_IN_ALL = 64, 4, 4096
# With so many bytes of a budget for each, about half of it is left for the weights.
_BYTES_A_STEP, _BYTES_A_WORD = 24, 12
_LONGEST_TAIL = 2000  # Rows.


def rules_for(
    rows: Any,
    labels: np.ndarray,
    words: Mapping[int, Sequence[str]],
    as_signs: bool,
    budget: int | None = None,
) -> list[dict[str, Any]]:
    """Return the rules of an `Encoding`. `words` lists the words of some columns, by their place.

    If `as_signs`, a number becomes a thermometer: one sign for each of some steps. What never
    varies gets no feature. Every column is marked as required.
    """
    (rows, classes), rules = sampled(rows, labels), list[dict[str, Any]]()
    steps = min(_MOST_STEPS, round(len(rows) ** 0.5 / 1.5), _STEPS_IN_ALL // rows.shape[1])
    most_words = MOST_WORDS
    if budget:
        steps = min(steps, budget // _BYTES_A_STEP // max(1, rows.shape[1] - len(words)))
        most_words = min(most_words, budget // _BYTES_A_WORD)
    kept = _telling_words(rows, classes, words, most_words)
    for at, values in enumerate(rows.T):
        is_there = ~np.isnan(values)
        present, known = values[is_there], classes[is_there]
        rule: dict[str, Any] = {"fill": _short(np.median(present)) if len(present) else 0.0}
        if at in words:
            rule = {"words": dict(sorted((words[at][code], code) for code in kept[at]))}
        elif as_signs:
            rule["steps"] = _steps(present, known, max(_LEAST_STEPS, steps))
        else:
            mean, std, limits = scale_of(np.nan_to_num(values, nan=rule["fill"])[:, None], classes)
            rule |= {"mean": _short(mean), "std": _short(std), "limits": [limits]}
        rules.append(rule | {"gaps": 0 < len(present) < len(values), "required": True})
    return rules


def _short(value: Any) -> float:
    """Round to the fewest digits that give the same float32."""
    return float(str(np.float32(value)))


def _telling_words(
    rows: np.ndarray, classes: np.ndarray, words: Mapping[int, Sequence[str]], most: int
) -> dict[int, list[int]]:
    """Return the codes that each column keeps: the `most` words that best tell the class."""
    ranked, shares = [], np.bincount(classes) / len(classes)
    for at, names in words.items():
        is_word = rows[:, at] >= 0
        codes = rows[is_word, at].astype(int)
        counts = np.bincount(codes)
        (word, label), found = np.unique([codes, classes[is_word]], return_counts=True, axis=1)
        chi_square = np.bincount(word, found**2 / (counts[word] * shares[label])) - counts
        # A common word may matter together with other columns, though it says nothing alone.
        merits = chi_square + counts * most / len(rows)
        varying = np.flatnonzero((counts > 0) & (counts < len(rows))).tolist()
        ranked += [(-merits[code], at, names[code], code) for code in varying]
    best = sorted(ranked)[:most]
    return {at: [code for _, column, _, code in best if column == at] for at in words}


def _steps(values: np.ndarray, classes: np.ndarray, count: int) -> list[float]:
    """Place `count` steps with about equally many rows between them, and maybe one in each tail.

    One common value cannot use up the steps.
    """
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
