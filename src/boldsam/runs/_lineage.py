"""The earlier runs that a run learns from: its `init` and its `teacher`."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boldsam.data import Data
from boldsam.data.internal import READING_KEYS
from boldsam.errors import InputError
from boldsam.inputs.standardization import Preprocessing
from boldsam.inputs.tables import listed
from boldsam.nn import binary_weights, boolean_weights
from boldsam.nn.internal import Bits, as_latent, digest_of_state, hard_sign
from boldsam.runs._factories import CUSTOM, is_factory, is_own
from boldsam.runs._gather import pass_again
from boldsam.runs._run import RESUME, Run, load
from boldsam.runs._settings import Settings
from boldsam.runs._sources import stored_source

ELDERS = ("init", "teacher")

_SPLIT = ("seed", "validation", "holdout")


def inherited(given: Settings, out: Path | None) -> Settings:
    """What a run takes over from its `init`, unless it is given."""
    for key in (key for key in ELDERS if key in given):
        if out and out.resolve() == Run(given[key]).path.resolve():
            raise InputError(f"{out} is the {key} run itself: choose another --out")
    if "init" not in given:
        return {}
    run = Run(given["init"])
    keys, model = list(_SPLIT), run.recipe["model"]
    if "model" not in given and is_own(model):
        mend = pass_again("model", model) if is_factory(model) else "pass it as model="
        raise InputError(f"{run.path} trained a model of your own: {mend}")
    if given.get("model", model) == model != CUSTOM:
        keys += ["model", "width", "keep", "weights_only"]
        keys += [key for key in run.recipe if key.startswith("model.")]
    source = {}
    if "data" not in given:
        keys += [*READING_KEYS, "train_size", "label_noise"]
        source["data"] = stored_source(run)
    return {key: run.recipe[key] for key in keys if key in run.recipe} | source


def elders_of(given: Settings, resumed: Run | None) -> dict[str, Run]:
    if resumed is None:
        return {key: Run(given[key]) for key in ELDERS if key in given}
    elders = {}
    for key in ELDERS:
        stored = resumed._record.get(key)
        if stored and not (key == "init" and (resumed.path / RESUME).exists()):
            elders[key] = Run(given.get(key, stored["location"]))
            if digest_of_state(elders[key]._weights()) != stored["sha256"]:
                raise InputError(f"{elders[key].path} is not the {key} that {resumed.path} had")
    return elders


def describe_elders(elders: dict[str, Run]) -> dict[str, Any]:
    return {
        key: {"location": str(run.path.absolute()), "sha256": digest_of_state(run._weights())}
        for key, run in elders.items()
    }


def warn_of_leaks(elders: dict[str, Run], recipe: Settings, data: dict[str, Any]) -> None:
    for key, run in elders.items():
        theirs = run._record["data"]
        is_same = theirs["sha256"] == data["sha256"]
        is_resized = run.recipe.get("image_size") != recipe.get("image_size")
        if not (is_same or is_resized) and theirs.get("location", 0) == data.get("location"):
            warnings.warn(
                f"the {key} run read other data from {data['location']}, or split it otherwise, so "
                "it may have trained on this run's test data",
                stacklevel=3,
            )
        other = [k for k in _SPLIT if run.recipe.get(k) != recipe.get(k)]
        if other and recipe["validation"] and is_same:
            warnings.warn(
                f"the {key} run had another {other[0]}, so it has trained on some of this run's "
                "validation data, whose scores will be too good. The test scores are not affected",
                stacklevel=3,
            )


def _require_same_columns(run: Run, data: Data) -> None:
    if data.columns and run.columns and list(data.columns) != run.columns:
        raise InputError(f"{run.path} was trained on other columns, or on these in another order")


@torch.no_grad()
def start_from(run: Run, model: nn.Module, data: Data) -> None:
    """Copies each tensor of the same name and shape. Of the weights, only the last may differ."""
    _require_same_columns(run, data)
    stored, own = run._weights(), model.state_dict(keep_vars=True)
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
    """Our rows, with theirs for each class that both have."""
    rows = ours.detach().clone()
    if theirs.shape == (len(names), *ours.shape[1:]):
        for at, name in enumerate(classes):
            rows[at] = theirs[names.index(name)] if name in names else rows[at]
    return rows


def teacher_from(
    run: Run, recipe: Settings, data: Data, student: Preprocessing, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """From a batch as the student gets it, to the teacher's logits in the student's class order."""
    _require_same_columns(run, data)
    if run.result is None:
        raise InputError(f"the teacher {run.path} has not finished: continue it with --resume")
    if run.input_shape != data.input_shape or type(run._preprocessing) is not type(student):
        raise InputError(
            f"the teacher {run.path} takes inputs of shape {list(run.input_shape)}, and this "
            f"data's are {list(data.input_shape)}: train both on one kind and size"
        )
    if unknown := [name for name in data.classes if name not in run.classes]:
        raise InputError(f"the teacher {run.path} knows no class {unknown[0]!r}")
    if is_own(run.recipe["model"]) and "teacher_model" not in recipe:
        spec = run.recipe["model"] if is_factory(run.recipe["model"]) else "package.module:factory"
        raise InputError(f"the teacher is a model of your own: {pass_again('teacher_model', spec)}")
    model, own = load(run, recipe.get("teacher_model")).to(device), run._preprocessing
    order = torch.tensor([run.classes.index(name) for name in data.classes], device=device)
    mean, std, own_mean, own_std = (
        torch.tensor(v, dtype=torch.float64).view(-1, *[1] * (len(data.input_shape) - 1))
        for v in (student.mean, student.std, own.mean, own.std)
    )
    scale, shift = std / own_std, (mean - own_mean) / own_std

    @torch.no_grad()
    def logits(x: Tensor) -> Tensor:
        x = x.to(next(model.parameters()))
        return model(x * scale.to(x) + shift.to(x))[:, order]

    return logits
