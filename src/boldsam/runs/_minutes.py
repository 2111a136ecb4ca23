"""Choosing the epochs that fit into a run's `minutes`."""

import warnings
from copy import deepcopy
from dataclasses import replace

from boldsam.errors import InputError
from boldsam.recipe import Recipe
from boldsam.recipe.families import family_of
from boldsam.recipe.presets import K_GRID
from boldsam.recipe.values import SELF
from boldsam.runs.build import OwnParts, build_trainer, isolated
from boldsam.runs.devices import usable_device
from boldsam.runs.plan import Plan, plan_for
from boldsam.training.pace import pace_of
from boldsam.training.world import World


def within_minutes(plan: Plan, given: Recipe, own: OwnParts, world: World) -> Plan:
    """Replace a plan's `minutes` by the epochs that fit them, as timed on a spare model.

    The run then stores only the epochs, so that it repeats and resumes to the same bits.
    """
    recipe, minutes = plan.recipe | {"minutes": None}, plan.recipe.minutes or 0
    timed = recipe | {"teacher": None} if recipe.teacher == SELF else recipe
    device = usable_device(recipe.device, recipe.autocast, world)
    model, method = deepcopy((own.model, own.method))
    with isolated(recipe, device, None), warnings.catch_warnings(action="ignore"):
        spare = own._replace(model=model, method=method)
        trainer = build_trainer(replace(plan, recipe=timed), spare, device, world=world)
        pace = pace_of(trainer)
    scored = len(plan.validation) / recipe.validate_every / world.size
    runs = recipe.members * (len(K_GRID) if recipe.k == "search" else 1)
    epoch = trainer.batches.steps * pace.step + scored * pace.example
    seconds = world.on_first(lambda: runs * epoch)  # Every rank must get the same number.
    if (epochs := int(60 * minutes / seconds)) <= recipe.real_epochs:
        least = (recipe.real_epochs + 1) * seconds / 60
        raise InputError(
            f"the shortest run would take {least:.2g} minutes here: raise minutes, or train on "
            "fewer examples with --train-size"
        )
    if family_of(recipe.model).for_length:  # Its other defaults follow the epochs.
        return plan_for(given | {"minutes": None, "epochs": epochs}, plan.data, own.model, plan)
    return replace(plan, recipe=recipe | {"epochs": epochs})
