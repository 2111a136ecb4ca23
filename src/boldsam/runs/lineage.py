"""Finding what a run learns from beside its data: earlier runs, and unlabelled examples."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from boldsam._core.spelling import listed_sources, location_of
from boldsam._core.text import listed
from boldsam.backends.signs import hard_sign
from boldsam.data import Data
from boldsam.data.unlabelled import digest_of_inputs, read_unlabelled
from boldsam.errors import InputError
from boldsam.inputs.kind import require_same_columns
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.migrations.splits import marks_in
from boldsam.nn import binary_weights, boolean_weights
from boldsam.nn.layers import as_latent
from boldsam.nn.tensors import Bits
from boldsam.recipe import Recipe
from boldsam.recipe.factories import pass_again
from boldsam.recipe.values import CUSTOM, EPOCH_WORDS, is_factory, is_own, names_a_run
from boldsam.sources.reading import READING_KEYS
from boldsam.splits.seen import Marks
from boldsam.store import RESUME, Origin, StoredRun

_ROLES = ("init", "teacher")
_SPLIT = ("seed", "validation", "holdout")


def with_inherited(given: Recipe) -> Recipe:
    """Add the settings that a run takes over from its `init`, where they are not given."""
    earlier = earlier_runs(given, None)
    for role, run in earlier.items():
        if given.out and Path(given.out).expanduser().resolve() == run.path.resolve():
            raise InputError(f"{given.out} is the {role} run itself: choose another --out")
    if "init" not in earlier:
        teacher = earlier.get("teacher")
        # A student must take windows as its teacher did, and this one took them as plain arrays.
        if teacher and len(teacher.input_shape) == 2 and not teacher.recipe.time_axis:
            return Recipe(**{"model": "mlp"} | given.to_dict())
        return given
    run = earlier["init"]
    keys, model, stored = list(_SPLIT), run.recipe.model, run.recipe.to_dict()
    if "model" not in given and is_own(model):
        raise InputError(f"{run.path} trained a model of your own: {pass_again('model', model)}")
    own = given.to_dict()
    if own.get("model", model) == model != CUSTOM:
        keys += [
            "model",
            "width",
            "stages",
            "time_axis",
            "weights_only",
            *["budget", "ram"] * (not given.posterior),
        ]
        keys += [key for key in stored if key.startswith("model.")]
        # Its layers that stayed real do so here too. Its choice of an epoch was its own.
        layers = [stored["keep"]] if isinstance(stored.get("keep"), str) else stored.get("keep", [])
        layers = [name for name in layers if name != "best" or not run.metrics.kept_epoch]
        if is_factory(model) and layers and given.keep in EPOCH_WORDS:
            own["keep"] = [*layers, *[given.keep] * ("keep" in given)]
    if "data" not in given:
        # An older run's rules for tables and series would bring their leaks into this one.
        is_read_anew = run.columns or run.recipe.time_axis
        keys += [
            *(_current_keys(run) if is_read_anew else READING_KEYS),
            "train_size",
            "label_noise",
        ]
        own["data"] = run.source
    elif given.data != CUSTOM:
        keys += _reading_keys_for(given, run)
    keys += ["task"]
    return Recipe(**{key: stored[key] for key in keys if key in stored} | own)


def _current_keys(run: StoredRun) -> set[str]:
    """Name the keys of reading, without those that stand for an earlier release's rules."""
    return {*READING_KEYS} - ({"reader", "copies"} if run.recipe.reader == 1 else {"reader"})


def _reading_keys_for(given: Recipe, run: StoredRun) -> set[str]:
    """Name the keys for reading data that a run takes over from `init` when it is given data."""
    keys = _current_keys(run)
    theirs = listed_sources(run.record.data.location or run.recipe.data)
    if {*theirs} & {*listed_sources(location_of(given.data))}:
        return keys
    if any(key in given for key in keys):  # The other data is laid out in a way of its own.
        return set()
    return keys - {"test_groups"} if run.columns else keys & {"image_size", "window"}


def earlier_runs(given: Recipe, resumed: StoredRun | None) -> dict[str, StoredRun]:
    if resumed is None:
        return {role: StoredRun(path) for role in _ROLES if (path := _path_of(role, given))}
    runs = {}
    for role in _ROLES:
        stored = getattr(resumed.record, role)
        if stored and not (role == "init" and (resumed.path / RESUME).exists()):
            runs[role] = StoredRun(_path_of(role, given) or stored.location)
            if runs[role].digest() != stored.sha256:
                raise InputError(f"{runs[role].path} is not the {role} that {resumed.path} had")
    return runs


