"""Opening a run or a packed file for scoring, together with its test examples."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from boldsam import engine, metrics
from boldsam._core.spelling import dataset_name, listed_sources
from boldsam._core.text import listed
from boldsam.bayes import Posterior
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import DataSource
from boldsam.data.options import reading_in
from boldsam.engine.model import alarm_of, facts_of
from boldsam.errors import InputError
from boldsam.evaluation._sources import Origin, Scored, examples_for
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.distance import Doubting, doubted_prediction
from boldsam.models.integers import predictor
from boldsam.nn.outputs import outputs_of
from boldsam.recipe import Recipe
from boldsam.recipe.settings import stored_recipe
from boldsam.recipe.values import CUSTOM
from boldsam.sources.frames import holds_rows
from boldsam.sources.normal import are_faults
from boldsam.store import StoredRun, load_posterior, with_unknown
from boldsam.tasks import Task
from boldsam.tasks.alarm import Alarm


class Subject(NamedTuple):
    predict: Callable[[np.ndarray], Any]
    task: Task
    preprocessing: Preprocessing
    input_shape: tuple[int, ...]
    classes: list[str]
    origin: Origin
    named: str | list[str]  # Its own data, as that was given.
    test: Examples
    own_data: Data | None  # If the test examples are those of the data that it was trained on.
    scored: Scored  # The test examples as they were read.
    posterior: Posterior | None = None
    unseen: Examples | None = None  # Test examples of classes that a model with `unknown` lacks.


def _origin(
    source: str | list[str] | None,
    sha256: str,
    recipe: Recipe,
    shape: tuple[int, ...],
    preprocessing: Preprocessing,
) -> Origin:
    reading = reading_in(recipe, preprocessing)
    fitting = preprocessing.fitting(reading, shape)
    home = fitting if preprocessing.columns else reading  # Its columns are not chosen anew.
    return Origin(source, sha256, preprocessing, home, fitting._replace(test_groups=()))


def stored_subject(
    run: StoredRun,
    model: nn.Module,
    source: DataSource | None,
    label: str | None,
    draws: int | None,
    normal: Sequence[str] = (),
) -> Subject:
    if draws is not None and not run.recipe.posterior:
        raise InputError(f"{run.path} has no posterior to draw from: leave out draws")
    data, recipe = run.record.data, run.recipe | {"label": label or run.recipe.label}
    recipe |= {"normal": list(normal)} if normal else {}
    origin = _origin(data.location, data.sha256, recipe, run.input_shape, run.preprocessing)
    origin = origin._replace(scored=data.scored, marks=run.marks())
    scored = examples_for(run.source if source is None else source, origin)
    kept, unseen = _by_alarm(_recoded(scored, run.preprocessing), run.alarm, run.classes, normal)
    test = _in_classes(run.task, run.classes, kept, run.path)
    doubting = with_unknown(run, model) if run.alarm else None
    posterior = load_posterior(run, scored.own, model) if recipe.posterior else None
    in_integers = predictor(graph, run.task) if (graph := run.integers()) else None

    def predict(inputs: np.ndarray) -> Any:
        if run.alarm and isinstance(doubting, Doubting):
            axis = run.preprocessing.channel_axis
            return doubted_prediction(doubting, run.alarm, inputs, run.preprocess, axis)
        if in_integers:
            return in_integers(inputs)
        if posterior is None:
            return run.task.read(outputs_of(model, inputs, run.preprocess))
        count = recipe.draws if draws is None else draws
        return posterior.predict(inputs, count, preprocess=run.preprocess)

    known = run.task, run.preprocessing, run.input_shape, run.classes
    return Subject(
        predict, *known, origin, recipe.data, test, scored.own, scored, posterior, unseen
    )


def packed_subject(
    path: Path,
    given: DataSource | None,
    label: str | None,
    threads: int | None = None,
    normal: Sequence[str] = (),
) -> Subject:
    packed = engine.load(path, threads=threads)
    classes, preprocessing, stored, task = facts_of(packed)
    facts = dict(stored or {"source": CUSTOM, "sha256": ""})
    source, sha256, shape = facts.pop("source"), facts.pop("sha256"), packed.input_shape
    kept, _ = facts.pop("scored", None), facts.pop("background_sha256", None)
    if given is None and source == CUSTOM:
        raise InputError(f"{path} does not name its data: pass --data")
    # A file that is handed round keeps the path as it was typed, and not the trainer's folders.
    for one in listed_sources(source) if given is None else ():
        if not (dataset_name(one) or Path(one).expanduser().exists()):
            raise InputError(f"{path} was trained on {one}, which is not here: pass --data")
    recipe = stored_recipe(facts | {"label": label or facts.get("label")})
    recipe |= {"normal": list(normal)} if normal else {}
    origin = _origin(source, sha256, recipe, shape, preprocessing)
    scored = examples_for(source if given is None else given, origin._replace(scored=kept))
    preprocessing.checked(scored.examples.inputs, shape, path)
    if packed.classes is None and len(classes) == len(scored.classes):
        classes = scored.classes
    known = task, preprocessing, shape, classes
    own, unseen = _by_alarm(_recoded(scored, preprocessing), alarm_of(packed), classes, normal)
    test = _in_classes(task, classes, own, path)

    def predict(inputs: Any) -> Any:
        return task.packed_prediction(packed, preprocessing.as_stored(inputs))

    return Subject(predict, *known, origin, source, test, scored.own, scored, unseen=unseen)


def _recoded(scored: Scored, own: Preprocessing) -> Scored:
    """Number the words of other data as the model numbers them."""
    if scored.own is not None:
        return scored
    inputs = own.translated(scored.examples.inputs, scored.categories or {})
    return scored._replace(examples=replace(scored.examples, inputs=inputs))


def _by_alarm(
    scored: Scored, alarm: Alarm | None, classes: list[str], normal: Sequence[str]
) -> tuple[Scored, Examples | None]:
    """Label an anomaly model's faults 1.0, or set aside the classes that are unknown to a model."""
    examples = scored.examples
    if alarm is None or examples.labels.dtype.kind == "f":
        return scored, None
    if alarm.normal is not None:
        is_fault = are_faults(scored.classes, normal or alarm.normal, bool(normal))
        return scored._replace(
            examples=replace(examples, labels=is_fault[examples.labels] * 1.0)
        ), None
    is_unseen = ~np.isin(scored.classes, classes)[examples.labels]
    if scored.own is not None or not is_unseen.any():
        return scored, None
    if is_unseen.all():
        raise InputError("the model knows none of this data's classes: pass it as --ood")
    return scored._replace(examples=examples.take(~is_unseen)), examples.take(is_unseen)


