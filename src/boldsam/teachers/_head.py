"""Fitting a linear head for the user's classes to a teacher's features."""

import warnings
from typing import Any

import numpy as np
from scipy.special import log_softmax

from boldsam.examples.rows import chunks
from boldsam.splits.dealing import stratified_rows

# The spread of the weights' prior, as a variance, for features whose rows have length 1.
_PRIORS = (0.3, 3, 30, 300, 3000)
_MOST_EXAMPLES, _STEPS, _FOLDS = 20_000, 100, 5
_NEVER = -30.0  # The logit of a class that has no labelled example.


def head_logits(
    features: np.ndarray, labels: np.ndarray, classes: int, has_head: bool
) -> tuple[np.ndarray, float | None]:
    """Fit a head to the first rows, which have these labels, and return its logits for all rows.

    The second result is its accuracy on labelled rows that were held back. If the model `has_head`,
    it may know these classes already, so its own outputs are tried as the features too.
    """
    rows = stratified_rows(labels)[:_MOST_EXAMPLES]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    known, y = np.asarray(features[rows]), labels[rows]
    is_held = (np.arange(len(y)) - np.searchsorted(y, y)) % _FOLDS == 1
    views = [slice(-classes), slice(-classes, None)] if has_head else [slice(None)]
    trials = []
    for view in views:
        head, last = _Head(known[~is_held][:, view], y[~is_held], classes), np.inf
        for prior in _PRIORS if is_held.any() else ():
            found = log_softmax(head.fitted(prior)(known[is_held][:, view]), axis=1)
            loss = -found[np.arange(len(found)), y[is_held]].mean()
            trials.append((loss, view, prior, float((found.argmax(1) == y[is_held]).mean())))
            if loss > last:
                break
            last = loss
    _, view, prior, accuracy = min(trials, key=lambda t: t[0], default=(0, views[0], 30, None))
    head = _Head(known[:, view], y, classes).fitted(prior)
    return np.concatenate([head(chunk[:, view]) for chunk in chunks(features)]), accuracy


class _Head:
    """A logistic regression on centred and scaled features."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, classes: int) -> None:
        from sklearn.linear_model import LogisticRegression

        self._mean = features.mean(0)
        self._length = np.sqrt(features.var(0).sum()) or np.float32(1)
        self._x, self._y, self._classes = self._scaled(features), labels, classes
        self._model: Any = LogisticRegression(max_iter=_STEPS, warm_start=True)

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return (features - self._mean) / self._length

    def fitted(self, prior: float) -> "_Head":
        with warnings.catch_warnings(action="ignore"):  # Stopping early only adds to the prior.
            self._model.set_params(C=prior).fit(self._x, self._y)
        return self

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores = self._model.decision_function(self._scaled(features))
        logits = np.full((len(features), self._classes), _NEVER, np.float32)
        logits[:, self._model.classes_] = (
            scores if scores.ndim > 1 else np.outer(scores, (-0.5, 0.5))
        )
        return logits
