"""Measure a run's sharpness on its own training examples, with the paper's bounds beside it."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam import bounds, landscape
from boldsam._core.checks import confidence, whole
from boldsam.bayes import Posterior
from boldsam.data.from_recipe import DataSource
from boldsam.errors import InputError
from boldsam.landscape.surface import LossFn, Surface, undisturbed
from boldsam.nn import flipped
from boldsam.nn.outputs import as_logits, full_precision
from boldsam.optim import EuclideanBall, HammingBall
from boldsam.optim.radius import bits_in
from boldsam.store import OwnModel, StoredRun, load_model

_BATCH = 250
# The default radii of `mean_sharpness`, and the examples and draws that it takes.
_RHO, _K, _EXAMPLES, _DRAWS = 0.05, 0.001, 2000, 5


def checked_radii(run: StoredRun, radii: Iterable[int | float] | None) -> list[int]:
    """Return the radii at which to measure a run, as sorted counts of bits, with 0 among them.

    By default they are 1, 3, 10, 30 and so on, up to a hundredth of the bits or at least to 10.
    """
    if not (n := run.record.model.bits):
        raise InputError(f"{run.path} has no binary weights: measure a Boolean or STE run")
    if radii is None:
        steps = (step * 10**power for power in range(10) for step in (1, 3))
        radii = (k for k in steps if k <= min(n, max(10, n / 100)))
    return sorted({0, *(bits_in(k, n) for k in radii)})


def training_batches(
    run: StoredRun, network: nn.Module, examples: int, data: DataSource | None
) -> list[tuple[Tensor, Tensor]]:
    train, _ = run.split(own := run.data(data)).parts(own)
    rows = np.arange(min(examples, len(train)))  # Every prefix is stratified.
    like = next(network.parameters())
    return [
        (
            run.preprocess(train.inputs[part]).to(like),
            torch.tensor(train.labels[part]).to(like.device),
        )
        for part in np.split(rows, range(_BATCH, len(rows), _BATCH))
    ]


def loss_of(run: StoredRun, network: nn.Module) -> LossFn:
    """Return a function that gives the network's plain loss on an (inputs, labels) batch.

    It ignores any smoothing, class weights or other loss that the run was trained with.
    """
    run.task.require_classes("sharpness")
    return lambda batch: run.task.loss(F, as_logits(network(batch[0])), batch[1], 0.0, None)


def mean_sharpness(
    run: StoredRun, source: nn.Module | Posterior, radius: Any, data: DataSource | None
) -> dict[str, Any]:
    """Return how far the training loss rises within `radius` of the weights (Eq. 13).

    For a posterior it is the mean over draws. `radius=True` takes the default.
    """
    model = source if isinstance(source, nn.Module) else source.model
    has_bits = run.record.model.bits > 0
    radius = (_K if has_bits else _RHO) if radius is True else radius
    probe = HammingBall(radius) if has_bits else EuclideanBall(radius)
    batches, loss_fn = training_batches(run, model, _EXAMPLES, data), loss_of(run, model)
    if isinstance(source, Posterior):
        value = source.sharpness(loss_fn, probe, batches=batches, draws=_DRAWS)
    else:
        with undisturbed(model):
            value = Surface(model, loss_fn, batches, needs_bits=False).rise(probe)
    return {"value": value, "k" if has_bits else "rho": radius}


@full_precision()
def measure_sharpness(
    run: StoredRun,
    radii: Iterable[int | float] | None,
    method: str,
    examples: int,
    delta: float,
    data: DataSource | None,
    model: OwnModel | None,
) -> dict[str, Any]:
    counts, delta = checked_radii(run, radii), confidence(delta)
    examples, network = whole("examples", examples, 1), load_model(run, model)
    batches = training_batches(run, network, examples, data)
    examples = sum(len(labels) for _, labels in batches)

    n, m, worst_error = run.record.model.bits, run.record.data.train, 0.0
    points: list[dict[str, Any]] = []
    curve = landscape.sharpness_curve(
        network, loss_of(run, network), counts, method, batches=batches
    )
    for point in curve:
        with flipped(network, point.bits), torch.no_grad():
            errors = sum(int((network(x).argmax(dim=1) != y).sum()) for x, y in batches)
        worst_error = max(worst_error, errors / examples)
        points.append(
            {
                "k": point.k,
                "sharpness": point.value,
                "loss": point.adversarial_loss,
                "error": worst_error,
                "layer_shares": landscape.layer_shares(network, point.bits),
                "estimates": _estimates(worst_error, n, point.k, m, delta),
            }
        )
    error_rates = [point["error"] for point in points]
    error_fit = _fit(counts, [error - error_rates[0] for error in error_rates])
    return {
        "run": str(run.path),
        "method": run.recipe.method,
        "posterior": run.recipe.posterior,
        "search": method,
        "is_exact": curve[-1].is_exact,
        "bits": n,
        "training_examples": m,
        "examples": examples,
        "delta": delta,
        "points": points,
        "fit": _fit(counts, [point.value for point in curve]),
        "error_fit": error_fit,
        "closed_form_radius": _closed_form_radius(n, m, error_fit),
        "best_radius": bounds.best_radius(counts, error_rates, n, m, delta)._asdict(),
    }


def _estimates(error: float, n: int, k: int, m: int, delta: float) -> dict[str, Any]:
    """Evaluate the paper's three bounds on the error, and say of each whether it is vacuous.

    The prior is uniform, and deviations cover the whole cube, since the run saw all m examples.
    """
    values = {
        "pac_bayes": bounds.pac_bayes_bound(
            error, n, k, m, bounds.flip_kl(n, 0, k / (2 * n), 0.5), delta
        ),
        "compression": bounds.compression_bound(error, n, k, m, delta),
        "dro": bounds.dro_bound(error, bounds.uniform_deviation(n * math.log(2), m, delta)),
    }
    return {name: {"value": value, "vacuous": value >= 1} for name, value in values.items()}


def _fit(radii: list[int], values: list[float]) -> dict[str, float] | None:
    with suppress(InputError):  # Too few radii did any harm.
        return landscape.fit_smoothness(radii, values)._asdict()
    return None


def _closed_form_radius(n: int, m: int, fit: dict[str, float] | None) -> float | None:
    if fit is None or fit["exponent"] <= 0:
        return None
    radius = bounds.closed_form_radius(n, m, fit["scale"], fit["exponent"])
    return radius if math.isfinite(radius) else None
