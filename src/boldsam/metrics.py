"""Scores of accuracy and calibration, for probabilities [examples, classes] against labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from boldsam._core.checks import whole
from boldsam.errors import InputError

__all__ = [
    "Prediction",
    "Reliability",
    "accuracy",
    "auroc",
    "average",
    "brier_score",
    "confusion_matrix",
    "expected_calibration_error",
    "negative_log_likelihood",
    "reliability",
]


@dataclass(frozen=True, eq=False)
class Prediction:
    """The average of some draws' probabilities, and each example's uncertainty in nats.

    Attributes:
        probabilities: [examples, classes].
        entropy: The entropy of `probabilities`. It is the sum of the next two.
        aleatoric: The mean of the draws' own entropies: the doubt that they share.
        epistemic: The rest, which is the mutual information: how far the draws disagree.
        draws: How many were averaged.
        unknown: Whether each example is turned away, if the model was trained with `unknown`.
    """

    probabilities: np.ndarray
    entropy: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray
    draws: int
    unknown: np.ndarray | None = None


class Reliability(NamedTuple):
    """A reliability diagram's bins: their counts, mean confidence and accuracy (NaN if empty)."""

    examples: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def average(draws: Iterable[ArrayLike]) -> Prediction:
    """Average several draws' probabilities, each [examples, classes], into a `Prediction`.

    It holds only one draw in memory at a time.
    """
    count, total, own_entropy = 0, np.zeros(()), np.zeros(())
    for count, draw in enumerate(draws, 1):
        p = _probabilities(draw)
        if count > 1 and p.shape != total.shape:
            raise InputError(f"draws of shapes {total.shape} and {p.shape} cannot be averaged")
        total, own_entropy = total + p, own_entropy + _entropy(p)
    if not count:
        raise InputError("there are no draws to average")
    mean, aleatoric = total / count, own_entropy / count
    entropy = _entropy(mean)
    return Prediction(mean, entropy, aleatoric, np.maximum(entropy - aleatoric, 0), count)


def _entropy(p: np.ndarray) -> np.ndarray:
    return 0 - (p * np.log(np.maximum(p, np.finfo(float).tiny))).sum(axis=1)


def confusion_matrix(probabilities: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Count the examples with each label (a row) and each predicted class (a column)."""
    p, y = _checked(probabilities, labels)
    classes = p.shape[1]
    pairs = y.astype(np.int64) * classes + p.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Return the share of examples whose most probable class is their label."""
    p, y = _checked(probabilities, labels)
    return float(np.mean(p.argmax(axis=1) == y))


def negative_log_likelihood(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Return the mean of −log p(label), in nats. A probability of 0 counts as 708 nats."""
    p, y = _checked(probabilities, labels)
    return float(-np.log(np.maximum(p[np.arange(len(y)), y], np.finfo(float).tiny)).mean())


def expected_calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, bins: int = 20
) -> float:
    """Return the mean gap between confidence and accuracy, over bins of confidence.

    It is Σ_b (n_b/n)·|accuracy_b − confidence_b|, over equal bins (low, high].
    """
    examples, confidence, right = reliability(probabilities, labels, bins)
    return float(np.nansum(examples * np.abs(right - confidence)) / examples.sum())


def reliability(probabilities: ArrayLike, labels: ArrayLike, bins: int = 20) -> Reliability:
    """Return the points of a reliability diagram, over equal bins (low, high] of confidence."""
    bins, (p, y) = whole("bins", bins, 1), _checked(probabilities, labels)
    confidence = p.max(axis=1)
    which = np.searchsorted(np.arange(1, bins) / bins, confidence)
    examples = np.bincount(which, minlength=bins)
    sums = (np.bincount(which, values, bins) for values in (confidence, p.argmax(axis=1) == y))
    return Reliability(examples, *(total / np.where(examples, examples, np.nan) for total in sums))


def brier_score(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Return the mean squared distance of the probabilities from the one-hot labels: 0 to 2."""
    p, y = _checked(probabilities, labels)
    p[np.arange(len(y)), y] -= 1
    return float(np.square(p).sum(axis=1).mean())


def auroc(familiar: ArrayLike, foreign: ArrayLike) -> float:
    """Return the chance that a `foreign` input's score exceeds a `familiar` one's.

    That is the area under the ROC curve for a score such as the entropy. A tie counts half.
    """
    own, other = _array(familiar).astype(float), _array(foreign).astype(float)
    if not all(s.ndim == 1 and s.size and not np.isnan(s).any() for s in (own, other)):
        raise InputError("give two lists of scores, each with at least one and no NaN")
    own = np.sort(own)
    below = own.searchsorted(other, "left") + own.searchsorted(other, "right")
    return float(below.mean() / (2 * len(own)))


def _array(values: Any) -> np.ndarray:
    """Convert to a NumPy array, also from a torch tensor on a GPU or with a gradient."""
    return values.numpy(force=True) if hasattr(values, "requires_grad") else np.asarray(values)


def _probabilities(probabilities: ArrayLike) -> np.ndarray:
    p = _array(probabilities).astype(float)
    if p.ndim != 2 or not ((p >= 0).all() and np.allclose(p.sum(axis=1), 1, atol=1e-2)):
        raise InputError("each row must be probabilities that sum to 1: apply softmax to logits")
    return p


def _checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    p, y = _array(probabilities), _array(labels)
    if p.ndim != 2 or y.shape != p.shape[:1] or not len(y):
        raise InputError(f"need [examples, classes] and one label each, not {p.shape}, {y.shape}")
    p = _probabilities(p)
    if y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= p.shape[1]:
        raise InputError(f"labels must be whole numbers from 0 to {p.shape[1] - 1}")
    return p, y
