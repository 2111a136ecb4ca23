"""Corruptions that lay a random texture over the image."""

import numpy as np

from boldsam.data.corruptions.draws import Draws
from boldsam.data.corruptions.geometry import streaked, unit, zoomed

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ICE = np.array([0.85, 0.95, 1.0], np.float32)


def _clouds(x: np.ndarray, draws: Draws, fading: float) -> np.ndarray:
    """Draw cloud-like noise from 0 to 1 that wraps at its edges, by the diamond-square method.

    Each finer level is `fading` times as faint.
    """
    count, height, width, _ = x.shape
    known, size = np.zeros((count, 1, 1), np.float32), 1.0
    while known.shape[1] < max(height, width, 2):
        side = known.shape[1]
        noise = draws.uniform(-size, size, 3, side, side)
        below, beside = known + np.roll(known, -1, 1), known + np.roll(known, -1, 2)
        centres = (below + np.roll(below, -1, 2)) / 4 + noise[:, 0]
        finer = np.empty((count, 2 * side, 2 * side), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = known, centres
        finer[:, ::2, 1::2] = (beside + centres + np.roll(centres, 1, 1)) / 4 + noise[:, 1]
        finer[:, 1::2, ::2] = (below + centres + np.roll(centres, 1, 2)) / 4 + noise[:, 2]
        known, size = finer, size / fading
    known -= known.min(axis=(1, 2), keepdims=True)
    return (known / known.max(axis=(1, 2), keepdims=True))[:, :height, :width, None]


def _grains(x: np.ndarray, draws: Draws) -> np.ndarray:
    """Draw normal noise whose grains are larger in larger images."""
    (height, width), grain = x.shape[1:3], round(unit(x))
    coarse = draws.normal(-(-height // grain), -(-width // grain), 1)
    return coarse.repeat(grain, 1).repeat(grain, 2)[:, :height, :width]


def fog(x: np.ndarray, draws: Draws, strength: float, decay: float) -> np.ndarray:
    peak = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + strength * _clouds(x, draws, decay**2)) * peak / (peak + strength)


def snow(
    x: np.ndarray,
    draws: Draws,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    radius: float,
    trail: float,
    kept: float,
) -> np.ndarray:
    flakes = zoomed(mean + std * _grains(x, draws), zoom)
    flakes = np.where(flakes < threshold, 0, flakes.clip(max=1))
    flakes = streaked(flakes, radius, trail, draws.uniform(-135, -45))
    grey = (x @ _LUMA)[..., None] if x.shape[-1] == 3 else x.mean(axis=-1, keepdims=True)
    whitened = np.maximum(x, 1.5 * grey + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(x: np.ndarray, draws: Draws, kept: float, weight: float) -> np.ndarray:
    """Lay a drawn frosty pane over each image. The published set blends in photographs instead."""
    haze, veins = _clouds(x, draws, 2), (1 - abs(2 * _clouds(x, draws, 1.5) - 1)) ** 4
    needles = sum(
        streaked(1.0 * (_grains(x, draws) > 1.6), 3, 3, draws.uniform(-180, 180)) for _ in range(2)
    )
    pane = (0.25 + 0.4 * haze + 0.25 * veins + 0.7 * needles).clip(max=1)
    return kept * x + weight * pane * (_ICE if x.shape[-1] == 3 else _ICE.mean())
