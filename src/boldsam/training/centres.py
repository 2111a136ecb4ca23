"""Fitting a `Distance` to normal examples, at the largest size that a budget allows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.engine.describing import on_a_device
from boldsam.engine.format.file import encode
from boldsam.engine.format.graph import Graph
from boldsam.engine.format.storage import as_float16
from boldsam.engine.plan.narrow import as_whole
from boldsam.models.distance import Distance, Size
from boldsam.recipe import Recipe

_MOST_CENTRES, _SPARE_BYTES, _SPARE_WORK = 256, 16, 1.15
_MOST_EXAMPLES, _ROUNDS = 10_000, 10
# The whitening undoes the spread within so many clusters, and adds this share of the mean variance.
_STATES, _SHRINKAGE = 8, 0.3
_LEAST_SPREAD, _MOST_DRAWN = 1e-3, 0.002
_WILD = 10  # Widths of a feature's bulk. An example further outside than this is not learnt.
_BYTES_A_FEATURE, _BYTES_A_CENTRE = 6, 4


def sizes_within(room: int, features: int, examples: int, first: int = 0) -> Iterator[Size]:
    """Yield sizes that shrink to the smallest, from one whose values take about `room` bytes.

    The whitening gets up to half of the bytes, but none that the `first` centres need. The centres
    get the rest.
    """
    last = None
    while True:
        rest = max(0, room - _BYTES_A_FEATURE * features)
        spare = max(0, min(rest // 2, rest - first * (features + _BYTES_A_CENTRE)))
        rank = features if features**2 <= spare else spare // (2 * features + 2)
        rest -= min(features**2, (2 * features + 2) * rank)
        centres = min(rest // (features + _BYTES_A_CENTRE), _MOST_CENTRES, examples // 2)
        if (size := Size(features, rank, max(1, centres))) != last:
            yield (last := size)
        if rank == 0 and centres <= 1:
            return
        room -= max(64, room // 24)


def excess_of(graph: Graph, recipe: Recipe) -> tuple[str, int] | None:
    """Return the first of the recipe's limits that a graph breaks, and what it needs of that."""
    needs = {"budget": len(encode(graph)) + _SPARE_BYTES}  # For the digits of its threshold.
    if recipe.ram or recipe.instructions:
        device = on_a_device(graph)
        estimate = (device["instructions_on"] or {}).get(recipe.target, 0)
        needs |= {"ram": device["ram_bytes"] or 0, "instructions": round(_SPARE_WORK * estimate)}
    limits = ((key, need, getattr(recipe, key)) for key, need in needs.items())
    return next(((key, need) for key, need, limit in limits if limit and need > limit), None)


def fitted_distance(x: np.ndarray, size: Size, seed: int, drift: Any = 0.0) -> Distance:
    """Fit a model to rows of features. Its score is the mean square of the whitened residual.

    `drift` is a further deviation that each feature is allowed.
    """
    draws = np.random.default_rng(seed)
    x = _without_wild(x[draws.permutation(len(x))[:_MOST_EXAMPLES]].astype(float))
    spread = np.hypot(x.std(axis=0), drift)
    factor = as_float16(np.float32(1) / np.where(spread > 1e-6, spread.clip(_LEAST_SPREAD), 1))
    with torch.no_grad():
        model = Distance(size).eval().requires_grad_(False)
        _put(model.standardize.factor, factor)
        _put(model.standardize.shift, as_float16(-x.mean(axis=0) * factor))
        given = torch.from_numpy(x).float()
        _whiten(model, model.standardize(given).double().numpy(), drift * factor)
        centres = _clustered(model.whitened(given).double().numpy(), size.centres)[0]
        # The file folds the gain into factors of float16, which a power of two leaves exact.
        step = 2.0 ** np.ceil(np.log2(max(abs(centres).max(), 1) / 127))
        whole = (centres / step).round()
        _put(model.gain.factor, np.array([2 / step]))
        _put(model.centres.weight, whole)
        _put(model.centres.bias, -np.square(whole).sum(axis=1))
        _put(model.unit.factor, np.array([step**2 / size.features]))
    return model


