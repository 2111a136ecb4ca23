"""Describing a planned run in the record that its folder keeps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boldsam import store
from boldsam._core.spelling import dataset_name, location_of
from boldsam.nn import binary_weights
from boldsam.nn.weights import weights_of
from boldsam.recipe.values import is_own
from boldsam.runs.plan import Plan
from boldsam.training.loop import Trainer


def record_of(
    plan: Plan, trainer: Trainer, is_on_disk: bool, callbacks: list[str]
) -> store.RunRecord:
    """Return a new run's record. `callbacks` names the classes of the user's own."""
    recipe, model = plan.recipe, trainer.model
    more: dict[str, Any] = {"callbacks": callbacks, "pretrained_sha256": trainer.teachers_digest}
    for role, run in plan.earlier.items():
        more[role] = store.Origin(location=str(run.path.absolute()), sha256=run.digest())
    more["unlabelled"] = plan.unlabelled and plan.unlabelled[1]
    if plan.background:
        place = str(Path(recipe.background or "").expanduser().absolute())
        more["background"] = store.Origin(location=place, sha256=plan.background.sha256)
    more["own_model_rules"] = 2 if is_own(recipe.model) or "teacher" in recipe else None
    bits = sum(weight.numel() for weight in binary_weights(model).values())
    reals = sum(parameter.numel() for parameter in model.parameters()) - bits
    environment = store.describe_environment(next(model.parameters()).device)
    return store.RunRecord(
        recipe=recipe.to_dict(),
        data=data_record(plan, plan.data.classes, len(trainer.batches.train), is_on_disk),
        model=store.ModelRecord(weights=weights_of(model), bits=bits, real_parameters=reals),
        standardization=plan.preprocessing,
        environment=environment | {"processes": trainer.world.size},
        **{key: value for key, value in more.items() if value},
    )


def data_record(
    plan: Plan, outputs: Sequence[str], train: int, is_on_disk: bool
) -> store.DataRecord:
    """Describe a plan's data, for a model with these outputs that learns `train` examples."""
    about: dict[str, Any] = {"scored": plan.scored} if plan.scored else {}
    if is_on_disk and dataset_name(plan.recipe.data) is None:
        about["location"] = location_of(plan.recipe.data)
    if len(held := plan.split.holdout):
        about |= {"holdout": len(held), "holdout_sha256": store.holdout_digest(held)}
    return store.DataRecord(
        sha256=plan.sha256,
        classes=list(outputs),
        input_shape=list(plan.input_shape),
        train=train,
        validation=len(plan.validation),
        test=len(plan.test),
        has_split=True,
        **about,
    )
