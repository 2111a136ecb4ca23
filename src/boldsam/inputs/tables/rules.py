"""Learning from a table's training rows how each column is to be encoded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boldsam.inputs.arrays.readings import sample_of, sampled, scale_of
from boldsam.inputs.tables.steps import Signs, even_steps, learnt_signs, suits_learning

MOST_WORDS = 8192  # Of all columns together.

_MOST_STEPS, _LEAST_STEPS, _STEPS_IN_ALL = 64, 4, 4096
# With so many bytes of a budget for each, about half of it is left for the weights.
_BYTES_A_STEP, _BYTES_A_WORD = 24, 12


def rules_for(
    rows: Any,
    labels: np.ndarray,
    words: Mapping[int, Sequence[str]],
    as_signs: bool,
    budget: int | None = None,
    learns_steps: bool = True,
) -> list[dict[str, Any]]:
    """Return the rules of an `Encoding`. `words` lists the words of some columns, by their place.

    If `as_signs`, a number becomes a thermometer: one sign for each of some steps. On a large
    table, with `learns_steps`, the labels decide where those lie. What never varies gets no
    feature. Every column is marked as required.
    """
    (rows, classes), labels = sampled(rows, labels), labels[sample_of(rows)]
    steps = min(_MOST_STEPS, round(len(rows) ** 0.5 / 1.5), _STEPS_IN_ALL // rows.shape[1])
    most_words = MOST_WORDS
    if budget:
        steps = min(steps, budget // _BYTES_A_STEP // max(1, rows.shape[1] - len(words)))
        most_words = min(most_words, budget // _BYTES_A_WORD)
    kept = _telling_words(rows, classes, words, most_words)
    numbers = [at for at in range(rows.shape[1]) if as_signs and at not in words]
    even = {at: even_steps(rows[:, at], classes, max(_LEAST_STEPS, steps)) for at in numbers}
    signs, rules = Signs(even, {}), list[dict[str, Any]]()
    if learns_steps and any(even.values()) and suits_learning(rows):
        signs = learnt_signs(rows, labels, classes, even, kept)
    for at, values in enumerate(rows.T):
        present = values[~np.isnan(values)]
        rule: dict[str, Any] = {"fill": _short(np.median(present)) if len(present) else 0.0}
        if at in words:
            rule = {"words": dict(sorted((words[at][code], code) for code in kept[at]))}
            rule |= {"repeats": signs.repeats[at]} if at in signs.repeats else {}
        elif as_signs:
            rule["steps"] = signs.steps[at]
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
