"""Finding what a run learns from beside its data: earlier runs, and unlabelled examples."""

from pathlib import Path

import numpy as np

from boldsam._core.spelling import listed_sources, location_of
from boldsam.data import Data
from boldsam.data.unlabelled import digest_of_inputs, read_unlabelled
from boldsam.errors import InputError
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.migrations.recipes import outdated_keys
from boldsam.migrations.splits import marks_again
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
        given = Recipe(**run.preprocessing.required_keys(run.recipe.reader) | given.to_dict())
        if run.task.learns_normal:
            raise InputError(f"{run.path} is an anomaly model, which cannot be the {role} of a run")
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
        keys += ["model", "width", "stages", "time_axis", "front_end", "weights_only"]
        keys += [] if given.posterior else ["budget", "ram", "instructions", "target"]
        keys += [key for key in stored if key.startswith("model.")]
        # Its layers that stayed real do so here too. Its choice of an epoch was its own.
        layers = [stored["keep"]] if isinstance(stored.get("keep"), str) else stored.get("keep", [])
        layers = [name for name in layers if name != "best" or not run.metrics.kept_epoch]
        if is_factory(model) and layers and given.keep in EPOCH_WORDS:
            own["keep"] = [*layers, *[given.keep] * ("keep" in given)]
    if "data" not in given:
        # An older run's rules for tables and series would bring their leaks into this one.
        is_read_anew = run.columns or run.recipe.time_axis
        dropped = outdated_keys(run.recipe.reader) if is_read_anew else set()
        keys += [*({*READING_KEYS} - dropped), "train_size", "label_noise"]
        own["data"] = run.source
    elif given.data != CUSTOM:
        keys += _reading_keys_for(given, run)
    keys += ["task", *["unknown"] * (not given.posterior)]
    return Recipe(**{key: stored[key] for key in keys if key in stored} | own)


def _reading_keys_for(given: Recipe, run: StoredRun) -> set[str]:
    """Name the keys for reading data that a run takes over from `init` when it is given data."""
    keys = {*READING_KEYS} - outdated_keys(run.recipe.reader)
    theirs = listed_sources(run.record.data.location or run.recipe.data)
    if {*theirs} & {*listed_sources(location_of(given.data))}:
        return keys
    if any(key in given for key in keys):  # The other data is laid out in a way of its own.
        return set()
    return keys - {"test_groups"} if run.columns else keys & {"image_size", "grey", "window"}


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
    """Return the hashes of the examples that these runs trained on, with the init run's last."""
    marks: list[Marks] = []
    for role, run in reversed(runs.items()):
        marks += run.marks() if run.record.data.has_split else marks_again(role, run, data, recipe)
    return marks
