"""Exporting a run: its one model, or draws from its posterior."""

from dataclasses import asdict
from pathlib import Path

import torch

from boldsam._core.checks import whole
from boldsam.data.internal import DataSource
from boldsam.engine.internal import MAX_DRAWS
from boldsam.errors import InputError
from boldsam.export.internal import format_of, save_with_data
from boldsam.store import FILES, RECORD, OwnModel, StoredRun, load_model, load_posterior

_DRAWS = 8


def export_run(
    run: StoredRun,
    path: Path,
    format: str | None,
    model: OwnModel | None,
    draws: int | None,
    data: DataSource | None,
) -> Path:
    if path.name in FILES and (path.parent / RECORD).exists():
        raise InputError(f"{path} is part of a run: export to another name")
    kind, format = run.recipe.posterior, format_of(path, format)
    if draws is None:
        draws = run.recipe.members if "members" in run.recipe else _DRAWS * bool(kind)
    whole("draws", draws, 0, MAX_DRAWS)
    models: object
    if draws == 0:
        models = load_model(run, model)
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
    example, preprocessing = torch.zeros(1, *run.input_shape), asdict(run.preprocessing)
    source = {"source": run.recipe.data, "sha256": run.record.data.sha256}
    source |= {
        k: getattr(run.recipe, k)
        for k in ("image_size", "label", "group", "copies")
        if k in run.recipe
    }
    return save_with_data(models, path, example, run.classes, preprocessing, format, source)
