"""Finding a model's data and graph, for its report and for its predictions."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from boldsam._core.checks import whole
from boldsam._core.files import write_atomically
from boldsam._core.spelling import listed_sources, spelt_sources
from boldsam.data import Examples
from boldsam.data.from_recipe import DataSource, is_named
from boldsam.engine.events.scoring import Heard
from boldsam.engine.format.file import encode, is_meant_as_packed, read
from boldsam.engine.format.graph import Graph
from boldsam.engine.model import PackedModel
from boldsam.errors import InputError
from boldsam.evaluation import (
    Inspection,
    Subject,
    packed_subject,
    require_unchanged,
    stored_subject,
)
from boldsam.evaluation.streams import heard_in, held_out, recordings_in
from boldsam.examples.rows import Rows, chunks
from boldsam.nn.outputs import outputs_of
from boldsam.recipe import Recipe
from boldsam.recipe.values import CUSTOM, is_own
from boldsam.report.case import Case
from boldsam.runs.devices import AUTO, usable_device, using_threads
from boldsam.runs.exporting import packed_graph, source_of_run
from boldsam.store import REPORT, Origin, OwnModel, StoredRun, is_report, load_model
from boldsam.tasks import Row, task_for

_IN_MEMORY = "the data in memory"
_WORTH_COMPILING = 10_000  # Training examples.
_CLOSE_LOGITS = 1


class _Labels(NamedTuple):
    """The column of labels in other data, and those that are normal, if not as in training."""

    column: str | None
    normal: Sequence[str]


def _loaded(run: StoredRun, model: OwnModel | None, device: str | None) -> nn.Module:
    network = load_model(run, model)
    if device is not None or not isinstance(model, nn.Module):
        network.to(usable_device(device or AUTO))
    return network


def predictions_of(run: StoredRun, data: DataSource | None, model: OwnModel | None) -> list[Row]:
    network = _loaded(run, model, None)
    subject = stored_subject(run, network, data, None, None)
    if data is None:
        require_unchanged(subject)
    return list(inspected(run, network, subject).rows())


def inspected(
    run: StoredRun, network: nn.Module, subject: Subject, tested: Any = None
) -> Inspection:
    """Inspect a run. With much data the engine runs it, as that is several times as fast."""
    data, recipe = subject.own_data, run.recipe
    is_plain = not (is_own(recipe.model) or recipe.posterior or run.record.model.weights == "float")
    is_plain &= not run.metrics.is_integer  # The engine runs such a model anyway.
    is_on_cpu = next(network.parameters()).is_cpu
    if run.alarm or not (data and len(data.train) > _WORTH_COMPILING and is_plain and is_on_cpu):
        return Inspection(subject, run, tested)
    packed = PackedModel(packed_graph(run, network), None, torch.get_num_threads())

    def outputs_for(inputs: Any) -> np.ndarray:
        parts = [packed.outputs(run.preprocessing.as_stored(own)) for own in chunks(inputs)]
        return np.concatenate(parts).astype(float)

    if tested is None and run.task.has_classes:
        outputs = outputs_for(inputs := subject.test.inputs)
        # Rounding may tip a sign. So torch decides the close calls, as it did for the run's score.
        if len(close := np.flatnonzero(np.ptp(np.sort(outputs)[:, -2:], axis=1) < _CLOSE_LOGITS)):
            outputs[close] = outputs_of(network, Rows(inputs, close), run.preprocess)
        tested = run.task.read(outputs)
    return Inspection(subject, run, tested, lambda inputs: run.task.read(outputs_for(inputs)))


def write_report(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str] | None,
    data: DataSource | None,
    model: OwnModel | None,
    *,
    examples: bool,
    label: str | None = None,
    normal: str | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Path:
    """Write the report of a run or a packed file, and return its path."""
    from boldsam.report.model_page import page_of  # Matplotlib is slow to import.

    run = None if is_meant_as_packed(path := Path(source).expanduser()) else StoredRun(path)
    usual = run.path / REPORT if run else path.with_name(f"{path.stem}-{REPORT}")
    page = usual if out is None else Path(out).expanduser()
    if page.exists() and not page.is_file():
        raise InputError(f"{page} is no ordinary file: give --out the name of an HTML file")
    if page.exists() and page.stat().st_size and not is_report(page):
        raise InputError(f"{page} exists, and is no model's report: choose another --out")
    labels = _Labels(label, Recipe(normal=normal or []).normal)
    with using_threads(None if threads is None else whole("threads", threads, 1)):
        if run:
            case = _case_of_run(run, _loaded(run, model, device), data, labels, examples)
        elif model is not None or device not in (None, AUTO, "cpu"):
            raise InputError(f"{path} is a packed file: leave out model and device")
        else:
            case = _case_of_file(path, data, labels, examples, threads)
        content = page_of(case)
    page.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(page, content)
    return page


def _short_name(source: Any) -> str:
    """Name data without the folders above it, which say nothing to whoever is sent the page."""
    if not is_named(source):
        return _IN_MEMORY
    return repr(" + ".join(Path(os.path.abspath(one)).name for one in listed_sources(source)))


def own_stream(graph: Graph, origin: Origin | None, words: Examples) -> Heard | None:
    """Run a model that listens along its test words and its test background. Others get None."""
    if graph.events is None:
        return None
    facts = graph.data or {}
    place = origin.location if origin else facts.get("background", "")
    sha256 = origin.sha256 if origin else facts.get("background_sha256", "")
    return held_out(graph, words, place, sha256, torch.get_num_threads())


def _with_data(
    case: Case, data: DataSource | None, home: str | list[str], inspect: Callable[[], Inspection]
) -> Case:
    """Add what the model makes of `data`, or else of its own at `home`, which may be absent."""
    if (recordings := recordings_in(data)) and not case.task.learns_normal:
        if case.graph is None:
            raise InputError(case.notes[-1])
        heard: Heard | None = heard_in(case.graph, recordings, torch.get_num_threads())
        return replace(case, heard=heard, is_of_recordings=True)
    try:
        inspection = inspect()
    except InputError as error:
        if data is not None:
            raise
        warnings.warn(f"{error}. The report shows what it can without the data", stacklevel=4)
        note = "The data could not be read, so this page lacks all that needs it"
        # The error may quote a cell, or name a file.
        is_safe = case.shows_examples or home == CUSTOM
        note += f": {error}." if is_safe else f". It was looked for at {spelt_sources(home)}."
        note += " If it has moved, pass its new place as --data." * (home != CUSTOM)
        return replace(case, notes=[*case.notes, note])
    subject, notes, heard = inspection.subject, list(case.notes), None
    if subject.own_data is None and data is None:
        notes.append(
            "The data has changed since the model was trained. So only test examples are shown, "
            "and the score may differ from that of the training."
        )
    if case.graph and case.graph.events and subject.own_data:
        origin = case.run.record.background if case.run else None
        if not (heard := own_stream(case.graph, origin, subject.test)):
            place = origin.location if origin else (case.graph.data or {}).get("background")
            notes.append(
                f"The background at {place} is gone or has changed, so none of it plays here."
            )
    return replace(case, inspection=inspection, classes=subject.classes, heard=heard, notes=notes)


def _case_of_run(
    run: StoredRun, network: nn.Module, data: DataSource | None, labels: _Labels, examples: bool
) -> Case:
    notes, graph, size = [], None, None
    if not run.is_finished:
        notes.append(
            f"This run has not finished: these are the figures after epoch "
            f"{len(run.metrics.epochs)}. Continue it with --resume."
        )
    try:
        facts = source_of_run(run)
        size = len(encode(graph := replace(packed_graph(run, network), data=facts)))
    except InputError as error:
        notes.append(
            f"The model cannot be exported, so its needs on a device are unknown: {error}."
        )
    name, source = run.path.absolute().name, _short_name(run.recipe.data if data is None else data)
    case = Case(
        name, source, run.task, run.classes, run, graph, size, notes, shows_examples=examples
    )
    return _with_data(
        case,
        data,
        run.record.data.location or run.recipe.data,
        lambda: inspected(
            run, network, stored_subject(run, network, data, labels.column, None, labels.normal)
        ),
    )


def _case_of_file(
    path: Path, data: DataSource | None, labels: _Labels, examples: bool, threads: int | None
) -> Case:
    facts = (graph := read(path)).data or {}
    source = _short_name(facts.get("source") if data is None else data)
    task, size = task_for(facts.get("task")).armed(graph.alarm), path.stat().st_size
    classes = graph.classes or ()
    case = Case(path.name, source, task, classes, None, graph, size, [], shows_examples=examples)
    return _with_data(
        case,
        data,
        facts.get("source", CUSTOM),
        lambda: Inspection(packed_subject(path, data, labels.column, threads, labels.normal), None),
    )
