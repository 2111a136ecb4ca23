"""The steps of a run whose model learns normal examples alone. It is fitted, and has no epochs."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from boldsam import store
from boldsam._core.text import listed
from boldsam.data import Data, Examples
from boldsam.data.one_class import refuse_columns_of_labels
from boldsam.engine.format.file import encode
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of, unread
from boldsam.inputs.kinds import kind_of, refuse_other_keys
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.distance import Distance, Size
from boldsam.recipe import Recipe
from boldsam.recipe.values import share
from boldsam.runs._recording import data_record
from boldsam.runs.build import OwnParts
from boldsam.runs.devices import using_threads
from boldsam.runs.plan import NO_PLACE, Plan
from boldsam.sources.normal import UNLABELLED, are_faults, normal_classes
from boldsam.sources.reading import READING_KEYS
from boldsam.splits.division import divided
from boldsam.tasks import task_for
from boldsam.tasks.alarm import Alarm, require_enough, threshold_for
from boldsam.training import anomaly
from boldsam.training.centres import (
    excess_of,
    fitted_distance,
    rounding_of,
    sizes_within,
)

_OUTPUTS = ("score",)
_USUAL_BYTES, _BYTES_A_FEATURE = 16_384, 128  # Without a budget, whichever gives more.
_MOST_FEATURES, _FEWEST_EXAMPLES = 2048, 10
_FEW_FEATURES = 12
_USED = {*READING_KEYS, *NO_PLACE, "data", "budget", "ram", "false_alarms", "front_end"}
_USED |= {"drift", "instructions", "target", "time_axis", "seed", "train_size", "threads", "device"}
_REFUSED = ("unknown", "init", "teacher", "posterior", "holdout", "fault_rate", "background")


def anomaly_recipe(given: Recipe, own: OwnParts, callbacks: Sequence[Any]) -> Recipe:
    """Return the settings that such a run uses. It refuses those that promise what it cannot do."""
    refused = [key for key in _REFUSED if getattr(given, key)]
    refused += [key for key, part in own._asdict().items() if part is not None]
    if refused or callbacks:
        raise InputError(f"{(*refused, 'a callback')[0]} is not for anomaly: leave it out")
    if not isinstance(given.false_alarms, str | None):
        raise InputError(
            "for anomaly, false_alarms is a share of the normal examples, and needs a percent "
            f"sign: such as {min(given.false_alarms, 50):g}%"
        )
    if unused := [key for key, _ in given if key not in (*_USED, "gradients")]:
        warnings.warn(f"an anomaly model does not use {', '.join(unused)}", stacklevel=4)
    stored = {key: getattr(given, key) for key in ("data", "copies", "reader", "seed", "drift")}
    kept = {key: value for key, value in given if key in _USED} | {"device": "cpu"}
    return Recipe(**{"false_alarms": "1%", "threads": 1} | stored | kept)


def train_anomaly(
    given: Recipe, data: Data, out: Path | None, is_on_disk: bool, quiet: bool
) -> Path:
    """Choose the front end and the size, fit the model and its threshold, and store the run."""
    refuse_other_keys(kind := kind_of(data, given), given)
    recipe = given | NO_PLACE | {"time_axis": kind.defaults(given, data, {}).get("time_axis")}
    alarm = Alarm(np.pi, share(recipe.false_alarms), normal_classes(data.classes, recipe.normal))
    refuse_columns_of_labels(data, recipe.categorical)
    split = divided(data, recipe | {"validation": 0.0})
    normal = unread(data.train, np.sort(split.train))
    rivals = kind.front_ends_for_anomalies(data, normal, recipe)
    require_enough(len(normal), alarm.rate, "normal ones beside the test part", "Record more")
    if len(normal) < _FEWEST_EXAMPLES:
        raise InputError(
            f"too few normal examples: {len(normal)}, where {_FEWEST_EXAMPLES} are needed"
        )
    plan = Plan(recipe, data, digest_of(data), split, rivals[0][0], (), {})
    with using_threads(recipe.threads), torch.random.fork_rng(devices=[]):
        choices = _choices(plan, rivals, normal, alarm)
        choice, aurocs = anomaly.best_choice(choices, kind, normal, recipe)
        plan = _behind(plan, choice.front_end)
        model, held_out, drift = _fitted(plan, choice, normal, alarm)
        threshold = threshold_for(held_out.scores, alarm.rate, rounding_of(model))
        alarm = replace(alarm, threshold=threshold)
        features = anomaly.features_of(choice.front_end, plan.test.inputs)
        scores = anomaly.scores_of(model, features)
    task, is_fault = (
        task_for(recipe.task).armed(alarm),
        are_faults(data.classes, alarm.normal or (), False),
    )
    result = task.scores(task.read(scores[:, None]), is_fault[plan.test.labels])
    if (
        data.clock
        and "column" in data.clock
        and len(plan.input_shape) == data.train.inputs.ndim - 1 == 1
    ):
        warnings.warn(
            "each row is judged by itself: for vibration, pass --window ROWS", stacklevel=4
        )
    for line in () if quiet else _in_words(plan, model, alarm, aurocs, drift, held_out.is_lone):
        print(line, file=sys.stderr)
    with store.locked(out or store.unused_folder(recipe)) as folder:
        if not given.overwrite:
            store.refuse_existing(folder.path)
        folder.start(_record(plan, model, is_on_disk), split)
        folder.write_recipe(recipe)
        folder.finish(model, None, store.Metrics(epochs=[], test=result, alarm=alarm))
    return folder.path


def _behind(plan: Plan, front_end: Preprocessing) -> Plan:
    shape = front_end(plan.data.train.inputs[:1]).shape[1:]
    return replace(plan, preprocessing=front_end, input_shape=shape)


def _choices(
    plan: Plan, rivals: list[list[Preprocessing]], normal: Examples, alarm: Alarm
) -> list[anomaly.Choice]:
    """Return each rival's first form that can fit, with the size that fills the budget."""
    recipe, found, excesses = plan.recipe, [], []
    for forms in rivals:
        for own in (_behind(plan, form) for form in forms):
            if (count := int(np.prod(own.input_shape))) > _MOST_FEATURES:
                continue
            some = anomaly.features_of(own.preprocessing, normal.inputs[:_FEWEST_EXAMPLES])
            smallest = own.file_of(fitted_distance(some, Size(count, 0, 2), 0), _OUTPUTS, alarm)
            if excess := excess_of(smallest, recipe):
                excesses.append(excess)
                continue
            room = max(_USUAL_BYTES, _BYTES_A_FEATURE * count)
            room = recipe.budget - len(encode(smallest)) + 6 * count if recipe.budget else room
            size = next(sizes_within(room, count, len(normal)))
            found.append(anomaly.Choice(own.preprocessing, size, room))
            break
    if found:
        return found
    if not excesses:
        raise InputError(f"an anomaly model takes up to {_MOST_FEATURES:,} inputs: leave some out")
    key, need = min(excesses)
    raise InputError(
        f"{key} = {getattr(recipe, key):,} is too small: the smallest model for this data takes "
        f"{need:,}. Pass --{key} {need} or more"
    )


