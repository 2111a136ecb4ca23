"""Build every cell of a grid before any trains, to find mistakes early and estimate the time."""

from typing import Any

from boldsam._core.user_code import within
from boldsam.data.corruptions.table import CORRUPTIONS, SEVERITIES
from boldsam.data.download import RELEASES
from boldsam.errors import InputError
from boldsam.evaluation import source_for
from boldsam.grids._cells import Cell, differing_key
from boldsam.grids._measure import Sources, corruptions_of
from boldsam.grids._schedule import Plan
from boldsam.recipe import Recipe
from boldsam.recipe.completing import total_epochs
from boldsam.recipe.settings import stored_recipe
from boldsam.recipe.values import names_a_run
from boldsam.runs.build import OwnParts, build_trainer, isolated
from boldsam.runs.devices import usable_device
from boldsam.runs.plan import plan_for
from boldsam.training.loop import Trainer
from boldsam.training.pace import pace_of

# For the estimate: an attack's rounds, and the examples that cost as much to score as one round.
_ROUNDS, _ROUND_EXAMPLES = 40, 2000


def _trainer(cell: Cell, sources: Sources) -> Trainer:
    given, data = sources.prepared(cell)
    if given.unlabelled or (given.teacher and not names_a_run(given.teacher)):
        raise InputError("a grid's teacher must be a run, and it takes no unlabelled examples")
    if given.minutes:
        raise InputError("a grid must repeat exactly, and minutes would not: give epochs")
    recipe = (plan := plan_for(given, data)).recipe
    plan.task.require_classes("a grid")
    device = usable_device(recipe.device, recipe.autocast)
    with isolated(recipe, device, None):
        return build_trainer(plan, OwnParts(), device)


def check_plan(plan: Plan, sources: Sources, may_download: bool) -> None:
    entries = [entry for entry, _ in plan.unfinished()]
    _check_finished(plan, sources, {id(entry.group) for entry in entries})
    for entry in entries:
        tried: list[Recipe] = []
        choices: Any = range(len(entry.trials)) or [None]
        for cell in (*entry.trials, *(entry.finals(choice)[0] for choice in choices)):
            with within(cell):
                trainer, data = _trainer(cell, sources), sources.prepared(cell)[1]
                if cell.evaluate is None:
                    _check_trial(trainer, tried)
        wanted = corruptions_of(cell, data)
        if wanted and (may_download or wanted not in RELEASES):
            with within(f"the corruptions of {cell.data}"):
                source_for(wanted, trainer.recipe.data, data.test, len(data.classes))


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
    """Raise if finished cells had other data or defaults than the new cells would get.

    `growing` holds the ids of the groups that get new cells.
    """
    for entry, _ in plan.shares:
        grows = id(entry.group) in growing
        if not (grows or entry.group.data in sources.site.locations):
            continue
        for cell in plan.store.cells(entry):
            if not (result := plan.store.result(cell)):
                continue
            with within(cell):
                given, data = sources.prepared(cell)
            if sources.digest(data) != result.data.sha256:
                raise InputError(
                    f"the finished cells in {plan.store.out} had other data for {cell.data}: "
                    "give that data, or another --out"
                )
            key = grows and differing_key(result.recipe, sources.completed(given, data).to_dict())
            if key:
                raise InputError(
                    f"{cell} ran when {key} had another default, "
                    f"{getattr(stored_recipe(result.recipe), key)}: go on with that release of "
                    "boldsam, or give another --out"
                )


def estimate(plan: Plan, sources: Sources) -> list[dict[str, Any]]:
    """Estimate the seconds that each entry's unfinished cells need, by timing a few real steps."""
    rows = []
    for entry, cells in plan.unfinished():
        row: dict[str, Any] = {}
        for cell in cells:
            with within(cell):
                trainer = _trainer(cell, sources)
                names = {"data": cell.data, "model": cell.model, "method": entry.method.name}
                row = row or names | _paces(trainer) | {"cells": len(cells), "seconds": 0.0}
            trained = total_epochs(trainer.recipe) * trainer.batches.steps * trainer.batches.size
            scored = _scored(cell, trainer, len(sources.prepared(cell)[1].test))
            row["seconds"] += trained * row["step"] / row["batch"] + scored * row["example"]
        rows.append(row)
    return rows


def _scored(cell: Cell, trainer: Trainer, test: int) -> float:
    recipe, tests, attack = trainer.recipe, test, 0
    if wanted := cell.evaluate:
        each = min(int(wanted.examples or test), test)
        tests += test + bool(wanted.corruptions) * len(CORRUPTIONS) * len(SEVERITIES) * each
        attack = wanted.bit_flips * _ROUNDS * (each + _ROUND_EXAMPLES)
    validations = max(1, total_epochs(recipe) // recipe.validate_every)
    return (recipe.draws or recipe.members) * tests + attack + validations * len(trainer.validation)


def _paces(trainer: Trainer) -> dict[str, float]:
    with isolated(trainer.recipe, next(trainer.model.parameters()).device, None):
        return pace_of(trainer)._asdict()
