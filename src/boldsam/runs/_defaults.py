"""Completing a recipe. Defaults follow the model, method and images, never the data's name."""

import warnings
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import nn

from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.models.internal import TABLE
from boldsam.runs._devices import AUTO, has_fast_bfloat16, resolved
from boldsam.runs._factories import CUSTOM, is_factory, is_own
from boldsam.runs._methods import AUTO_K_DEFAULTS, METHODS, OPTIMIZER_KEYS, weights_of
from boldsam.runs._posteriors import POSTERIOR_KEYS, POSTERIORS, check_pair
from boldsam.runs._settings import KEYS, Settings

# A run that has no use for one of these drops it, with a warning.
_DISTILLATION = {"distill": 0.9, "distill_temperature": 2.0}
OPTIONAL_KEYS = (
    OPTIMIZER_KEYS
    | POSTERIOR_KEYS
    | {"width", "weights", "keep", "weights_only", "teacher_model", *_DISTILLATION}
)

_SMALL_DATA = 5000
_LARGEST_DENSE_SIDE = 32
_FLAT_METHODS = {"boolean": "bold-sam", "latent": "ste-sam", "float": "fp-sam"}


class _ModelDefaults(NamedTuple):
    epochs: int
    crop: float  # A share of the image's side. With 0 there is no flip either.
    # By "all", a family of methods ("bold" covers bold-sam), a method or a posterior. Last wins.
    tuned: dict[str, dict[str, Any]]


_CONVOLUTIONAL: dict[str, dict[str, Any]] = {
    "bold": {"lr": 0.6},
    "bold-sam": {"k": 0.0001},
    "ste": {"lr": 1e-2},
    "ste-sam": {"rho": 0.05},
    "bernoulli": {"real_lr": 1e-2, "temperature": 1e-3},
}
# What the cpu grid's search chose for resnet-tiny. Decay adds up with the steps, so on more data
# these would be too strong.
_FEW_IMAGES = 5000
_ON_FEW_IMAGES: dict[str, dict[str, Any]] = {
    "bold": {"weight_decay": 0.1},
    "bold-sam": {"weight_decay": 0.3},
    "ste": {"lr": 3e-3, "weight_decay": 0.3},
    "ste-sam": {"rho": 0.01},
    "fp": {"lr": 1e-2, "weight_decay": 1.0},
}
_DENSE: dict[str, dict[str, Any]] = {
    "bold": {"lr": 0.1, "real_lr": 3e-3},
    "bold-sam": {"k": 0.0001},
    "ste-sam": {"rho": 0.2},
    "fp": {"lr": 1e-3, "weight_decay": 0.5},
    "swag": {"lr": 3e-3},
    "swag-diag": {"lr": 3e-3},
}

_MODELS = {
    "mlp": _ModelDefaults(15, 0, _DENSE),
    "resnet-tiny": _ModelDefaults(20, 1 / 32, _CONVOLUTIONAL),
    "vgg-small": _ModelDefaults(100, 1 / 8, _CONVOLUTIONAL),
    "vgg16": _ModelDefaults(100, 1 / 8, _CONVOLUTIONAL),
    "resnet20": _ModelDefaults(100, 1 / 8, _CONVOLUTIONAL),
    "resnet18": _ModelDefaults(100, 1 / 8, _CONVOLUTIONAL),
    "vit": _ModelDefaults(100, 1 / 8, {"all": {"real_lr": 1e-3}, "bold-sam": {"k": 0.0001}}),
    CUSTOM: _ModelDefaults(20, 0, {}),
}


def _tuned(tuned: dict[str, Settings], scope: str, recipe: Settings) -> Settings:
    return {key: value for key, value in tuned.get(scope, {}).items() if key in recipe}


def _default_model(data: Data) -> str:
    channels, *sides = data.input_shape
    is_convolved = len(sides) == 2 and (channels == 3 or min(sides) > _LARGEST_DENSE_SIDE)
    return "resnet-tiny" if is_convolved else "mlp"


