"""Exporting a run: its one model, or draws from its posterior."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from boldsam._core.checks import whole
from boldsam.data.from_recipe import DataSource
from boldsam.engine.describing import describe_graph, room_for
from boldsam.engine.exporting import ONNX_FORMATS, format_of, write_graph
from boldsam.engine.format.graph import Graph
from boldsam.engine.format.shapes import MAX_DRAWS
from boldsam.engine.plan.narrow import narrowed
from boldsam.errors import InputError
from boldsam.export.saving import graph_of, save_with_data
from boldsam.models.narrowing import keeps_bytes, narrow_reals
from boldsam.recipe import Recipe
from boldsam.recipe.completing import reals_for
from boldsam.recipe.values import is_own
from boldsam.sources.reading import READING_KEYS
from boldsam.store import (
    FILES,
    RECORD,
    OwnModel,
    StoredRun,
    describe,
    load_model,
    load_posterior,
    with_unknown,
)

_DRAWS = 8
_DIGITS = 8  # Of the background's digest, which is enough to notice a change.
_MOST_MENDED = 0.01
_MOST_TRACED = 1 << 20  # Elements of an input. A record could claim one that takes gigabytes.


def source_of(
    recipe: Recipe, sha256: str, scored: str | None = None, background_sha256: str | None = None
) -> dict[str, Any]:
    """Return what `evaluate` needs to find a packed model's test data again."""
    found = {"source": recipe.data, "sha256": sha256} | ({"scored": scored} if scored else {})
    found |= {"background_sha256": background_sha256[:_DIGITS]} if background_sha256 else {}
    return found | {key: value for key, value in recipe if key in READING_KEYS}


def source_of_run(run: StoredRun) -> dict[str, Any]:
    data, background = run.record.data, run.record.background
    return source_of(
        run.recipe, data.sha256, data.scored, background.sha256 if background else None
    )


def packed_graph(run: StoredRun, model: nn.Module) -> Graph:
    """Return the graph that `export` would write for this model of the run."""
    if graph := run.integers():
        return replace(graph, events=_events_of(run))
    return _in_floats(run, model, reals_for(run.recipe))


def _in_floats(run: StoredRun, model: nn.Module, reals: str) -> Graph:
    model = with_unknown(run, model) if run.alarm else model
    graph = graph_of(model, run.input_shape, tuple(run.classes), run.preprocessing, run.alarm)
    return narrowed(replace(graph, events=_events_of(run)), reals)


def _events_of(run: StoredRun) -> dict[str, Any] | None:
    return run.metrics.events.settings if run.metrics.events else None


def describe_run(path: Path) -> dict[str, Any]:
    """Describe a run, with its layers' shapes and its size in C if its model is built in."""
    about = describe(run := StoredRun(path))
    if is_own(run.recipe.model) or not run.is_finished or math.prod(run.input_shape) > _MOST_TRACED:
        return about
    packed = describe_graph(packed_graph(run, load_model(run, None)))
    shapes = {layer["name"]: layer["output_shape"] for layer in packed["layers"]}
    for layer in (layer for layer in about["layers"] if layer["name"] in shapes):
        layer["output_shape"] = shapes[layer["name"]]
    keys = ("flash_bytes", "ram_bytes", "instructions_on", "events")
    return about | {key: packed[key] for key in keys if key in packed}


def export_run(
    run: StoredRun,
    path: Path,
    format: str | None,
    reals: str | None,
    model: OwnModel | None,
    draws: int | None,
    data: DataSource | None,
) -> Path:
    if path.name in FILES and (path.parent / RECORD).exists():
        raise InputError(f"{path} is part of a run: export to another name")
    if (run.recipe.fault_rate or run.recipe.harden) and not run.is_finished:
        raise InputError(
            f"{run.path} trains for faults in its last epochs: finish it with --resume"
        )
    if run.recipe.background and not run.is_finished:
        raise InputError(f"{run.path} sets its threshold at its end: finish it with --resume")
    kind, format = run.recipe.posterior, format_of(path, format, reals)
    if draws is None:
        draws = run.recipe.members if "members" in run.recipe else _DRAWS * bool(kind)
    whole("draws", draws, 0, MAX_DRAWS)
    models: Any
    if draws == 0:
        models = trained = load_model(run, model)
        if run.metrics.is_integer and not reals and format not in ONNX_FORMATS:
            graph = replace(packed_graph(run, trained), data=source_of_run(run))
            return write_graph(graph, path, format, None)
        is_rounded = run.is_finished and not run.metrics.is_integer
        if run.recipe.budget and not is_rounded and keeps_bytes(trained) and reals != "float32":
            narrow_reals(trained)  # As the end of a run in floats does, so that it fits its budget.
    elif kind is None:
        raise InputError(f"{run.path} has no posterior to draw from: leave out --draws")
    elif kind == "mc-dropout" or format != "packed":
        why = (
            "mc-dropout draws masks, not weights"
            if format == "packed"
            else f"{format} has no draws"
        )
        raise InputError(f"{why}: pass --draws 0 to export the run's one set of weights")
    else:
        models = load_posterior(run, data, model).models(draws)
    example, preprocessing = torch.zeros(1, *run.input_shape), run.preprocessing
    source = source_of_run(run)
    budget = None if format in ONNX_FORMATS else run.recipe.budget
    own = _in_floats(run, models, reals or reals_for(run.recipe)) if budget else None
    size = room_for(replace(own, data=source)) if own else 0
    if budget and size > budget and run.recipe.fault_rate and not reals:
        # Widely spread values take more bits, which no plan can know before training.
        raise InputError(
            f"some values of {run.path} spread so widely that, protected, it takes {size:,} bytes "
            f"of a budget of {budget:,}: train with a budget {size - budget:,} bytes lower, or "
            "pass --reals protected to accept that size"
        )
    reals = reals or (None if format in ONNX_FORMATS else reals_for(run.recipe))
    models, thresholds = with_unknown(run, models), (_events_of(run), run.alarm)
    save_with_data(
        models, path, example, run.classes, preprocessing, format, reals, source, *thresholds
    )
    if reals == "protected" and run.recipe.fault_rate > _MOST_MENDED:
        warnings.warn(
            f"the real values' check bits hold up to a fault rate of about {_MOST_MENDED:.0%}, and "
            f"the run's is {run.recipe.fault_rate:.1%}: keep those values in better memory",
            stacklevel=3,
        )
    if budget and size > budget:
        warnings.warn(
            f"with {reals} reals, {path} is over the run's budget of {budget:,} bytes", stacklevel=3
        )
    return path
