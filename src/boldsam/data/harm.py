"""Finding the augmentations that would turn examples of one class into another.

A stretch does that if the classes are speeds, and a mirror if they are left and right. A quick
classifier shows it: it tells two classes apart, but confuses them once it has learnt from augmented
examples.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.examples.labelled import Examples
from boldsam.inputs.kind import InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.splits.dealing import binned

_A_CLASS, _LEAST, _MOST, _FEWEST = 100, 400, 1500, 8  # Examples in the sample.
_BINS = 8  # A measurement is cut into this many classes.
_TREES, _CHUNK = 40, 50
# Harm is a rise in errors by this share of two classes' examples: of augmented ones, which are
# harder anyway, or of clean ones. It must also be this many standard errors.
_LEAST_RISES, _LEAST_ERRORS = (0.2, 0.1), 3.5


def harmful(
    names: list[str], kind: InputKind, train: Examples, fitted: Preprocessing, recipe: Recipe
) -> list[str]:
    """Return those of the named augmentations that would mix up the labels of `train`."""
    rows = _sample(labels := binned(train.labels, _BINS))
    classes, labels = np.unique(labels[rows], return_inverse=True)
    if len(rows) < _FEWEST * len(classes):  # Too few to show anything.
        return []
    features = partial(_features, kind, train.inputs, rows, fitted, recipe)
    clean = features(None)
    (before,) = _guesses(labels, clean)

    def is_harmful(name: str) -> bool:
        found = _guesses(labels, features(name), clean)
        pairs = zip(found, _LEAST_RISES, strict=True)
        return any(_is_worse(after, before, labels, least) for after, least in pairs)

    return list(filter(is_harmful, names))


def _sample(labels: np.ndarray) -> np.ndarray:
    """Return the first rows of each class, so that a rare class counts as a common one does."""
    classes = np.unique(labels)
    each = min(max(_A_CLASS, _LEAST // len(classes)), max(_FEWEST, _MOST // len(classes)))
    return np.sort(
        np.concatenate([np.flatnonzero(labels == c)[:each] for c in classes[: _MOST // _FEWEST]])
    )


def _features(
    kind: InputKind, inputs: Any, rows: np.ndarray, fitted: Any, recipe: Recipe, name: str | None
) -> np.ndarray:
    """Return the outline of each of these rows, after the one augmentation of this name."""
    recipe = kind.without(recipe, [own for own in kind.augmentations_in(recipe) if own != name])
    generator = torch.Generator().manual_seed(0)

    def of_part(part: np.ndarray) -> Tensor:
        batch = kind.batches(part, fitted, recipe, lambda _: torch.tensor(fitted(part)))
        return kind.outline(batch(np.arange(len(part)), generator), recipe)

    parts = np.array_split(rows, math.ceil(len(rows) / _CHUNK))
    return torch.cat([of_part(inputs[part]) for part in parts]).nan_to_num().numpy()


def _guesses(labels: np.ndarray, *views: np.ndarray) -> np.ndarray:
    """Fit a forest to the first view of the examples, and return its classes for every view.

    Each example is judged only by the trees that did not learn it.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    forest = ExtraTreesClassifier(_TREES, bootstrap=True, random_state=0).fit(views[0], labels)
    votes = np.zeros((len(views), len(labels), labels.max() + 1))
    for tree, learnt in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.setdiff1d(np.arange(len(labels)), learnt)
        for own, view in zip(votes, views, strict=True):
            own[unseen] += tree.predict_proba(view[unseen], check_input=False)
    return votes.argmax(2)


def _is_worse(augmented: np.ndarray, clean: np.ndarray, labels: np.ndarray, least: float) -> bool:
    """Return whether some two classes are clearly confused more often when augmented."""
    sizes = np.bincount(labels)
    before, after = np.zeros((2, len(sizes), len(sizes)))
    for counts, guesses in [(before, clean), (after, augmented)]:
        np.add.at(counts, (labels, guesses), guesses != labels)
        counts += counts.T
    rise = after - before
    is_clear = rise > _LEAST_ERRORS * np.sqrt(before + after)
    return bool((is_clear & (rise > least * (sizes + sizes[:, None]))).any())
