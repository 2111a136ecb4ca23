"""Building a run's model and posterior again from its folder."""

import torch
from torch import nn

from boldsam._core.user_code import reported_as
from boldsam.bayes import Posterior
from boldsam.bayes.fitting import build_posterior
from boldsam.bayes.posterior import load_stored
from boldsam.data.from_recipe import DataSource, refresh_batches
from boldsam.errors import InputError
from boldsam.models.building import built_in
from boldsam.models.distance import Distance, Doubting
from boldsam.models.own import own_model
from boldsam.nn.checkpoint import restore_weights
from boldsam.nn.conversion import converted_like
from boldsam.nn.tensors import read_state
from boldsam.nn.weights import weights_of
from boldsam.optim import BOLD
from boldsam.recipe.values import is_factory, is_own
from boldsam.store._run import POSTERIOR, RESUME, UNKNOWN, StoredRun

OwnModel = nn.Module | str  # A model, or the name of its factory.
_BITS_A_BYTE = 8


def load_model(run: StoredRun, model: OwnModel | None) -> nn.Module:
    weights = run.weights()
    if run.task.learns_normal:
        if model is not None:
            raise InputError(
                f"{run.path} is an anomaly model, which is built in: leave out --model"
            )
        return Distance.of(weights)
    if not isinstance(model, nn.Module):
        with torch.random.fork_rng(devices=[]):
            # For what a model draws and does not store.
            torch.default_generator.manual_seed(run.recipe.seed)
            model = _built(run, model)
    elif weights_of(model) == "float" != run.record.model.weights:
        name = run.recipe.model
        named = f"pass its factory as model={name!r}, or " * is_factory(name)
        raise InputError(
            f"a float model does not fit those weights, which are {run.record.model.weights}: "
            f"{named}pass it through boldsam.convert first, with the same options as for {run.path}"
        )
    restore_weights(model, weights)
    return model.eval()


def with_unknown(run: StoredRun, model: nn.Module) -> nn.Module:
    """Return a run's model with the score of `unknown` after its outputs, if the run has that."""
    if not run.recipe.unknown:
        return model
    if run.alarm is None:
        raise InputError(f"{run.path} learns what is unknown at its end: finish it with --resume")
    with reported_as(f"{run.path / UNKNOWN} is damaged"):
        distance = Distance.of(read_state(run.path / UNKNOWN))
    return Doubting(model, distance.to(next(model.parameters()))).eval()


def _stored_bytes(run: StoredRun) -> int:
    return sum(path.stat().st_size for path in run.path.glob("*.safetensors"))


def _built(run: StoredRun, factory: str | None) -> nn.Module:
    name, weights, classes = run.recipe.model, run.record.model.weights, len(run.classes)
    if not is_own(name):
        if factory not in (None, name):
            raise InputError(f"{run.path} trained the built-in {name}: leave out --model")
        with reported_as(f"cannot build the model that {run.path} describes"):
            with torch.device("meta"):  # A record could claim gigabytes that its weights lack.
                claimed = built_in(run.recipe, classes, run.input_shape, "float")
            if sum(map(torch.numel, claimed.parameters())) > _BITS_A_BYTE * _stored_bytes(run):
                raise InputError("it is far larger than the run's weights: restore it from a copy")
            return built_in(run.recipe, classes, run.input_shape, weights)
    if factory is None or not is_factory(factory):
        spec = name if is_factory(name) else "package.module:factory"
        raise InputError(
            f"{run.path} trained a model of your own, and stores no code: if you trust it, pass "
            f"--model {spec}, or model= in Python"
        )
    model = own_model(factory, run.recipe, classes, run.input_shape)
    if weights in ("float", weights_of(model)):
        return model
    return converted_like(model, run.weights(), weights, run.recipe.weights_only)


def load_posterior(run: StoredRun, data: DataSource | None, model: OwnModel | None) -> Posterior:
    if not run.recipe.posterior:
        raise InputError(f"{run.path} has no posterior: train one with --posterior NAME")
    model, optimizer = load_model(run, model), None
    if is_own(run.recipe.method):  # Drawing needs none, so any will do.
        is_boolean = run.record.model.weights == "boolean"
        optimizer = BOLD(model) if is_boolean else torch.optim.AdamW(model.parameters())
    posterior = build_posterior(run.recipe, model, run.record.data.train, optimizer)
    state = read_state(path := run.path / (POSTERIOR if run.is_finished else RESUME))
    with reported_as(f"{path} is damaged"):
        load_stored(posterior, {key: state[key] for key in ("model", "posterior")})
    if run.recipe.refresh:
        train, _ = run.split(own := run.data(data)).parts(own)
        posterior.refresh = refresh_batches(train, run.recipe, run.preprocess)
    return posterior
