"""Filling in a recipe's defaults from the model, method and inputs, never from the data's name."""

import math
import warnings
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any, ClassVar, Protocol

from boldsam._core.spelling import stages_of
from boldsam.errors import InputError
from boldsam.recipe.families import Family, Strength, default_family, family_of, keys_of
from boldsam.recipe.keys import KEYS
from boldsam.recipe.presets import (
    AS_NEEDED,
    AS_NEEDED_PROBE,
    DEFAULT_METHODS,
    FEW_EXAMPLES,
    METHODS,
    POSTERIORS,
    USUAL_SHARE,
)
from boldsam.recipe.settings import Recipe
from boldsam.recipe.values import EPOCH_WORDS, is_factory, is_own, is_pretrained
from boldsam.tasks import task_for


def _with_companions(keys: Collection[str]) -> set[str]:
    return {name for name, field in KEYS.items() if name in keys or field.key.goes_with in keys}


METHOD_KEYS = _with_companions(
    {"target_sharpness"}.union(*((*method.keys, *method.defaults) for method in METHODS.values()))
)
_PROBE_KEYS = _with_companions({"method", "k", "probe", "rho"}) - {"mix"}
POSTERIOR_KEYS = {key for kind in POSTERIORS.values() for key in kind.defaults} - {"schedule"}
# A run that has no use for one of these drops it, with a warning.
OPTIONAL_KEYS = (
    METHOD_KEYS | POSTERIOR_KEYS | _with_companions({"width", "stages", "weights", "keep"})
)
PRETRAINED_KEYS = ("teacher_size", "teacher_mean", "teacher_std")
OPTIONAL_KEYS |= {*PRETRAINED_KEYS} | _with_companions({"teacher"}) - {"teacher"}
# Below this many multiply-adds a batch, threads take longer to meet than to work.
_WORTH_THREADS = 2**24
_FOR_CLASSES = (
    *("balance", "class_weights", "label_smoothing"),
    *("posterior", "teacher", "holdout", "unknown"),
)


class KindDefaults(Protocol):
    """The defaults that a kind of input gives. `inputs.kind.InputKind` explains them."""

    most_shown: ClassVar[int]

    def default_model(self, shape: tuple[int, ...]) -> str: ...

    def augmentation(self, shape: Any, given: Any, crop_share: float) -> dict[str, Any]: ...


def total_epochs(recipe: Recipe) -> int:
    """Count a run's epochs. An ensemble's members train one after another, so theirs add up."""
    return recipe.epochs * recipe.members


def reals_for(recipe: Recipe) -> str:
    """Name the form in which a run's packed file stores its real values, if it has floats."""
    return "protected" if recipe.fault_rate else "int8" if recipe.budget else "float32"


