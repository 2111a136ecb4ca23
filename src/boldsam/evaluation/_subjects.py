"""A run or a packed file as something to score, with the test examples for it."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from boldsam import engine, metrics
from boldsam._core.spelling import dataset_name, listed_sources
from boldsam.bayes import Posterior
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import DataSource, reading_in
from boldsam.engine.model import facts_of
from boldsam.errors import InputError
from boldsam.evaluation._sources import Origin, Scored, examples_for
from boldsam.inputs.images.standardization import WindowScaling
from boldsam.inputs.kinds import IMAGES, kind_for
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables._coded_rows import as_stored, warn_of_new_words
from boldsam.inputs.tables.encoding import UNKNOWN, Encoding
from boldsam.nn.outputs import outputs_of
from boldsam.recipe import Recipe
from boldsam.recipe.settings import stored_recipe
from boldsam.recipe.values import CUSTOM
from boldsam.sources.frames import holds_rows
from boldsam.sources.table import listed
from boldsam.store import StoredRun, load_posterior
from boldsam.tasks import Task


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
    posterior: Posterior | None = None


def _origin(
    source: str | list[str] | None,
    sha256: str,
    recipe: Recipe,
    shape: tuple[int, ...],
    preprocessing: Preprocessing,
) -> Origin:
    reading = reading_in(recipe, preprocessing)
    fitting = reading._replace(test_groups=())
    if isinstance(preprocessing, LogMel):
        sound = preprocessing.rate, preprocessing.samples
        return Origin(source, sha256, reading, fitting._replace(like=shape, sound=sound))
    if kind_for(preprocessing) is IMAGES:
        return Origin(source, sha256, reading, fitting._replace(like=shape))
    known: dict[str, Any] = {"columns": tuple(preprocessing.columns or ()) or None}
    if isinstance(preprocessing, Encoding):
        known["words"] = tuple(preprocessing.words)
    if isinstance(preprocessing, WindowScaling) and preprocessing.columns:
        known |= {"window": shape[0], "hop": preprocessing.hop, "clock": preprocessing.clock}
    return Origin(source, sha256, reading._replace(**known), fitting._replace(**known))


def stored_subject(
    run: StoredRun,
    model: nn.Module,
    source: DataSource | None,
    label: str | None,
    draws: int | None,
) -> Subject:
    if draws is not None and not run.recipe.posterior:
        raise InputError(f"{run.path} has no posterior to draw from: leave out draws")
    data, recipe = run.record.data, run.recipe | {"label": label or run.recipe.label}
    origin = _origin(data.location, data.sha256, recipe, run.input_shape, run.preprocessing)
    origin = origin._replace(scored=data.scored, marks=run.marks())
    scored = examples_for(run.source if source is None else source, origin)
    test = _in_classes(run.classes, _recoded(scored, run.preprocessing), run.path)
    posterior = load_posterior(run, scored.own, model) if recipe.posterior else None

    def predict(inputs: np.ndarray) -> Any:
        if posterior is None:
            return run.task.read(outputs_of(model, inputs, run.preprocess))
        count = recipe.draws if draws is None else draws
        return posterior.predict(inputs, count, preprocess=run.preprocess)

    known = run.task, run.preprocessing, run.input_shape, run.classes
    return Subject(predict, *known, origin, recipe.data, test, scored.own, posterior)


def packed_subject(
    path: Path, given: DataSource | None, label: str | None, threads: int | None = None
) -> Subject:
    packed = engine.load(path, threads=threads)
    classes, preprocessing, stored, task = facts_of(packed)
    facts = dict(stored or {"source": CUSTOM, "sha256": ""})
    source, sha256, shape = facts.pop("source"), facts.pop("sha256"), packed.input_shape
    kept = facts.pop("scored", None)
    if given is None and source == CUSTOM:
        raise InputError(f"{path} does not name its data: pass --data")
    # A file that is handed round keeps the path as it was typed, and not the trainer's folders.
    for one in listed_sources(source) if given is None else ():
        if not (dataset_name(one) or Path(one).expanduser().exists()):
            raise InputError(f"{path} was trained on {one}, which is not here: pass --data")
    recipe = stored_recipe(facts | {"label": label or facts.get("label")})
    origin, kind = _origin(source, sha256, recipe, shape, preprocessing), kind_for(preprocessing)
    scored = examples_for(source if given is None else given, origin._replace(scored=kept))
    kind.checked(scored.examples.inputs, shape, path, preprocessing)
    if packed.classes is None and len(classes) == len(scored.classes):
        classes = scored.classes
    known = task, preprocessing, shape, classes
    test = _in_classes(classes, _recoded(scored, preprocessing), path)

    def predict(inputs: Any) -> Any:
        return task.packed_prediction(packed, as_stored(inputs, preprocessing))

    return Subject(predict, *known, origin, source, test, scored.own)


def _recoded(scored: Scored, encoding: Preprocessing) -> Scored:
    """Other data numbers its words in its own way."""
    if scored.own is not None or not isinstance(encoding, Encoding):
        return scored
    if encoding.words.keys() != (categories := scored.categories or {}).keys():
        raise InputError("the data has words in other columns than the model: pass its path")
    rows = np.array(scored.examples.inputs)
    for name, codes in encoding.words.items():
        column, words = rows[:, encoding.names.index(name)], categories[name]
        theirs = column[is_word := ~np.isnan(column)].astype(int)
        column[is_word] = np.array([codes.get(word, UNKNOWN) for word in words])[theirs]
        warn_of_new_words(name, [words[at] for at in np.unique(theirs) if words[at] not in codes])
    return scored._replace(examples=Examples(rows, scored.examples.labels))


def _in_classes(classes: list[str], scored: Scored, owner: Path) -> Examples:
    if (scored.examples.labels.dtype.kind == "f") != (len(classes) == 1):
        raise InputError(f"{owner} and this data differ in their task: pass the data's path")
    if len(classes) == 1:
        return scored.examples
    outputs, test = {name: index for index, name in enumerate(classes)}, scored.examples
    unknown = [
        scored.classes[i] for i in np.unique(test.labels) if scored.classes[i] not in outputs
    ]
    if not unknown:
        translation = np.array([outputs.get(name, -1) for name in scored.classes])
        return Examples(test.inputs, translation[test.labels])
    # IDX files number their classes, and the same data set by name has words for them.
    if scored.own is not None:
        return test
    raise InputError(f"{owner} knows no class {unknown[0]!r}: its classes are {listed(classes)}")


def foreign_inputs(source: DataSource, subject: Subject) -> np.ndarray:
    shape, fitted, kind = (
        subject.input_shape,
        subject.preprocessing,
        kind_for(subject.preprocessing),
    )
    if fitted.columns and isinstance(source, str | os.PathLike) and holds_rows(Path(source)):
        return np.stack(list(kind.examples(source, shape, fitted)))  # With no labels.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the data has no test part")
        foreign = subject.origin._replace(source=None, marks=())
        inputs = examples_for(source, foreign).examples.inputs
    if not kind.holds(inputs):
        return inputs  # The model says what is wrong with these.
    return np.stack(list(kind.examples(inputs, shape, fitted)))


def auroc_against(familiar: metrics.Prediction, foreign: metrics.Prediction) -> dict[str, float]:
    names = ("entropy", "epistemic") if familiar.draws > 1 else ("entropy",)
    return {name: metrics.auroc(getattr(familiar, name), getattr(foreign, name)) for name in names}
