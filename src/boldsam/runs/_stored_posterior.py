"""A run's posterior, built again from its folder, and its sharpness."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam import bayes
from boldsam.errors import InputError
from boldsam.landscape.internal import Surface, undisturbed
from boldsam.nn.internal import read_state
from boldsam.optim import BOLD, EuclideanBall, HammingBall
from boldsam.runs._factories import is_own
from boldsam.runs._parts import parts_of
from boldsam.runs._posteriors import build_posterior
from boldsam.runs._run import POSTERIOR, RESUME, DataSource, OwnModel, Run, load
from boldsam.runs._sharpness import training_batches
from boldsam.runs._sources import own_data, refresh_batches

_RHO, _K = 0.05, 0.001
_EXAMPLES, _DRAWS = 2000, 5


def load_posterior(run: Run, data: DataSource | None, model: OwnModel | None) -> bayes.Posterior:
    recipe = run.recipe
    if "posterior" not in recipe:
        raise InputError(f"{run.path} has no posterior: train one with --posterior NAME")
    model, optimizer = load(run, model), None
    if is_own(recipe["method"]):  # Drawing needs none, so any will do.
        is_boolean = run._record["model"]["weights"] == "boolean"
        optimizer = BOLD(model) if is_boolean else torch.optim.AdamW(model.parameters())
    posterior = build_posterior(recipe, model, run._record["data"]["train"], optimizer)
    state = read_state(run.path / (RESUME if run.result is None else POSTERIOR))
    posterior._load_stored({key: state[key] for key in ("model", "posterior")})
    if count := recipe.get("refresh"):
        train, _ = parts_of(own_data(run, data), recipe)
        posterior.refresh = refresh_batches(train, count, recipe["batch_size"], run.preprocess)
    return posterior


def mean_sharpness(
    run: Run, source: nn.Module | bayes.Posterior, radius: Any, data: DataSource | None
) -> dict[str, Any]:
    """Eq. 13 on training data. A lone model is a posterior with one draw."""
    model = source if isinstance(source, nn.Module) else source.model
    has_bits = run._record["model"]["bits"] > 0
    radius = (_K if has_bits else _RHO) if radius is True else radius
    probe = HammingBall(radius) if has_bits else EuclideanBall(radius)
    batches = training_batches(run, model, _EXAMPLES, data)

    def loss_fn(batch: tuple[Tensor, Tensor]) -> Tensor:
        return F.cross_entropy(model(batch[0]), batch[1])

    if isinstance(source, bayes.Posterior):
        value = source.sharpness(loss_fn, probe, batches=batches, draws=_DRAWS)
    else:
        with undisturbed(model):
            value = Surface(model, loss_fn, batches, needs_bits=False).rise(probe)
    return {"value": value, "k" if has_bits else "rho": radius}