def _path_of(role: str, given: Recipe) -> str | None:
    path = getattr(given, role)
    return path if path and (role == "init" or names_a_run(path)) else None


def unlabelled_for(
    given: Recipe, data: Data, fitted: Preprocessing, resumed: StoredRun | None
) -> tuple[np.ndarray, Origin] | None:
    """Read the run's unlabelled examples, if it has any, and say where they came from."""
    stored = resumed.record.unlabelled if resumed else None
    if not (place := given.unlabelled or (stored and stored.location)):
        return None
    if not (resumed or given.teacher):
        raise InputError(
            "unlabelled examples need a teacher to label them: add --teacher timm:NAME, self or RUN"
        )
    inputs = read_unlabelled(path := Path(place).expanduser(), data, fitted)
    origin = Origin(location=str(path.absolute()), sha256=digest_of_inputs(inputs))
    if resumed and stored and origin.sha256 != stored.sha256:
        raise InputError(f"{path} does not hold the unlabelled examples that {resumed.path} had")
    return inputs, origin


def marks_of(runs: dict[str, StoredRun], data: Data, recipe: Recipe) -> list[Marks]:
    """Return the marks of all that these runs trained on, with the init run's last."""
    return [m for role in reversed(runs) for m in _marks(role, runs[role], data, recipe)]


def _marks(role: str, run: StoredRun, data: Data, recipe: Recipe) -> Sequence[Marks]:
    """Return a run's marks. One of format 1 to 3 stores none, so its data is read again."""
    if run.record.data.has_split:
        return run.marks()
    for source in (data, None):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            own = run.data(source)
            return [marks_in(own, run.split(own))]
    doubt = f"the {role} run is too old to record what it trained on, and its data has changed"
    places = listed_sources(location_of(recipe.data))
    if any(place in places for place in listed_sources(run.record.data.location)):
        raise InputError(f"{doubt}: restore that, and give the new examples as a second --data")
    warnings.warn(f"{doubt} or is gone: score on none of those examples", stacklevel=4)
    return []


@torch.no_grad()
def start_from(run: StoredRun, model: nn.Module, data: Data) -> None:
    """Copy a run's weights into a model, by name. Only the last layer may differ in shape."""
    require_same_columns(run, data)
    stored, own = run.weights(), model.state_dict(keep_vars=True)
    values = {name: v.values if isinstance(v, Bits) else v for name, v in stored.items()}
    fitting = {
        name: value
        for name, value in values.items()
        if isinstance(value, Tensor) and value.shape == getattr(own.get(name), "shape", None)
    }
    *inner, last = [name for name, p in model.named_parameters() if p.dim() > 1] or [""]
    if misfit := next((name for name in inner or [last] if name not in fitting), None):
        theirs = list(values[misfit].shape) if misfit in values else "absent"
        raise InputError(
            f"cannot start from {run.path}: {misfit} is {theirs} there and "
            f"{list(own[misfit].shape)} here. Use the same model, width and kind of input"
        )
    if inner and list(data.classes) != run.classes:
        head = last.removesuffix("weight")
        for name in (name for name in own if name.startswith(head) and name in values):
            if own[name].shape[:1] == (len(data.classes),):
                fitting[name] = _by_class(values[name], run.classes, own[name], data.classes)
    new = [name for name in data.classes if name not in run.classes]
    if new or last not in fitting:
        which = f" for the classes {listed(new)}" if new else ""
        warnings.warn(
            f"{last} does not fit that of {run.path}, so it starts anew{which}", stacklevel=2
        )
    bits, binary = ({*map(id, find(model).values())} for find in (boolean_weights, binary_weights))
    if lost := [n for n in fitting if isinstance(stored[n], Bits) and id(own[n]) not in binary]:
        raise InputError(f"cannot start from {run.path}: {lost[0]} is binary there and real here")
    for name, value in fitting.items():
        if id(own[name]) in bits:
            value = hard_sign(value)
        elif isinstance(stored[name], Bits):
            value = as_latent(value)
        own[name].copy_(value)


def _by_class(theirs: Tensor, names: list[str], ours: Tensor, classes: Sequence[str]) -> Tensor:
    """Return our last layer's rows, with the earlier run's row for each class that it knew."""
    rows = ours.detach().clone()
    if theirs.shape == (len(names), *ours.shape[1:]):
        for at, name in enumerate(classes):
            rows[at] = theirs[names.index(name)] if name in names else rows[at]
    return rows