def with_decoys(model: Distance, known: np.ndarray, junk: np.ndarray, count: int) -> Distance:
    """Return a model with up to `count` decoys for the `junk` features that it scores lowest.

    A decoy that would draw the `known` features too is left out.
    """
    given = torch.from_numpy(junk)
    lowest = model(given)[:, 0].argsort(stable=True)[: len(junk) // 2].sort().values
    z = model.whitened(given[lowest]).double().numpy() / 2
    decoys = _clustered(z, count)[0].round().clip(-127, 127)
    own = model.whitened(torch.from_numpy(known))
    nearness = own.numpy() @ decoys.T - np.square(decoys).sum(axis=1)
    is_drawn = nearness > model.centres(own).amax(1, keepdim=True).numpy()
    if not len(decoys := decoys[is_drawn.mean(axis=0) <= _MOST_DRAWN]):
        return model
    added = {"decoys.weight": decoys, "decoys.bias": -np.square(decoys).sum(axis=1)}
    weights = model.state_dict() | {key: torch.tensor(v).float() for key, v in added.items()}
    return Distance.of(weights).requires_grad_(False)


def rounding_of(model: Distance) -> float:
    """Return by how much two ways of adding up may differ in a score near a centre."""
    return 1e-6 * float(model.unit.factor) * max(1.0, float(-model.centres.bias.min()))


def _put(parameter: Tensor | None, values: np.ndarray) -> None:
    assert parameter is not None
    parameter.copy_(torch.from_numpy(np.asarray(values, np.float32)))


def _without_wild(x: np.ndarray) -> np.ndarray:
    """Drop the few rows with a reading such as a logger's -9999, which would take up the scale."""
    low, high = np.quantile(x, [0.01, 0.99], axis=0)
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    is_wild = ((x < low - reach) | (x > high + reach)).any(axis=1)
    return x if is_wild.mean() > 0.5 else x[~is_wild]


def _clustered(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means from the first rows, and return the centres and each row's number among them."""
    centres = np.resize(x, (count, x.shape[1]))
    for _ in range(_ROUNDS):
        nearest = (x @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        sizes, sums = np.bincount(nearest, minlength=count), np.zeros_like(centres)
        np.add.at(sums, nearest, x)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres, nearest


def _directions(residuals: np.ndarray, drift: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the shrunk variances and their directions, as columns, from the largest down."""
    covariance = residuals.T @ residuals / len(residuals) + np.eye(residuals.shape[1]) * drift**2
    variances, directions = np.linalg.eigh(covariance)
    shrunk = variances.clip(0) + _SHRINKAGE * max(variances.mean(), _LEAST_SPREAD)
    return shrunk[::-1], directions[:, ::-1]


def _whiten(model: Distance, x: np.ndarray, drift: Any) -> None:
    """Fit the whitening to how standardised rows vary within the machine's states."""
    if not (rank := model.size.rank):
        return
    variances, directions = _directions(x, drift)
    nearest = _clustered(x @ directions / np.sqrt(variances), min(_STATES, 1 + len(x) // 20))[1]
    means = {state: x[nearest == state].mean(axis=0) for state in np.unique(nearest)}
    variances, directions = _directions(x - np.array([means[state] for state in nearest]), drift)
    matrices = [directions / np.sqrt(variances) @ directions.T]
    if rank < len(variances):
        changes = np.sqrt(variances[rank:].mean() / variances[:rank]) - 1
        matrices = [directions[:, :rank].T, directions[:, :rank] * changes]
    for at, matrix in enumerate(matrices):
        whole, steps = as_whole(matrix.astype(np.float32))
        _put(model.whiten[2 * at].weight, whole)  # type: ignore[arg-type]
        _put(model.whiten[2 * at + 1].factor, as_float16(steps))  # type: ignore[arg-type]