def _augmentation(given: Settings, data: Data, share: float) -> Settings:
    channels, *sides = data.input_shape
    names = given.get("augment")
    if len(sides) != 2:
        if names not in (None, ["none"]) or any(map(given.get, ("crop", "flip", "cutout"))):
            raise InputError("this data holds no images to crop, flip or cut: leave that out")
        return {"crop": 0, "flip": False, "cutout": 0}
    if names is None:
        # Grey sets are often digits or letters, which a mirror ruins.
        return {"crop": int(share * min(sides)), "flip": channels == 3 and share > 0, "cutout": 0}
    return {
        "crop": max(1, int((share or 1 / 8) * min(sides))) * ("crop" in names),
        "flip": "flip" in names,
        "cutout": max(1, min(sides) // 4) * ("cutout" in names),
    }


def _check_together(recipe: Settings) -> None:
    if recipe.get("real_epochs", 0) >= recipe["epochs"]:
        raise InputError(f"real_epochs must be fewer than the run's {recipe['epochs']} epochs")
    if recipe.get("batch_parts", 1) > 1 and recipe.get("k") == "auto":
        raise InputError("k = auto steers by the loss of a whole batch: leave out batch_parts")
    if recipe.get("batch_parts", 1) > 1 and recipe.get("rule") == "single":
        raise InputError("rule = single takes one probe a step: leave out batch_parts")
    if "init" in recipe and recipe.get("posterior") == "ensemble":
        raise InputError("an ensemble's members start from random weights: leave out init")


def complete(given: Settings, data: Data, own_model: nn.Module | None) -> Settings:
    """Every setting that the run uses, and no other."""
    model = given.get("model", _default_model(data))
    weights = "boolean" if own_model is None else weights_of(own_model)
    method, posterior = _FLAT_METHODS[weights], POSTERIORS.get(given.get("posterior", ""))
    if posterior and own_model is None:
        method = posterior.methods[0]
    method = given.get("method", method)
    if posterior:
        check_pair(given["posterior"], method, given.get("k"))
    if own_model is not None and not is_own(method) and METHODS[method].weights != weights:
        raise InputError(
            f"{method} trains {METHODS[method].weights} weights, but this model's are {weights}: "
            f"use boldsam.convert, or {_FLAT_METHODS[weights]}"
        )
    defaults = _MODELS[CUSTOM if is_own(model) else model]
    size = given.get("train_size", len(data.train))
    small = size < _SMALL_DATA
    layers = [defaults.tuned]
    if model == "resnet-tiny" and size <= _FEW_IMAGES and not posterior:
        layers.append(_ON_FEW_IMAGES)
    # A model that the caller holds is trained in place, so it stays where it is.
    home = AUTO if own_model is None else str(next(own_model.parameters(), torch.empty(0)).device)
    given = given | {"device": (device := resolved(given.get("device", home)))}
    recipe: Settings = {
        "validation": 0.1,
        "train_size": None,
        "label_noise": 0.0,
        **_augmentation(given, data, defaults.crop),
        "model": model,
        "method": method,
        "epochs": max(defaults.epochs, 40 * small),
        "batch_size": 64 if small else 128,
        "seed": 0,
        "schedule": "cosine",
        "freeze_bits": False,
        "autocast": has_fast_bfloat16(device),
        "kernels": True,
        "device": device,
        "threads": torch.get_num_threads(),
    }
    if not is_own(model):
        recipe["width"] = TABLE[model].width
    if is_factory(model):
        recipe |= {"keep": None, "weights_only": None}
    if is_own(method) and own_model is None:
        recipe["weights"] = None
    if "teacher" in given:
        recipe |= _DISTILLATION | {"teacher_model": None}
    if not is_own(method) and not (posterior and posterior.has_own_update):
        recipe |= METHODS[method].defaults
        for tuned, scope in product(layers, ("all", method.removesuffix("-sam"), method)):
            recipe |= _tuned(tuned, scope, recipe)
    if posterior:
        recipe |= posterior.defaults | (posterior.flat if method.endswith("-sam") else {})
        recipe |= _tuned(defaults.tuned, given["posterior"], recipe)
    if "k" in recipe and given.get("k") == "auto":
        recipe |= AUTO_K_DEFAULTS
    if recipe.get("normalize") and given.get("normalize") is False and "lr" not in given:
        raise InputError("normalize = false needs its own lr, from about 10 to 1000: set one")
    unused = [key for key in given if key in OPTIONAL_KEYS and key not in recipe]
    unused += [
        k for k in ("freeze_bits", "real_epochs") if given.get(k) and method in ("fp", "fp-sam")
    ]
    if unused:
        but = " unless k = auto" * ("k" in recipe and AUTO_K_DEFAULTS.keys() >= set(unused))
        how = f"{method} and {given['posterior']}" if posterior else method
        warnings.warn(f"{model} with {how} does not use {', '.join(unused)}{but}", stacklevel=5)
    recipe |= {key: value for key, value in given.items() if key not in unused}
    _check_together(recipe)
    return {key: recipe[key] for key in KEYS | recipe if recipe.get(key) is not None}
