"""`k = "search"`: train once for each radius of a grid, and keep the best on validation data."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from boldsam.nn import boolean_weights
from boldsam.nn.checkpoint import restore_weights, stored_weights
from boldsam.nn.tensors import read_state, write_state
from boldsam.optim.methods import build_optimizer
from boldsam.optim.radius import bits_in
from boldsam.recipe.presets import K_GRID
from boldsam.store import History, RunFolder
from boldsam.training._callback import Callback, State
from boldsam.training.loop import Trainer


def _first_weights(scratch: Path, model: nn.Module) -> dict[str, Any]:
    """Return the weights that every trial starts from, which the first call saves in `scratch`."""
    scratch.mkdir(exist_ok=True)
    if not (path := scratch / "start.safetensors").exists():
        write_state(path, stored_weights(model))
    return read_state(path)


def search_radius(
    trainer: Trainer,
    folder: RunFolder,
    own: Sequence[Callback],
    fit: Callable[[Trainer, RunFolder], State],
) -> tuple[State, History]:
    """Train once for each radius, and leave the weights that validate best in the model.

    It returns the winner's state, and a row of figures for each radius. Each radius has its own
    folder, from which it resumes, and none is scored on test data.
    """
    model, on_first = trainer.model, trainer.world.on_first
    start = on_first(partial(_first_weights, folder.trials, model))
    n = sum(weight.numel() for weight in boolean_weights(model).values() if weight.requires_grad)
    task, unused = trainer.task, [copy.deepcopy(callback.state_dict()) for callback in own]
    measures = [f"validation_{name}" for name in task.epoch_scores[:2]]
    measures += [f"train_{task.step_score}", "sharpness"]
    rows, best = [], None
    for k in sorted({bits_in(share, n) for share in K_GRID}):
        restore_weights(model, start)
        for callback, at_first in zip(own, unused, strict=True):
            callback.load_state_dict(copy.deepcopy(at_first))
        recipe, place = trainer.recipe | {"k": k}, folder.trials / str(k)
        candidate = replace(trainer, recipe=recipe, optimizer=build_optimizer(model, recipe))
        on_first(partial(place.mkdir, exist_ok=True))
        state = fit(candidate, RunFolder(place))
        kept = state.history[(state._kept_epoch or 0) - 1]
        rows.append({"k": k} | {key: kept[key] for key in measures})
        merit = task.merit(kept, "validation_")
        if best is None or merit > best[0]:
            best = merit, state, copy.deepcopy(stored_weights(model))
    assert best is not None
    _, state, weights = best
    restore_weights(model, weights)
    return state, [row | {"chosen": row["k"] == state.recipe.k} for row in rows]
