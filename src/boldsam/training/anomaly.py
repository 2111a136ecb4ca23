"""Fitting an anomaly model: choosing its front end, and setting its threshold on held-out data."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from boldsam import metrics
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import chunks
from boldsam.inputs.kind import InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.distance import Distance, Size
from boldsam.recipe import Recipe
from boldsam.training.centres import fitted_distance

FOLDS = 5
_FEWEST_GROUPS = 3
_TIE = 0.005  # Of AUROCs so close, the first choice is taken.
_MOST_COMPARED, _COMPARED_CENTRES = 1500, 32
# A step of _JUMP usual ones is a change of state. A variance of over _STILL times what single steps
# explain is drift.
_JUMP, _STILL = 4, 1.25
_FEWEST_STEPS, _MOST_STEPS, _PHASES = 5, 40, 8
# A piece is a short stretch. It is lone if it scores _LONE times what _USUAL of all examples stay
# below when only pieces are held out.
_FEWEST_PIECES, _MOST_PIECES, _PIECE_WINDOWS = 10, 200, 4
_LONE, _USUAL = 4, 0.9

Fit = Callable[[np.ndarray], Distance]


class Choice(NamedTuple):
    """A front end, and the largest model that fits the budget behind it."""

    front_end: Preprocessing
    size: Size
    room: int  # The bytes for its values.


def features_of(front_end: Preprocessing, inputs: np.ndarray) -> np.ndarray:
    return np.concatenate([front_end(part).reshape(len(part), -1) for part in chunks(inputs)])


def scores_of(model: Distance, features: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        parts = [model(part)[:, 0] for part in torch.from_numpy(features).split(4096)]
    return torch.cat(parts).double().numpy()


def _pieces(count: int, overlap: int) -> np.ndarray:
    """Number each example by the short stretch of time that it lies in."""
    return np.arange(count) // max(_PIECE_WINDOWS * (overlap + 1), count // _MOST_PIECES)


def folds_of(
    examples: Examples, overlap: int, is_lone: np.ndarray | bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield masks of the examples to fit and to hold out, so that each is held out once.

    The examples are in the order of time. A fold holds out one stretch of each class, in whole
    recordings if there are enough. The `overlap` examples beside it are in neither part. Lone
    examples are held out in short pieces, so that the rest of their state is fitted.
    """
    folds, places = np.zeros(len(examples), int), np.arange(len(examples))
    groups = places if examples.groups is None else examples.groups
    for number, label in enumerate(np.unique(examples.labels)):
        own = np.flatnonzero(examples.labels == label)
        _, firsts, numbers, sizes = np.unique(groups[own], True, True, True)
        middles = np.arange(len(own)) + 0.5
        if len(sizes) >= _FEWEST_GROUPS:
            order = firsts.argsort()
            middles = (sizes[order].cumsum() - sizes[order] / 2)[order.argsort()][numbers]
        folds[own] = ((FOLDS * middles / len(own)).astype(int) + number) % FOLDS
    folds = np.where(is_lone, _pieces(len(folds), overlap) % FOLDS, folds)
    for fold in np.unique(folds):
        is_near = (is_held := folds == fold).copy()
        for step in range(1, overlap + 1):
            is_joined = examples.groups is None or groups[step:] == groups[:-step]
            is_near[step:] |= is_held[:-step] & is_joined
            is_near[:-step] |= is_held[step:] & is_joined
        yield ~is_held if is_near.all() else ~is_near, is_held


