"""Finding the augmentations that would turn examples of one class into another.

A stretch does that if the classes are speeds, and a mirror if they are left and right. A quick
classifier shows it: it tells two classes apart, but confuses them once it has learnt from augmented
examples.
"""

import math
from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from boldsam.examples.labelled import Examples
from boldsam.inputs.images.augmentation import augment
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.sound.augmentation import augmented_series, sound_batches
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.recipe import Recipe

_A_CLASS, _LEAST, _MOST, _FEWEST = 100, 400, 1500, 8  # Examples in the sample.
_BINS = 8  # A measurement is cut into this many classes.
_TREES, _FILTERS, _SIDE, _CHUNK = 40, 24, 32, 50
# Harm is a rise in errors by this share of two classes' examples: of augmented ones, which are
# harder anyway, or of clean ones. It must also be this many standard errors.
_LEAST_RISES, _LEAST_ERRORS = (0.2, 0.1), 3.5


def harmful(names: list[str], train: Examples, fitted: Preprocessing, recipe: Recipe) -> list[str]:
    """Return those of the named augmentations that would mix up the labels of `train`."""
    labels = train.labels
    if labels.dtype.kind == "f":
        labels = np.quantile(labels, np.arange(1, _BINS) / _BINS).searchsorted(labels)
    rows = _sample(labels)
    classes, labels = np.unique(labels[rows], return_inverse=True)
    if len(rows) < _FEWEST * len(classes):  # Too few to show anything.
        return []
    features = _featurizer(train, rows, fitted, recipe)
    clean = features(())
    (before,) = _guesses(labels, clean)

    def is_harmful(name: str) -> bool:
        found = _guesses(labels, features([name]), clean)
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


def _featurizer(
    train: Examples, rows: np.ndarray, fitted: Preprocessing, recipe: Recipe
) -> Callable[[Collection[str]], np.ndarray]:
    """Return a function that augments the rows as named, and gives each one's features."""

    def of_part(part: np.ndarray, names: Collection[str], generator: torch.Generator) -> Tensor:
        inputs = train.inputs[part]
        if isinstance(fitted, LogMel):
            batch = sound_batches(inputs, fitted, names)
            return _of_pictures(batch(np.arange(len(part)), generator))
        x = torch.tensor(fitted(inputs))
        if recipe.time_axis:
            return _of_series(augmented_series(x.transpose(1, recipe.time_axis), names, generator))
        crop, flip = recipe.crop * ("crop" in names), "flip" in names
        return _of_pictures(augment(x, crop=crop, flip=flip, generator=generator))

    def features(names: Collection[str]) -> np.ndarray:
        generator = torch.Generator().manual_seed(0)
        parts = np.array_split(rows, math.ceil(len(rows) / _CHUNK))
        return torch.cat([of_part(part, names, generator) for part in parts]).nan_to_num().numpy()

    return features


def _pooled(x: Tensor, most: int) -> Tensor:
    return F.adaptive_avg_pool1d(x, min(most, x.shape[-1]))


def _shrunk(x: Tensor, most: int) -> Tensor:
    return F.adaptive_avg_pool2d(x, (min(most, x.shape[2]), min(most, x.shape[3])))


def _of_series(x: Tensor) -> Tensor:
    """Describe each channel of [n, time, channels] by its level, spectrum and course in time."""
    x = x.transpose(1, 2)
    centred = x - x.mean(2, keepdim=True)
    spectrum = torch.fft.rfft(centred * torch.hann_window(x.shape[2]), 4 * x.shape[2]).abs()
    levels = x.mean(2), centred.norm(dim=2), x.amax(2), x.amin(2), x.argmax(2), spectrum.argmax(2)
    profiles = _pooled(spectrum, 32), _pooled(x, 12), _pooled(centred.abs(), 12)
    return torch.cat([torch.stack(levels, 2), *profiles], 2).flatten(1)


def _of_pictures(x: Tensor) -> Tensor:
    """Describe pictures by their rows, their columns, and what random filters find anywhere."""
    x = _shrunk(x, 2 * _SIDE)
    found = [F.adaptive_avg_pool2d(x, 6)]
    found += [_pooled(x.square().mean(1).mean(axis)[:, None], _SIDE) for axis in (1, 2)]
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(_FILTERS, x.shape[1], 5, 5, generator=generator)
    filters -= filters.mean((2, 3), keepdim=True)
    for most in (_SIDE, _SIDE // 2):
        responses = F.conv2d(F.pad(_shrunk(x, most), [2] * 4, "replicate"), filters).flatten(2)
        size = responses.square().mean((1, 2))[:, None].sqrt() + 1e-6
        found += [responses.amax(2) / size, responses.amin(2) / size, responses.std(2) / size]
    return torch.cat([part.flatten(1) for part in found], 1)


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