def _in_classes(task: Task, classes: list[str], scored: Scored, owner: Path) -> Examples:
    """Return the examples with their labels numbered as the model numbers its classes."""
    if (scored.examples.labels.dtype.kind == "f") == task.has_classes:
        raise InputError(f"{owner} and this data differ in their task: pass the data's path")
    if not task.has_classes:
        return scored.examples
    outputs, test = {name: index for index, name in enumerate(classes)}, scored.examples
    unknown = [
        scored.classes[i] for i in np.unique(test.labels) if scored.classes[i] not in outputs
    ]
    if not unknown:
        translation = np.array([outputs.get(name, -1) for name in scored.classes])
        return replace(test, labels=translation[test.labels])
    # IDX files number their classes, and the same data set by name has words for them.
    if scored.own is not None:
        return test
    raise InputError(f"{owner} knows no class {unknown[0]!r}: its classes are {listed(classes)}")


def foreign_inputs(source: DataSource, subject: Subject) -> np.ndarray:
    shape, fitted = subject.input_shape, subject.preprocessing
    if fitted.columns and isinstance(source, str | os.PathLike) and holds_rows(Path(source)):
        return np.stack(list(fitted.examples(source, shape)))  # With no labels.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the data has no test part")
        foreign = subject.origin._replace(source=None, marks=())
        inputs = examples_for(source, foreign).examples.inputs
    if not fitted.holds(inputs):
        return inputs  # The model says what is wrong with these.
    return np.stack(list(fitted.examples(inputs, shape)))


def auroc_against(familiar: metrics.Prediction, foreign: metrics.Prediction) -> dict[str, float]:
    names = ("entropy", "epistemic") if familiar.draws > 1 else ("entropy",)
    return {name: metrics.auroc(getattr(familiar, name), getattr(foreign, name)) for name in names}