def _fitted(
    plan: Plan, choice: anomaly.Choice, normal: Examples, alarm: Alarm
) -> tuple[Distance, anomaly.HeldOut, np.ndarray]:
    """Return the largest model that fits, each example's held-out score, and any drift."""
    own, seed = choice.front_end, plan.recipe.seed
    features, overlap = (
        anomaly.features_of(own, normal.inputs),
        own.overlap(normal.inputs.shape[1:]),
    )
    drift = plan.recipe.drift * anomaly.drift_of(
        features, normal.labels, own.may_drift(choice.size.features), overlap
    )
    if drift.any() and choice.size.features <= _FEW_FEATURES:
        # Among few features the centres lie so close that even a scaled drift would stand out.
        fit = partial(fitted_distance, size=choice.size, seed=seed, drift=drift)
        usual = np.median(anomaly.held_out(fit, features, normal, overlap).scores)
        drift /= np.clip(usual * choice.size.features, 1e-4, 1) ** 0.5
    for size in sizes_within(choice.room, choice.size.features, len(normal)):
        model = fitted_distance(features, size, seed, drift)
        if not excess_of(plan.file_of(model, _OUTPUTS, alarm), plan.recipe):
            fit = partial(fitted_distance, size=size, seed=seed, drift=drift)
            return model, anomaly.held_out(fit, features, normal, overlap), drift
    raise InputError("the smallest model for this data only just fails to fit: raise --budget")


def _in_words(
    plan: Plan,
    model: Distance,
    alarm: Alarm,
    aurocs: list[float],
    drift: np.ndarray,
    is_lone: np.ndarray,
) -> list[str]:
    own, labels = plan.preprocessing, [name for name in alarm.normal or () if name != UNLABELLED]
    lines = plan.kind.in_words(plan.data, own, plan.recipe)
    if aurocs:
        lines.append(
            f"That is the best of {len(aurocs)} front ends at telling held-out stretches from "
            f"copies with made-up faults: AUROC {max(aurocs):.3f}, and the worst {min(aurocs):.3f}."
        )
    if drifting := [
        *dict.fromkeys(np.array(own.feature_names(plan.input_shape))[drift > 0].tolist())
    ]:
        lines.append(f"These drift in the normal data, and may drift further: {listed(drifting)}.")
    if is_lone.any():
        lines.append(
            f"{is_lone.sum():,} examples are of states that occur at one time only. Record those "
            "again, so that the threshold allows for how they vary from day to day."
        )
    lines.append(
        f"The model has {model.size.centres:,} centres of {model.size.features:,} features, from "
        f"{len(plan.train):,} normal examples{f' of {listed(labels)}' * bool(labels)}. Its "
        f"threshold is {alarm.threshold:.4g}, which {100 * alarm.rate:g}% exceed when held out."
    )
    return lines


def _record(plan: Plan, model: Distance, is_on_disk: bool) -> store.RunRecord:
    reals = sum(parameter.numel() for parameter in model.parameters())
    return store.RunRecord(
        recipe=plan.recipe.to_dict(),
        data=data_record(plan, _OUTPUTS, len(plan.train), is_on_disk),
        model=store.ModelRecord(weights="float", bits=0, real_parameters=reals),
        standardization=plan.preprocessing,
        environment=store.describe_environment(torch.device("cpu")) | {"processes": 1},
    )
