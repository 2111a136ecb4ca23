"""The seven methods: a kind of weights, an optimizer, and that optimizer's settings."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from boldsam.errors import InputError
from boldsam.nn import boolean_weights, latent_weights
from boldsam.nn.internal import is_queued
from boldsam.optim import BOLD, BOLDSAM, SAM, Bop, ExponentialDecay, TargetSharpness


class Method(NamedTuple):
    weights: str
    build: Callable[..., torch.optim.Optimizer]
    defaults: dict[str, Any]


# The shares that `k = "search"` tries. The paper's grid ends at 0.001.
K_GRID = (1e-5, 1e-4, 1e-3, 3e-3, 1e-2)


def _bold_sam(
    model: nn.Module,
    k: Any,
    k_decay: float,
    target_sharpness: float = TargetSharpness.target,
    relative_target: bool = TargetSharpness.relative,
    k_warmup: float = 0.0,
    k_split: str = "global",
    **settings: Any,
) -> BOLDSAM:
    settings["split"] = k_split
    if k_warmup and (k_decay or k == "auto"):
        raise InputError("k_warmup sets k at each step, as k_decay and k = auto do: keep one")
    if k == "auto":
        if k_decay:
            raise InputError("k = auto steers k, and k_decay would too: keep one")
        return BOLDSAM(
            model, TargetSharpness(target_sharpness, relative=relative_target), **settings
        )
    k = K_GRID[0] if k == "search" else k
    return BOLDSAM(model, ExponentialDecay(k, k_decay) if k_decay else k, **settings)


def _adam(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    real_lr: float | None = None,
    rho: float = 0.0,
    adaptive: bool = False,
) -> SAM:
    """At rho = 0 this is one pass of plain AdamW, which also reports its flips."""
    latent = latent_weights(model)
    real = [p for name, p in model.named_parameters() if name not in latent]
    groups: list[dict[str, Any]] = [
        {"params": list(latent.values()), "lr": lr, "weight_decay": 0.0},
        {"params": real, "lr": lr if real_lr is None else real_lr, "weight_decay": weight_decay},
    ]
    # A GPU then counts the steps itself. A state that another device stored must not undo that.
    on_device = all(map(is_queued, model.parameters()))
    base = torch.optim.AdamW(groups, capturable=on_device)
    # torch would advise against that, as no CUDA graph is captured.
    base._warned_capturable_if_run_uncaptured = True
    base.register_load_state_dict_pre_hook(partial(_with_capturable, on_device))
    return SAM(model, base, rho, adaptive=adaptive)


def _with_capturable(value: bool, optimizer: Any, state: dict[str, Any]) -> dict[str, Any]:
    return state | {"param_groups": [g | {"capturable": value} for g in state["param_groups"]]}


_REAL = {"real_lr": 1e-2, "weight_decay": 0.0}
_BOLD = _REAL | {"lr": 0.2, "normalize": True, "rule": "accumulate"}
_PROBE = {
    "k": 0.001,
    "k_decay": 0.0,
    "k_warmup": None,
    "k_split": None,
    "probe": "fresh",
    "rho": 0.0,
}
_STE = _REAL | {"lr": 3e-3}
_FP = {"lr": 3e-3, "weight_decay": 0.05}

METHODS = {
    "bold-sam": Method("boolean", _bold_sam, _BOLD | _PROBE),
    "bold": Method("boolean", BOLD, _BOLD),
    "bop": Method("boolean", Bop, _REAL | {"lr": 3e-3, "threshold": 1e-6}),
    "ste": Method("latent", _adam, _STE),
    "ste-sam": Method("latent", _adam, _STE | {"rho": 0.5, "adaptive": False}),
    "fp": Method("float", _adam, _FP),
    "fp-sam": Method("float", _adam, _FP | {"rho": 0.05, "adaptive": False}),
}

AUTO_K_DEFAULTS = {
    "target_sharpness": TargetSharpness.target,
    "relative_target": TargetSharpness.relative,
}
OPTIMIZER_KEYS = frozenset(AUTO_K_DEFAULTS).union(*(method.defaults for method in METHODS.values()))


def weights_of(model: nn.Module) -> str:
    return "boolean" if boolean_weights(model) else "latent" if latent_weights(model) else "float"


def build_optimizer(model: nn.Module, recipe: dict[str, Any]) -> torch.optim.Optimizer:
    method = METHODS[recipe["method"]]
    return method.build(model, **{key: recipe[key] for key in OPTIMIZER_KEYS & recipe.keys()})
