"""Accuracy and calibration of predicted probabilities, [examples, classes], against labels."""

import numpy as np
from numpy.typing import ArrayLike

from boldsam.errors import InputError

__all__ = ["accuracy", "expected_calibration_error", "negative_log_likelihood"]


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The share of examples whose most probable class is their label."""
    p, y = _checked(probabilities, labels)
    return float(np.mean(p.argmax(axis=1) == y))


def negative_log_likelihood(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The mean of −log p(label), in nats. A probability of 0 counts as 708 nats."""
    p, y = _checked(probabilities, labels)
    return float(-np.log(np.maximum(p[np.arange(len(y)), y], np.finfo(float).tiny)).mean())


def expected_calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, bins: int = 20
) -> float:
    """Σ_b (n_b/n)·|accuracy_b − confidence_b|, over equal bins (low, high] of confidence."""
    if bins < 1:
        raise InputError(f"bins must be at least 1, not {bins}")
    p, y = _checked(probabilities, labels)
    confidence = p.max(axis=1)
    which = np.searchsorted(np.arange(1, bins) / bins, confidence)
    gaps = np.bincount(which, weights=(p.argmax(axis=1) == y) - confidence)
    return float(np.abs(gaps).sum() / len(y))


def _checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    p, y = np.asarray(probabilities).astype(float), np.asarray(labels)
    if p.ndim != 2 or y.shape != p.shape[:1] or not len(y):
        raise InputError(f"need [examples, classes] and one label each, not {p.shape}, {y.shape}")
    if not (p.min() >= 0 and np.allclose(p.sum(axis=1), 1, atol=1e-2)):
        raise InputError("each row must be probabilities that sum to 1: apply softmax to logits")
    if y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= p.shape[1]:
        raise InputError(f"labels must be whole numbers from 0 to {p.shape[1] - 1}")
    return p, y
