"""Choosing between the spectrum and the raw window, and making up faults to choose by."""

from typing import Any

import numpy as np

from boldsam.examples.labelled import Examples
from boldsam.examples.rows import chunks
from boldsam.inputs.series.spectrum import Spectrum

_MOST_VALUES, _FEWEST_EXAMPLES, _MOST_EXAMPLES = 1 << 20, 200, 2000
_FILTERS, _TAPS, _DILATIONS, _PIECES = 32, 7, (1, 2, 4, 8), 8
_RIDGE, _LONG = 0.03, 256
_SURE = 1.5  # Standard errors.


def spectrum_wins(spectrum: Spectrum, train: Examples, validation: Examples) -> bool:
    """Say whether a linear model errs clearly less on the validation data with the spectrum.

    For the raw window it gets random filters, which stand in for those that a network would learn.
    For a long window the spectrum also wins a tie, since it takes a small part of the work.
    """
    most = int(np.clip(_MOST_VALUES // train.inputs[0].size, _FEWEST_EXAMPLES, _MOST_EXAMPLES))
    parts = [
        part.take(np.arange(len(part))[:: -(-len(part) // most)]) for part in (train, validation)
    ]
    inputs, size = np.concatenate([part.inputs for part in parts]), len(parts[0])
    labels = np.concatenate([part.labels for part in parts])
    raw = np.concatenate([_filtered(spectrum.scaled(part)) for part in chunks(inputs)])
    gains = _errors(raw, labels, size) - _errors(spectrum(inputs), labels, size)
    doubt = _SURE * gains.std() / len(gains) ** 0.5
    return bool(gains.mean() >= -doubt if spectrum.window >= _LONG else gains.mean() > doubt)


def _filtered(x: np.ndarray) -> np.ndarray:
    """Describe [n, channels, time] by its course, and by random filters' rectified responses."""
    draws, length = np.random.default_rng(0), x.shape[2]
    found = [part.mean(axis=2) for part in np.array_split(x, min(_PIECES, length), axis=2)]
    for dilation in (step for step in _DILATIONS if step * (_TAPS - 1) < length):
        filters = draws.normal(size=(x.shape[1], _TAPS, _FILTERS)).astype(np.float32)
        filters[..., ::2] -= filters[..., ::2].mean(axis=1, keepdims=True)
        spans = np.lib.stride_tricks.sliding_window_view(x, dilation * (_TAPS - 1) + 1, 2)
        responses = np.tensordot(spans[:, :, ::2, ::dilation], filters, ([1, 3], [0, 1]))
        found += [responses.clip(0).mean(axis=1), responses.max(axis=1)]
    return np.concatenate(found, 1)


def _errors(features: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Fit a ridge regression to the first `size` examples, and return each other one's error."""
    x = (features - features[:size].mean(axis=0)) / (
        features[:size].std(axis=0, dtype=float) + 1e-6
    )
    is_measured = labels.dtype.kind == "f"
    targets = labels[:, None] if is_measured else np.eye(labels.max() + 1)[labels]
    mean, gram = targets[:size].mean(axis=0), x[:size].T @ x[:size]
    gram += _RIDGE * size * np.eye(len(gram))
    guesses = mean + x[size:] @ np.linalg.solve(gram, x[:size].T @ (targets[:size] - mean))
    if is_measured:
        return abs(guesses[:, 0] - labels[size:])
    return (guesses.argmax(axis=1) != labels[size:]).astype(float)


def with_faults(windows: Any, time_axis: int, draws: np.random.Generator) -> np.ndarray:
    """Return windows with a slight fault in one channel each.

    That is another gain, an offset, noise, a tone, a knock, or a delay.
    """
    faulty = np.array(windows, np.float32)
    series = np.moveaxis(faulty, time_axis, 2)
    steps = np.arange(length := series.shape[2])
    for at, window in enumerate(series):
        x = window[draws.integers(len(window))]
        size = x.std() * draws.choice([-1, 1]) * draws.uniform(0.2, 0.6)
        changes = (
            (x - x.mean()) * draws.choice([-0.3, 0.4]),
            size,
            size * draws.normal(size=length),
            size * np.sin(np.pi * draws.random() ** 2 * steps + draws.uniform(0, 2 * np.pi)),
            4 * size * (abs(steps - draws.integers(length)) <= length / 30),
            np.roll(x, 1 + length // 10) - x,
        )
        x += changes[at % len(changes)]
    return faulty
