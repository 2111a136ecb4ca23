"""Building every cell before any trains, to find mistakes early and to estimate the time."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from boldsam._core.user_code import within
from boldsam.data.internal import CORRUPTIONS, RELEASES, SEVERITIES
from boldsam.errors import InputError
from boldsam.evaluation import source_for
from boldsam.grids._cells import Cell, Entry, differing_key
from boldsam.grids._measure import Sources, corruptions_of
from boldsam.grids._schedule import Plan
from boldsam.nn.internal import outputs_of
from boldsam.recipe import Recipe
from boldsam.recipe.internal import stored_recipe, total_epochs
from boldsam.runs.internal import (
    OwnParts,
    assemble,
    earlier_runs,
    full_recipe,
    isolated,
    usable_device,
    warn_of_leaks,
)
from boldsam.training.internal import Trainer, take_step

_LEAST_STEPS, _MOST_STEPS, _ENOUGH_SECONDS = 1, 10, 1
# An attack takes about this many rounds, each of which costs about as much as scoring so many.
_ROUNDS, _ROUND_EXAMPLES = 40, 2000


def _trainer(cell: Cell, sources: Sources) -> Trainer:
    given, data = sources.prepared(cell)
    recipe = full_recipe(given, data)
    device = usable_device(recipe.device, recipe.autocast)
    with isolated(recipe, device, None):
        return assemble(recipe, data, OwnParts(), earlier_runs(given, None), device, quiet=True)


def _variants(entry: Entry) -> Iterator[Cell]:
    yield from entry.trials
    choices: Any = range(len(entry.trials)) or [None]
    yield from (entry.finals(choice)[0] for choice in choices)


def check_plan(plan: Plan, sources: Sources, may_download: bool) -> None:
    entries = {id(entry): entry for entry, _ in plan.unfinished()}.values()
    _check_finished(plan, sources, {id(entry.group) for entry in entries})
    for entry in entries:
        tried: list[Recipe] = []
        for cell in _variants(entry):
            with within(str(cell)):
                trainer, data = _trainer(cell, sources), sources.prepared(cell)[1]
                if cell.evaluate is None:
                    _check_trial(trainer, tried)
        wanted = corruptions_of(cell, data)
        if wanted and (may_download or wanted not in RELEASES):
            with within(f"the corruptions of {cell.data}"):
                source_for(wanted, trainer.recipe.data, data.test, len(data.classes))
        earlier = earlier_runs(trainer.recipe, None)
        if earlier and entry.trials:
            trial = _trainer(entry.trials[0], sources).recipe
            warn_of_leaks(earlier, trial, sources.digest(cell), None)


def _check_trial(trainer: Trainer, tried: list[Recipe]) -> None:
    if not len(trainer.validation):
        raise InputError("the search chooses on validation data: set validation above 0")
    if trainer.recipe in tried:
        raise InputError(
            f"it trains as trial {tried.index(trainer.recipe) + 1} does: vary a key that this "
            "method uses"
        )
    tried.append(trainer.recipe)


def _check_finished(plan: Plan, sources: Sources, growing: set[int]) -> None:
    """New cells may join only those that had the same data, and the same defaults."""
    for entry, _ in plan.shares:
        grows = id(entry.group) in growing
        if not (grows or entry.group.data in sources.site.locations):
            continue
        for cell in (*entry.trials, *plan.store.finals(entry)):
            if not (result := plan.store.result(cell)):
                continue
            with within(str(cell)):
                given, data = sources.prepared(cell)
            if sources.digest(cell) != result["data"]["sha256"]:
                raise InputError(
                    f"the finished cells in {plan.store.out} had other data for {cell.data}: "
                    "give that data, or another --out"
                )
            if grows and (
                key := differing_key(result["recipe"], full_recipe(given, data).to_dict())
            ):
                raise InputError(
                    f"{cell} ran when {key} had another default, "
                    f"{getattr(stored_recipe(result['recipe']), key)}: go on with that release of "
                    "boldsam, or give another --out"
                )


def estimate(plan: Plan, sources: Sources) -> list[dict[str, Any]]:
    """For each entry, the seconds that its unfinished cells need, from a few real steps."""
    rows: dict[int, dict[str, Any]] = {}
    for entry, cell in plan.unfinished():
        with within(str(cell)):
            trainer = _trainer(cell, sources)
            if id(entry) not in rows:
                names = {"data": cell.data, "model": cell.model, "method": entry.method.name}
                rows[id(entry)] = names | _paces(trainer) | {"cells": 0, "seconds": 0.0}
        row, recipe = rows[id(entry)], trainer.recipe
        trained = total_epochs(recipe) * trainer.batches.steps * trainer.batches.size
        scored = _scored(cell, trainer, len(sources.prepared(cell)[1].test))
        row["cells"] += 1
        row["seconds"] += trained * row["step"] / row["batch"] + scored * row["example"]
    return list(rows.values())


def _scored(cell: Cell, trainer: Trainer, test: int) -> float:
    recipe, wanted = trainer.recipe, cell.evaluate or {}
    each = min(wanted.get("examples") or test, test)
    tests = test * (2 if wanted else 1)
    tests += bool(wanted.get("corruptions")) * len(CORRUPTIONS) * len(SEVERITIES) * each
    attack = bool(wanted.get("bit_flips")) * _ROUNDS * (each + _ROUND_EXAMPLES)
    validations = max(1, total_epochs(recipe) // recipe.validate_every)
    draws = recipe.draws or recipe.members
    return draws * tests + attack + validations * len(trainer.validation)


def _paces(trainer: Trainer) -> dict[str, float]:
    recipe, mixer = trainer.recipe, np.random.default_rng(0)
    times: list[float] = []
    with isolated(recipe, next(trainer.model.parameters()).device, None):
        x, y = next(trainer.batches.epoch(torch.Generator()))
        trainer.model.train()
        # The first step compiles kernels and makes the optimizer's state.
        while len(times) <= _LEAST_STEPS or (
            len(times) <= _MOST_STEPS and sum(times[1:]) < _ENOUGH_SECONDS
        ):
            started = time.monotonic()
            step = take_step(trainer.model, trainer.optimizer, trainer.objective, x, y, mixer)
            getattr(trainer.optimizer, "last_step", None)  # On a GPU, these wait for the step.
            float(step.losses[0])
            times.append(time.monotonic() - started)
        started = time.monotonic()
        outputs_of(trainer.model, trainer.batches.train.inputs[: len(x)], trainer.preprocess)
    return {
        "batch": len(x),
        "step": min(times[1:]),
        "example": (time.monotonic() - started) / len(x),
    }
