"""The defaults of a run that goes on from a model which already does its task."""

from typing import Any

from boldsam.data import Data
from boldsam.recipe import Recipe
from boldsam.recipe.presets import METHODS
from boldsam.recipe.values import IMAGE_AUGMENTATIONS
from boldsam.store import StoredRun

_GENTLE, _GENTLEST = 0.3, 0.1  # Shares of the usual rates.
_FEWEST_EPOCHS = 3
_RATES = ("lr", "real_lr")
# Keys that are taken over together, and further keys that prevent it if they are given.
_AUGMENTATION = ("augment", *IMAGE_AUGMENTATIONS, "mixup"), ()
_BALANCE = ("balance", "class_weights"), ("loss",)
_FAULTS = ("fault_rate", "harden"), ("method", "k", "probe")


def trained_start(run: StoredRun | None, recipe: Recipe, data: Data) -> StoredRun | None:
    """Return the `init` run, unless there is none or this run must teach it something new.

    That is a new class, bits in place of floats, a posterior, or more faults than it was trained
    for. Such a run needs the usual defaults.
    """
    if run is None or recipe.posterior:
        return None
    stays_float = recipe.method in METHODS and METHODS[recipe.method].weights == "float"
    is_new = (
        not {*data.classes} <= {*run.classes}
        or (run.record.model.weights == "float" and not stays_float)
        or recipe.fault_rate > run.recipe.fault_rate
        or recipe.harden > run.recipe.harden
    )
    return None if is_new else run


def with_settings_of(run: StoredRun, given: Recipe, data: Data) -> Recipe:
    """Add the run's augmentation, class weights and faults, which its model would else unlearn."""
    groups: list[Any] = [_FAULTS]
    groups += [_AUGMENTATION] * (run.input_shape == data.input_shape)
    groups += [_BALANCE] * (run.classes == list(data.classes))
    for keys, others in groups:
        if not any(key in given for key in (*keys, *others)):
            given |= {key: value for key, value in run.recipe if key in keys}
    return given


def with_gentle_rates(run: StoredRun, recipe: Recipe, given: Recipe, examples: int) -> Recipe:
    """Lower the rates that were not given. If none was, also let the run fall back on its start.

    With fewer examples than the model has had, it would learn those by heart and forget the rest,
    and too few would validate to show it. So the rates are lower still, and the epochs fewer.
    """
    ratio = examples / run.record.data.train
    share = _GENTLE if ratio >= 1 else _GENTLEST
    if ratio < 1 and not ("epochs" in given or "lr" in given or recipe.real_epochs):
        recipe |= {"epochs": max(_FEWEST_EPOCHS, round(recipe.epochs * ratio**2))}
    rates = [key for key in _RATES if key in recipe and key not in given]
    recipe |= {key: float(f"{share * getattr(recipe, key):.3g}") for key in rates}
    is_open = recipe.k != "search" and not any(key in given for key in (*_RATES, "fall_back"))
    return recipe | {"fall_back": True} if is_open and recipe.validation else recipe
