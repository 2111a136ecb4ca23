"""Build the optimizer that a recipe's `method` names."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from boldsam.backends.modes import is_queued
from boldsam.errors import InputError
from boldsam.nn import latent_weights
from boldsam.optim._boolean import BOLD, BOLDSAM, Bop
from boldsam.optim.radius import ExponentialDecay, TargetSharpness
from boldsam.optim.sam import SAM
from boldsam.recipe import Recipe
from boldsam.recipe.factories import imported, parameters_of, running
from boldsam.recipe.presets import AS_NEEDED, K_GRID, METHODS
from boldsam.recipe.settings import options_for
from boldsam.recipe.values import is_factory


def _values(recipe: Recipe, *keys: str) -> dict[str, Any]:
    return {key: getattr(recipe, key) for key in ("lr", "real_lr", "weight_decay", *keys)}


def _bold(model: nn.Module, recipe: Recipe) -> Optimizer:
    return BOLD(model, **_values(recipe, "normalize", "rule"))


def _bold_sam(model: nn.Module, recipe: Recipe) -> Optimizer:
    k: Any = K_GRID[0] if recipe.k == "search" else recipe.k
    if k == AS_NEEDED:
        k = 0
    elif k == "auto":
        k = TargetSharpness(recipe.target_sharpness, relative=recipe.relative_target)
    elif recipe.k_decay:
        k = ExponentialDecay(k, recipe.k_decay)
    settings = _values(recipe, "normalize", "rule", "probe", "rho", "mix")
    return BOLDSAM(model, k, split=recipe.k_split, **settings)


def _bop(model: nn.Module, recipe: Recipe) -> Optimizer:
    return Bop(model, **_values(recipe, "threshold"))


def _adam(model: nn.Module, recipe: Recipe) -> Optimizer:
    """Build AdamW inside `SAM`, for latent or float weights. At rho = 0 it is plain AdamW."""
    latent = latent_weights(model)
    real = [p for name, p in model.named_parameters() if name not in latent]
    real_lr = recipe.real_lr if "real_lr" in recipe else recipe.lr
    groups: list[dict[str, Any]] = [
        {"params": list(latent.values()), "lr": recipe.lr, "weight_decay": 0.0},
        {"params": real, "lr": real_lr, "weight_decay": recipe.weight_decay},
    ]
    # With `capturable`, a GPU counts the steps itself. Loading a CPU's state must not undo that.
    on_device = all(map(is_queued, model.parameters()))
    base = torch.optim.AdamW(groups, capturable=on_device)
    # Silence torch's warning that `capturable` is set though no CUDA graph is captured.
    base._warned_capturable_if_run_uncaptured = True
    base.register_load_state_dict_pre_hook(partial(_with_capturable, on_device))
    return SAM(model, base, recipe.rho, adaptive=recipe.adaptive)


def _with_capturable(value: bool, optimizer: Any, state: dict[str, Any]) -> dict[str, Any]:
    return state | {"param_groups": [g | {"capturable": value} for g in state["param_groups"]]}


_BUILDERS = {"bold": _bold, "bold-sam": _bold_sam, "bop": _bop, "adam": _adam}


def build_optimizer(model: nn.Module, recipe: Recipe) -> Optimizer:
    if not is_factory(spec := recipe.method):
        return _BUILDERS[METHODS[spec].optimizer](model, recipe)
    takes_parameters = parameters_of(spec)[0][:1] == ["params"]  # As torch's optimizers do.
    try:
        with running(spec, "build an optimizer with"):
            subject = model.parameters() if takes_parameters else model
            optimizer = imported(spec)(subject, **options_for("method", recipe))
    except InputError as error:
        if "no Boolean weights" not in str(error):
            raise
        raise InputError("the method needs Boolean weights: pass --set weights=boolean") from error
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"{spec} must return a torch Optimizer, not a {type(optimizer).__name__}")
    return optimizer
