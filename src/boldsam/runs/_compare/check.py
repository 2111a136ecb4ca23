"""Building every cell before any trains, to find mistakes early and to estimate the time."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from boldsam.data.internal import CORRUPTIONS, RELEASES, SEVERITIES
from boldsam.errors import InputError
from boldsam.runs._assemble import assemble
from boldsam.runs._compare.cells import Cell, Entry, differing_key
from boldsam.runs._compare.grid import within
from boldsam.runs._compare.measure import Sources, corruptions_of
from boldsam.runs._compare.schedule import Plan
from boldsam.runs._corrupted import source_for
from boldsam.runs._defaults import complete
from boldsam.runs._devices import usable_device
from boldsam.runs._lineage import elders_of, warn_of_leaks
from boldsam.runs._loop import Trainer
from boldsam.runs._posteriors import total_epochs
from boldsam.runs._scores import predict_once
from boldsam.runs._settings import Settings
from boldsam.runs._step import take_step
from boldsam.runs._train import isolated

_LEAST_STEPS, _MOST_STEPS, _ENOUGH_SECONDS = 1, 10, 1
# An attack takes about this many rounds, each of which costs about as much as scoring so many.
_ROUNDS, _ROUND_EXAMPLES = 40, 2000


def _trainer(cell: Cell, sources: Sources) -> Trainer:
    given, data = sources.prepared(cell)
    recipe = complete(given, data, None)
    device = usable_device(recipe["device"], recipe["autocast"])
    with isolated(recipe, device, None):
        return assemble(recipe, data, None, None, elders_of(given, None), device, quiet=True)


def _variants(entry: Entry) -> Iterator[Cell]:
    yield from entry.trials
    choices: Any = range(len(entry.trials)) or [None]
    yield from (entry.finals(choice)[0] for choice in choices)


def check_plan(plan: Plan, sources: Sources, may_download: bool) -> None:
    entries = {id(entry): entry for entry, _ in plan.unfinished()}.values()
    _check_finished(plan, sources, {id(entry.group) for entry in entries})
    for entry in entries:
        tried: list[Settings] = []
        for cell in _variants(entry):
            with within(str(cell)):
                trainer, data = _trainer(cell, sources), sources.prepared(cell)[1]
                if cell.evaluate is None:
                    _check_trial(trainer, tried)
        wanted = corruptions_of(cell, data)
        if wanted and (may_download or wanted not in RELEASES):
            with within(f"the corruptions of {cell.data}"):
                source_for(wanted, trainer.recipe["data"], data.test, len(data.classes))
        elders = elders_of(trainer.recipe, None)
        if elders and entry.trials:
            trial = _trainer(entry.trials[0], sources).recipe
            warn_of_leaks(elders, trial, {"sha256": sources.digest(cell)})


def _check_trial(trainer: Trainer, tried: list[Settings]) -> None:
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
            if grows and (key := differing_key(result["recipe"], complete(given, data, None))):
                raise InputError(
                    f"{cell} ran when {key} had another default, {result['recipe'][key]}: go on "
                    "with that release of boldsam, or give another --out"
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
        trained = total_epochs(recipe) * trainer.feed.steps * trainer.feed.size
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
    validations = max(1, total_epochs(recipe) // recipe.get("validate_every", 1))
    draws = recipe.get("draws") or recipe.get("members", 1)
    return draws * tests + attack + validations * len(trainer.validation)


def _paces(trainer: Trainer) -> dict[str, float]:
    recipe, mixer = trainer.recipe, np.random.default_rng(0)
    times: list[float] = []
    with isolated(recipe, trainer.device, None):
        x, y = next(trainer.feed.batches(torch.Generator()))
        trainer.model.train()
        # The first step compiles kernels and makes the optimizer's state.
        while len(times) <= _LEAST_STEPS or (
            len(times) <= _MOST_STEPS and sum(times[1:]) < _ENOUGH_SECONDS
        ):
            started = time.monotonic()
            step = take_step(trainer.model, trainer.optimizer, x, y, recipe, trainer.teacher, mixer)
            step.report()
            float(step.loss)
            times.append(time.monotonic() - started)
        started = time.monotonic()
        predict_once(trainer.model, trainer.train.inputs[: len(x)], trainer.preprocess)
    return {
        "batch": len(x),
        "step": min(times[1:]),
        "example": (time.monotonic() - started) / len(x),
    }