def completed(
    given: Recipe,
    kind: KindDefaults,
    shape: tuple[int, ...],
    examples: int,
    own_weights: str | None,
    machine: Mapping[str, Any],
) -> Recipe:
    """Fill in the defaults of every key that the run uses, and drop the keys that it does not.

    `own_weights` is the kind in a model that the caller holds, and `machine` has the defaults
    that follow the hardware.
    """
    has_faults = bool(given.fault_rate or given.harden)
    model = given.model
    if "model" not in given:
        taken = (3, *shape[1:]) if given.grey else shape  # Photos that were made grey stay photos.
        model = default_family(kind.default_model(taken), has_faults)
    preset = family_of(model)
    method = _method(given, own_weights)
    values = {"model": model, "method": method, "epochs": preset.epochs, **machine}
    values["schedule"] = preset.schedule
    if examples < FEW_EXAMPLES:
        values |= {"epochs": max(preset.epochs, 40), "batch_size": 64}
    elif preset.batch_size:
        values["batch_size"] = preset.batch_size
    shown = min(preset.examples_shown, kind.most_shown)
    values["epochs"] = max(values["epochs"], min(shown // examples, preset.most_epochs))
    if has_faults:  # The toughening comes on top of the usual epochs.
        values["epochs"] = math.ceil(values["epochs"] / USUAL_SHARE)
    if preset.for_shape and not (given.width or given.stages):
        values |= keys_of(preset.for_shape(shape))
    elif not is_own(model):
        values |= keys_of(preset.size_from(given.width, given.stages))
    strength = _strength(preset, given, values | given.to_dict(), examples)
    values |= kind.augmentation(shape, given.to_dict(), strength.crop)
    values |= {"mixup": strength.mixup} if strength.mixup else {}
    if preset.is_dense and _multiply_adds(values | given.to_dict(), shape) < _WORTH_THREADS:
        values["threads"] = 1
    if not _gains_by_rounding(given, model, method):
        values.pop("gradients", None)
    values |= _optimizer_defaults(given, model, method, examples)
    used = {*values, *["keep"] * is_factory(model), *["teacher"] * ("teacher" in given)}
    used |= {*PRETRAINED_KEYS} if is_pretrained(given.teacher) else set()
    used |= {"weights"} if is_own(method) and own_weights is None else set()
    used |= {"target_sharpness"} if "k" in used and given.k == "auto" else set()
    unused = OPTIONAL_KEYS - _with_companions(used)
    stored = {name: f.default for name, f in KEYS.items() if f.key.stored and name not in unused}
    recipe = Recipe(**stored | values | _used_part(given, unused, model, method))
    _check_together(recipe, given)
    return recipe


def _strength(preset: Family, given: Recipe, values: Mapping[str, Any], examples: int) -> Strength:
    """Return the default crop and mixup. Who sets the augmentation or the loss gets no mixup."""
    if not preset.for_length:
        return Strength(preset.crop)
    size = preset.size_from(values["width"], values["stages"])
    found = preset.for_length(size, examples, values["epochs"])
    is_set = any(key in given for key in ("augment", "crop", "loss", "posterior"))
    return found if task_for(given.task).has_classes and not is_set else Strength(found.crop)


def _multiply_adds(values: Mapping[str, Any], shape: tuple[int, ...]) -> int:
    """Count the multiply-adds that an mlp needs for one batch."""
    batch, width = values.get("batch_size", KEYS["batch_size"].default), values["width"]
    return batch * width * (math.prod(shape) + width)


def _gains_by_rounding(given: Recipe, model: str, method: str) -> bool:
    """Say whether this run should take rounded gradients by default.

    A user's own code may take a second derivative, which a rounded gradient lacks.
    """
    is_ours = not is_own(model) and method in METHODS and not given.loss
    pays = given.kernels and not family_of(model).is_dense
    return is_ours and pays and METHODS[method].weights != "float"


def _method(given: Recipe, own_weights: str | None) -> str:
    method = DEFAULT_METHODS[own_weights or "boolean"]
    if given.posterior and own_weights is None:
        method = POSTERIORS[given.posterior].methods[0]
    method = given.method if "method" in given else method
    if given.posterior:
        _check_pair(given.posterior, method)
    if own_weights and method in METHODS and METHODS[method].weights != own_weights:
        raise InputError(
            f"{method} trains {METHODS[method].weights} weights, but this model's are "
            f"{own_weights}: use boldsam.convert, or {DEFAULT_METHODS[own_weights]}"
        )
    return method


def _check_pair(posterior: str, method: str) -> None:
    if is_own(method) and POSTERIORS[posterior].has_own_update:
        raise InputError(f"{posterior} has an update of its own: leave out your own method")
    if not is_own(method) and method not in POSTERIORS[posterior].methods:
        real = ", ".join(name for name, kind in POSTERIORS.items() if kind.methods[0] == "fp-sam")
        raise InputError(
            f"{posterior} does not go with {method}. These pairs do: fp or fp-sam with {real}; "
            "bold or bold-sam with bernoulli; and any method with ensemble"
        )


def _named_probe(given: Recipe, preset: Family) -> Mapping[str, Any]:
    if given.harden:
        return preset.hardening.probe
    is_open = not (given.posterior or _PROBE_KEYS & given.model_fields_set)
    return AS_NEEDED_PROBE if is_open or given.k == AS_NEEDED else {}


def _optimizer_defaults(given: Recipe, model: str, method: str, size: int) -> dict[str, Any]:
    """Return the default of each key of the method and the posterior, for `size` examples."""
    preset, posterior = family_of(model), POSTERIORS.get(given.posterior or "")
    values: dict[str, Any] = {}

    def tune(tuned: Mapping[str, Any], scope: str | None) -> None:
        values.update((key, v) for key, v in tuned.get(scope or "", {}).items() if key in values)

    if method in METHODS and not (posterior and posterior.has_own_update):
        values.update({key: KEYS[key].default for key in METHODS[method].keys})
        values.update(METHODS[method].defaults)
        layers = [
            preset.tuned,
            *[preset.on_few_examples] * (size <= FEW_EXAMPLES and not posterior),
        ]
        probe = _named_probe(given, preset) if method == "bold-sam" else {}
        # Those probes were tuned on top of the plain method's settings.
        scopes = "all", method.removesuffix("-sam"), None if probe else method
        for tuned, scope in product(layers, scopes):
            tune(tuned, scope)
        values |= probe
    if posterior:
        values.update(posterior.defaults, **posterior.flat if method.endswith("-sam") else {})
        tune(preset.tuned, given.posterior)
    return values


def _used_part(given: Recipe, unused: set[str], model: str, method: str) -> dict[str, Any]:
    settings = given.to_dict()
    kept = {key: value for key, value in settings.items() if key not in unused}
    dropped = [key for key in settings if key in unused]
    if "keep" in dropped:  # A built-in model has no layers to keep, but it has epochs.
        names = {
            name.lower() for name in ([given.keep] if isinstance(given.keep, str) else given.keep)
        }
        kept |= {"keep": min(words)} if (words := names.intersection(EPOCH_WORDS)) else {}
        dropped = [key for key in dropped if key != "keep" or names != words]
    if method in METHODS and METHODS[method].weights == "float":
        dropped += [key for key in ("freeze_bits", "real_epochs") if settings.get(key)]
    if dropped:
        is_for_auto = "k" not in unused and _with_companions({"target_sharpness"}) >= set(dropped)
        how = f"{method} and {given.posterior}" if given.posterior else method
        but = " unless k = auto" * is_for_auto
        warnings.warn(f"{model} with {how} does not use {', '.join(dropped)}{but}", stacklevel=6)
    return {key: v for key, v in kept.items() if key not in dropped or key == "keep"}


def _check_together(recipe: Recipe, given: Recipe) -> None:
    task_for(recipe.task).require_classes(*(key for key in _FOR_CLASSES if getattr(recipe, key)))
    k, posterior, has_parts = recipe.k, recipe.posterior, recipe.batch_parts > 1
    clashes = {
        "minutes chooses the epochs: keep one of the two": recipe.minutes and "epochs" in given,
        "false_alarms as a number counts an hour of sound: give --background": (
            isinstance(recipe.false_alarms, float) and not recipe.background
        ),
        "drift is for --task anomaly: leave it out": "drift" in given,
        "false_alarms as a percentage is for --task anomaly: a classifier takes --unknown": (
            isinstance(recipe.false_alarms, str) and not recipe.background
        ),
        "a model that listens has the class background for what is unknown: leave out unknown": (
            recipe.unknown and recipe.background
        ),
        "with background, false_alarms counts an hour: give a number without a percent sign": (
            isinstance(recipe.false_alarms, str) and recipe.background
        ),
        "ram limits the model that a budget picks: give --budget too": (
            recipe.ram and not recipe.budget
        ),
        "instructions limits the model that a budget picks: give --budget too": (
            recipe.instructions and not recipe.budget
        ),
        "target names the chip for a limit: give --instructions too": (
            "target" in given and not recipe.instructions
        ),
        f"stages = {given.stages} sets the width too: leave out width": (
            recipe.stages and recipe.width != stages_of(recipe.stages)[0][0]
        ),
        f"{posterior} does not go with k = {given.k}: give a count or a share": (
            (posterior and given.k in ("search", AS_NEEDED))
            or (posterior == "bernoulli" and given.k == "auto")
        ),
        "k = as-needed sets the whole probe: give --k N for k_warmup, k_decay, rho or probe": (
            k == AS_NEEDED
            and (recipe.k_warmup or recipe.k_decay or recipe.rho or recipe.probe != "fresh")
        ),
        "harden probes from the start, and k = as-needed waits: leave out k, k_split and mix": (
            recipe.harden and k == AS_NEEDED
        ),
        f"harden works by the probe of bold-sam: leave out the method {recipe.method}": (
            recipe.harden and recipe.method != "bold-sam"
        ),
        "fault_rate and harden train one model, and not a posterior: leave one out": (
            posterior and (recipe.fault_rate or recipe.harden)
        ),
        "fault_rate and harden fix the norms, which probe = previous must refresh: keep one": (
            (recipe.fault_rate or recipe.harden) and recipe.probe == "previous"
        ),
        "normalize = false needs its own lr, from about 10 to 1000: set one": (
            not recipe.normalize and "lr" not in given
        ),
        f"real_epochs must be fewer than the run's {recipe.epochs} epochs": (
            recipe.real_epochs >= recipe.epochs
        ),
        "k = auto steers by the loss of a whole batch: leave out batch_parts": (
            has_parts and k == "auto"
        ),
        "rule = single takes one probe a step: leave out batch_parts": (
            has_parts and recipe.rule == "single"
        ),
        "k_warmup sets k at each step, as k_decay and k = auto do: keep one": (
            recipe.k_warmup and (recipe.k_decay or k == "auto")
        ),
        "k = auto steers k, and k_decay would too: keep one": k == "auto" and recipe.k_decay,
        "unknown measures distances in one model, and a posterior has several: leave one out": (
            recipe.unknown and posterior
        ),
        "fall_back chooses between the weights of init and one trained model: leave it out": (
            recipe.fall_back and (posterior or not recipe.init)
        ),
        "an ensemble's members start from random weights: leave out init": (
            recipe.init and posterior == "ensemble"
        ),
        "your own loss replaces ours: let it do the work of class_weights and label_smoothing": (
            recipe.loss and (recipe.class_weights or recipe.label_smoothing)
        ),
        "balance and class_weights would both make up for rare classes: keep one": (
            recipe.balance and recipe.class_weights == "balanced"
        ),
    }
    if problem := next((message for message, applies in clashes.items() if applies), None):
        raise InputError(problem)