def drift_of(
    features: np.ndarray, labels: np.ndarray, may_drift: np.ndarray, overlap: int
) -> np.ndarray:
    """Return the deviation by which each feature wanders, given its values in the order of time.

    A temperature that crept up through the recording will creep on, and that is no fault. It shows
    as a variance that the steps between neighbours do not explain. A steady feature gets 0.
    """
    drift, lag = np.zeros(len(may_drift)), max(overlap + 1, len(features) // _MOST_STEPS)
    # Steps of several lengths, so that no hum keeps time with them all.
    picks = [np.s_[n * lag // _PHASES :: lag + n * lag // _PHASES**2] for n in range(_PHASES)]
    for at in np.flatnonzero(may_drift) if len(features) >= _FEWEST_STEPS * lag else ():
        found = [_variances(features[rows, at], labels[rows]) for rows in picks]
        whole, quick = np.mean(found, axis=0)
        drift[at] = max(0, whole - _STILL * quick) ** 0.5
    return drift


def _variances(x: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return a feature's variance within states, and the part that its single steps explain.

    A new label starts a new state, and so does a sudden jump.
    """
    steps = np.diff(x := x.astype(float))
    is_jump = (abs(steps) > _JUMP * np.quantile(abs(steps), 0.75)) | (np.diff(labels) != 0)
    states = np.append(0, is_jump.cumsum())
    spread = x - (np.bincount(states, x) / np.bincount(states))[states]
    return float(np.square(spread).mean()), float(np.square(steps * ~is_jump).mean() / 2)


def best_choice(
    choices: Sequence[Choice], kind: InputKind, normal: Examples, recipe: Recipe
) -> tuple[Choice, list[float]]:
    """Return the choice that best tells held-out stretches from faulty copies, and each's AUROC.

    The kind makes those faults up, so real ones are left to score the model.
    """
    if len(choices) == 1:
        return choices[0], []
    rows = np.arange(len(normal))[:: -(-len(normal) // _MOST_COMPARED)]
    some, aurocs, is_lone = normal.take(rows), [], None
    faulty = kind.with_faults(some.inputs, recipe, np.random.default_rng(recipe.seed))
    for front_end, size, _ in choices:
        good, bad = (features_of(front_end, inputs) for inputs in (some.inputs, faulty))
        size, found = size._replace(centres=min(size.centres, _COMPARED_CENTRES)), []
        overlap = front_end.overlap(normal.inputs.shape[1:]) * len(some) // len(normal)
        fit = partial(fitted_distance, size=size, seed=recipe.seed)
        if is_lone is None:  # The first choice is the finest, and all get the same folds.
            is_lone = held_out(fit, good, some, overlap).is_lone
        for is_fitted, is_held in folds_of(some, overlap, is_lone):
            model = fit(good[is_fitted])
            found.append(metrics.auroc(*(scores_of(model, x[is_held]) for x in (good, bad))))
        aurocs.append(float(np.mean(found)))
    return choices[int(np.argmax(np.array(aurocs) >= max(aurocs) - _TIE))], aurocs


class HeldOut(NamedTuple):
    """Each example's score under a model that was fitted without its stretch of time.

    An example is lone if its state of the machine, such as a speed, occurs at no other time.
    """

    scores: np.ndarray
    is_lone: np.ndarray


def held_out(fit: Fit, features: np.ndarray, normal: Examples, overlap: int) -> HeldOut:
    """Score every example by cross-validation, and find the lone ones.

    With all of its state held out, a lone example would score as a gross fault does, and a
    threshold above that would find nothing.
    """

    def scores_with(is_lone: np.ndarray | bool) -> np.ndarray:
        scores = np.zeros(len(normal))
        for is_fitted, is_held in folds_of(normal, overlap, is_lone):
            scores[is_held] = scores_of(fit(features[is_fitted]), features[is_held])
        return scores

    scores, pieces = scores_with(False), _pieces(len(normal), overlap)
    if pieces[-1] + 1 < _FEWEST_PIECES:
        return HeldOut(scores, np.zeros(len(normal), bool))
    medians = np.array([np.median(scores[pieces == at]) for at in range(pieces[-1] + 1)])
    is_lone = medians[pieces] > _LONE * np.quantile(scores_with(True), _USUAL)
    return HeldOut(scores_with(is_lone) if is_lone.any() else scores, is_lone)
