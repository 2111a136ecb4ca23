"""Training a run with `boldsam.train`, whose steps stand here in their order."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer

from boldsam import store
from boldsam._core.progress import quietly
from boldsam._core.user_code import within
from boldsam.data import Data
from boldsam.data.from_recipe import DataSource, is_named, loaded
from boldsam.errors import InputError
from boldsam.nn.checkpoint import restore_weights
from boldsam.optim import Probe
from boldsam.recipe import Recipe
from boldsam.recipe.factories import code_in
from boldsam.recipe.gathering import gather
from boldsam.recipe.resuming import continued
from boldsam.recipe.values import SELF, names_a_run
from boldsam.runs._anomaly import anomaly_recipe, train_anomaly
from boldsam.runs._minutes import within_minutes
from boldsam.runs._recording import record_of
from boldsam.runs._run import Run
from boldsam.runs._self_taught import SELF_TEACHER, taught_by, teachers_recipe
from boldsam.runs.build import OwnOptimizer, OwnParts, build_trainer, isolated
from boldsam.runs.devices import resolved, usable_device
from boldsam.runs.lineage import with_inherited
from boldsam.runs.plan import NO_PLACE, Plan, plan_for, stored_plan
from boldsam.tasks import task_for
from boldsam.training import Callback
from boldsam.training.fit import train_to_end
from boldsam.training.objective import Loss
from boldsam.training.unknown import Unknown
from boldsam.training.world import World, world_of

# Paths, which may differ from one machine to the next.
_NO_PATHS = dict.fromkeys(("init", "teacher", "unlabelled", "background"))


def train(
    recipe: Recipe | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    model: nn.Module | str | None = None,
    data: DataSource | None = None,
    optimizer: OwnOptimizer | None = None,
    *,
    loss: Loss | str | None = None,
    teacher: nn.Module | str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    distributed: bool = False,
    **settings: Any,
) -> Run:
    """Train, store the run in the folder `out`, and score it once on the test data.

    Args:
        recipe: Settings, as a `Recipe`, a mapping or the path of a TOML file. Any that are left
            out get defaults for the model and the method.
        model: A name, a factory as `"package.module:factory"`, or a model of your own, which is
            trained in place.
        data: A name, a path, a `boldsam.data.Data`, a data frame or a torch `Dataset`, or a
            pair of those for training and testing. A list of names and paths is joined.
        optimizer: One of your own in place of `method`, or a function that makes it from the model.
        loss: In place of cross-entropy: a function from a batch's outputs and labels to its mean
            loss, or such a function's name, as `"package.module:function"`.
        teacher: A run, `"timm:NAME"`, `"self"` for a float run that is trained first, or any
            trained module, which is not changed. A head for your classes is fitted to its features.
        callbacks: Each a `boldsam.training.Callback`.
        quiet: Print no progress.
        distributed: Under `torchrun`, or in a process group of your own, let all ranks train this
            one run together. Each must make the same call.
        settings: Override the recipe: `train(method="bold", epochs=3, out="runs/first")`.
    """
    own_model = model if isinstance(model, nn.Module) else None
    own_teacher = teacher if isinstance(teacher, nn.Module) else None
    own = OwnParts(own_model, optimizer, loss if callable(loss) else None, own_teacher)
    if isinstance(optimizer, Optimizer) and own_model is None:
        raise InputError(
            "an optimizer needs its model passed too, or pass a function that makes it"
        )
    if isinstance(settings.get("probe"), Probe):
        raise InputError("a Probe goes to the optimizer: optimizer=lambda m: BOLDSAM(m, probe=...)")
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if wrong := [one for one in callbacks if not isinstance(one, Callback)]:
        raise InputError(
            f"{wrong[0]!r:.60} is no callback: pass an instance of a boldsam.training.Callback"
        )
    objects = own._asdict() | {"data": None if is_named(data) else data}
    passed: dict[str, Any] = {"model": model, "data": data, "loss": loss}
    passed |= {} if teacher is None else {"teacher": teacher}
    names = {key: value for key, value in passed.items() if objects[key] is None}
    given = gather(recipe, names | settings, [key for key, v in objects.items() if v is not None])
    with world_of(distributed) as world, warnings.catch_warnings() if world.rank else nullcontext():
        if world.rank:
            warnings.simplefilter("ignore")
        path = train_recipe(given, objects["data"], own, callbacks, quiet or world.rank > 0, world)
        return world.on_first(partial(Run, path))


def train_recipe(
    given: Recipe,
    source: Any,
    own: OwnParts,
    callbacks: list[Callback],
    quiet: bool,
    world: World,
    data: Data | None = None,
) -> Path:
    """Read the data, plan the run or open it, train any teacher first, and then train it.

    `source` is data that the caller holds in place of a name. `data` is what the recipe names, if
    the caller of a new run has read that already.
    """
    out, is_on_disk = _checked_place(given, world), source is None
    resumed = world.on_first(partial(store.StoredRun, out)) if out and given.resume else None
    with quietly(quiet):
        if resumed:
            out, recipe = resumed.path, _continued(resumed, given, callbacks, world)
            source = given.data if is_on_disk and "data" in given else source
            data = world.after_first_on_machine(partial(resumed.data, source))
            if resumed.is_finished:
                if own.model is not None:
                    restore_weights(own.model.eval(), world.on_first(resumed.weights))
                return out
            if resumed.task.learns_normal:
                again = recipe | {"overwrite": True}
                return world.on_first(partial(train_anomaly, again, data, out, is_on_disk, quiet))
            split = world.on_first(partial(resumed.split, data))
            plan = stored_plan(resumed, recipe, given, data, split)
        else:
            given = with_inherited(given)
            if learns_normal := task_for(given.task).learns_normal:
                given = anomaly_recipe(given, own, callbacks)
            source = given.data if is_on_disk else source
            data = data or world.after_first_on_machine(partial(loaded, source, given))
            if learns_normal:
                return world.on_first(partial(train_anomaly, given, data, out, is_on_disk, quiet))
            plan = plan_for(given, data, own.model)
            plan = within_minutes(plan, given, own, world) if given.minutes else plan
    place = _Place(out, resumed, given.overwrite, is_on_disk)
    if not resumed and plan.recipe.teacher == SELF and not names_a_run(SELF):
        plan, place = _after_own_teacher(plan, place, own, quiet, world)
    return _carry_out(plan, place, own, callbacks, quiet, world)


class _Place(NamedTuple):
    """Where a run is stored, what is there already, and whether its data has a path."""

    out: Path | None
    resumed: store.StoredRun | None
    overwrite: bool
    is_on_disk: bool


def _carry_out(
    plan: Plan, place: _Place, own: OwnParts, callbacks: list[Callback], quiet: bool, world: World
) -> Path:
    recipe, resumed = plan.recipe, place.resumed
    device = usable_device(recipe.device, recipe.autocast, world)
    if world.size > 1:
        shared = recipe.to_dict() | _NO_PATHS | {"data": plan.sha256, "device": device.type}
        world.require_same(shared, "give each the same recipe and data")
    with isolated(recipe, device, own.model), ExitStack() as lock:
        trainer = build_trainer(plan, own, device, quiet, world)
        for line in () if resumed or quiet else plan.in_words():
            print(line, file=sys.stderr)
        if resumed and resumed.record.pretrained_sha256 != trainer.teachers_digest:
            raise InputError(f"that is not the teacher that {place.out} had: its weights differ")

        def open_folder() -> store.RunFolder:
            folder = lock.enter_context(store.locked(place.out or store.unused_folder(recipe)))
            if not resumed:
                if not place.overwrite:  # Another process may have been quicker.
                    store.refuse_existing(folder.path)
                record = record_of(plan, trainer, place.is_on_disk, _names(callbacks))
                folder.start(record, plan.split)
            elif new := [n for n in _names(callbacks) if n not in resumed.record.callbacks]:
                resumed.record.callbacks = [*resumed.record.callbacks, *new]
                resumed.record.write(folder.path / store.RECORD)  # A certificate asks about them.
            folder.write_recipe(recipe)
            return folder

        folder = world.on_first(open_folder)
        try:
            unknown = (
                Unknown(plan.unknown, partial(plan.file_of, classes=plan.data.classes))
                if recipe.unknown
                else None
            )
            train_to_end(trainer, plan.test, plan.bare_graph, folder, callbacks, quiet, unknown)
        except KeyboardInterrupt as interrupt:
            has_objects = not place.is_on_disk or own != OwnParts() or bool(callbacks)
            interrupt.add_note(_how_to_continue(recipe, folder.path, has_objects))
            raise
    return folder.path


def _after_own_teacher(
    plan: Plan, place: _Place, own: OwnParts, quiet: bool, world: World
) -> tuple[Plan, _Place]:
    """Train the float teacher of `teacher = self`, or continue one that an earlier try left."""
    given = teachers_recipe(plan.recipe)
    alone = replace(plan, recipe=plan.recipe | {"teacher": None})
    device = usable_device(plan.recipe.device, plan.recipe.autocast, world)
    with isolated(alone.recipe, device, None), warnings.catch_warnings(action="ignore"):
        build_trainer(alone, own, device)  # So that a mistake shows before the teacher is paid for.
    out = place.out or world.on_first(partial(store.unused_folder, plan.recipe))
    folder = out / SELF_TEACHER
    try:
        if not place.overwrite and world.on_first((folder / store.RECORD).exists):
            with within("an earlier try left a teacher, which --overwrite replaces"):
                again = given | {"out": folder, "resume": True}
                source = None if place.is_on_disk else plan.data
                train_recipe(again, source, OwnParts(), [], quiet, world)
        else:
            first = plan_for(given, plan.data, twin=plan)
            _carry_out(first, place._replace(out=folder), OwnParts(), [], quiet, world)
    except KeyboardInterrupt as interrupt:
        interrupt.__notes__ = [
            f"To continue: repeat this with --out {quote(str(out))}, and without --overwrite"
        ]
        raise
    earlier = {**plan.earlier, "teacher": store.StoredRun(folder)}
    taught = replace(plan, recipe=taught_by(plan.recipe, folder), earlier=earlier)
    return taught, place._replace(out=out)


def _how_to_continue(recipe: Recipe, path: Path, has_objects: bool) -> str:
    if has_objects:
        return f"To continue: repeat the call, with resume=True and out={str(path)!r}"
    flags = "".join(f" --set {quote(f'{key}={spec}')}" for key, spec in code_in(recipe).items())
    return f"To continue: boldsam train --resume --out {quote(str(path))}{flags}"


def _checked_place(given: Recipe, world: World) -> Path | None:
    if given.resume and given.overwrite:
        raise InputError("resume and overwrite contradict each other: pass one")
    if given.out is None:
        if given.resume or given.overwrite:
            raise InputError(
                f"name the run to {'resume' if given.resume else 'overwrite'} with --out"
            )
        return None
    out = Path(given.out).expanduser()
    if not (given.resume or given.overwrite):
        world.on_first(partial(store.refuse_existing, out))
    return out


def _continued(run: store.StoredRun, given: Recipe, own: list[Callback], world: World) -> Recipe:
    device = resolved(given.device) if "device" in given else None
    changes = {
        "processes": world.size != run.record.environment.get("processes", 1),
        "callbacks": _names(own) != run.record.callbacks,
    }
    others = [] if run.is_finished else [name for name, differs in changes.items() if differs]
    return continued(run.path, run.recipe, given | NO_PLACE | {"device": device}, others)


def _names(callbacks: list[Callback]) -> list[str]:
    return [type(callback).__name__ for callback in callbacks]
