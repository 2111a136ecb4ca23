"""`k = "search"`: train once for each radius of a grid, and keep the best on validation data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from boldsam.nn import boolean_weights
from boldsam.nn.internal import read_state, restore_weights, stored_weights, write_state
from boldsam.optim.internal import bits_at
from boldsam.runs._folder import History, RunFolder
from boldsam.runs._loop import Trainer
from boldsam.runs._methods import K_GRID, build_optimizer
from boldsam.runs._run import CHECKPOINT, SEARCH

_MEASURES = ("validation_accuracy", "validation_nll", "train_accuracy", "sharpness")


def _first_weights(scratch: Path, model: nn.Module) -> dict[str, Any]:
    scratch.mkdir(exist_ok=True)
    if not (path := scratch / "start.safetensors").exists():
        write_state(path, stored_weights(model))
    return read_state(path)


def search_radius(
    trainer: Trainer, folder: RunFolder, train_epochs: Callable[[Trainer, RunFolder], History]
) -> tuple[History, list[dict[str, Any]]]:
    """Leaves the winner in the model, and returns its history and a row for each radius.

    Each radius has its own folder, from which it resumes, and none is scored on test data.
    """
    model, scratch, on_first = trainer.model, folder.path / SEARCH, trainer.world.on_first
    start = on_first(partial(_first_weights, scratch, model))
    n = sum(weight.numel() for weight in boolean_weights(model).values() if weight.requires_grad)
    histories = {}
    for k in sorted({bits_at(share, 0, n) for share in K_GRID}):
        restore_weights(model, start)
        recipe = trainer.recipe | {"k": k}
        candidate = replace(trainer, recipe=recipe, optimizer=build_optimizer(model, recipe))
        on_first(partial((scratch / str(k)).mkdir, exist_ok=True))
        histories[k] = train_epochs(candidate, RunFolder(scratch / str(k), trainer.world))
    rows = [{"k": k} | {key: h[-1][key] for key in _MEASURES} for k, h in histories.items()]
    best = max(rows, key=lambda row: (row["validation_accuracy"], -row["validation_nll"]))["k"]
    restore_weights(model, on_first(partial(read_state, scratch / str(best) / CHECKPOINT))["model"])
    return histories[best], [row | {"chosen": row["k"] == best} for row in rows]
