"""Exporting a run: its one model, or draws from its posterior."""

from pathlib import Path

import torch

from boldsam._core.checks import whole
from boldsam.engine.internal import MAX_DRAWS
from boldsam.errors import InputError
from boldsam.export.internal import format_of, save_with_data
from boldsam.runs._run import FILES, RECORD, DataSource, OwnModel, Run, load

_DRAWS = 8


def export_run(
    run: Run,
    path: Path,
    format: str | None,
    model: OwnModel | None,
    draws: int | None,
    data: DataSource | None,
) -> Path:
    if path.name in FILES and (path.parent / RECORD).exists():
        raise InputError(f"{path} is part of a run: export to another name")
    kind, format = run.recipe.get("posterior"), format_of(path, format)
    if draws is None:
        draws = run.recipe.get("members", _DRAWS) if kind else 0
    whole("draws", draws, 0, MAX_DRAWS)
    models: object
    if draws == 0:
        models = load(run, model)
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
        models = run.posterior(data=data, model=model).models(draws)
    example, preprocessing = torch.zeros(1, *run.input_shape), run._record["standardization"]
    source = {"source": run.recipe["data"], "sha256": run._record["data"]["sha256"]}
    source |= {
        key: run.recipe[key] for key in ("image_size", "label", "group") if key in run.recipe
    }
    return save_with_data(models, path, example, run.classes, preprocessing, format, source)
