"""The peers of an anomaly model. Each takes rows of normal features, and returns a scorer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import IsolationForest
from torch import nn

Scorer = Callable[[np.ndarray], np.ndarray]

_STEPS, _BATCH, _HEADER_BYTES = 400, 64, 1000


def _standardizer(x: np.ndarray) -> Scorer:
    mean, std = x.mean(axis=0, dtype=float), x.std(axis=0, dtype=float)
    return lambda rows: (rows - mean) / np.where(std > 1e-6, std, 1)


def mahalanobis(x: np.ndarray, size: int, seed: int, shrinkage: float) -> Scorer:
    scaled = _standardizer(x)
    inverse = np.linalg.inv(np.cov(scaled(x).T) + shrinkage * np.eye(x.shape[1]))
    return lambda rows: ((z := scaled(rows)) @ inverse * z).sum(axis=1)


def isolation_forest(x: np.ndarray, size: int, seed: int, samples: int) -> Scorer:
    forest = IsolationForest(max_samples=min(samples, len(x)), random_state=seed).fit(x)
    return lambda rows: -forest.score_samples(rows)


def int8_autoencoder(x: np.ndarray, size: int, seed: int, neck: float) -> Scorer:
    """Train the widest one whose int8 weights, float16 scales and biases fit in `size` bytes."""
    torch.manual_seed(seed)
    scaled, inputs = _standardizer(x), x.shape[1]
    code = max(2, min(32, round(neck * inputs)))
    width = max(2, (size - _HEADER_BYTES - 8 * inputs - 4 * code) // (2 * (inputs + code) + 8))
    dense = [nn.Linear(*pair) for pair in [(inputs, width), (width, code)]]
    dense += [nn.Linear(*pair) for pair in [(code, width), (width, inputs)]]
    model = nn.Sequential(dense[0], nn.ReLU(), dense[1], dense[2], nn.ReLU(), dense[3])
    rows, adam = torch.tensor(scaled(x)).float(), torch.optim.Adam(model.parameters(), fused=True)
    for step, batch in enumerate(torch.randint(len(x), (_STEPS, _BATCH))):
        adam.param_groups[0]["lr"] = 0.01 * (1 - step / _STEPS)
        adam.zero_grad()
        nn.functional.mse_loss(model(rows[batch]), rows[batch]).backward()
        adam.step()
    for layer in (own.requires_grad_(False) for own in dense):
        steps = layer.weight.abs().amax(1, keepdim=True) / 127
        layer.weight.copy_((layer.weight / steps).round() * steps)
    return lambda new: (model(z := torch.tensor(scaled(new)).float()) - z).square().sum(1).numpy()


# Each peer, with the values of its setting among which the development tables choose.
PEERS: dict[str, tuple[Callable[..., Scorer], tuple[Any, ...]]] = {
    "mahalanobis": (mahalanobis, (0.001, 0.01, 0.1, 1.0)),
    "isolation forest": (isolation_forest, (256, 1024, 4096)),
    "int8 autoencoder": (int8_autoencoder, (0.3, 0.6, 0.9)),
}
