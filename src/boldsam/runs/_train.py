"""`boldsam.train`: the steps of a run, in their order."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import torch
from torch import nn
from torch.backends import cudnn
from torch.optim import Optimizer

from boldsam import store
from boldsam._core.progress import quietly
from boldsam._core.spelling import dataset_name, location_of
from boldsam._core.user_code import within
from boldsam.data import Data
from boldsam.data.internal import (
    DataSource,
    Split,
    digest_of,
    divided,
    is_named,
    loaded,
    parts_of,
    spelt_positions,
    unread,
)
from boldsam.errors import InputError
from boldsam.models.budget import within_budget
from boldsam.nn import binary_weights, plain_torch
from boldsam.nn.checkpoint import restore_weights
from boldsam.nn.weights import weights_of
from boldsam.optim import Probe
from boldsam.optim.snapshots import save_random_state, seed_generators
from boldsam.recipe import Recipe
from boldsam.recipe.internal import SELF, code_in, completed, continued, gather, is_own, names_a_run
from boldsam.runs._assemble import OwnOptimizer, OwnParts, assemble
from boldsam.runs._budget import header_bytes, what_was_picked
from boldsam.runs._devices import machine_defaults, resolved, usable_device, using_threads
from boldsam.runs._inputs import (
    how_it_was_read,
    kind_and_shape,
    preprocessing_for,
    with_input_defaults,
    with_safe_augmentation,
)
from boldsam.runs._lineage import (
    describe_earlier,
    earlier_runs,
    marks_of,
    unlabelled_for,
    with_inherited,
)
from boldsam.runs._run import Run
from boldsam.runs._self_taught import SELF_TEACHER, taught_by, teachers_recipe
from boldsam.runs._trained_start import trained_start, with_gentle_rates, with_settings_of
from boldsam.training import Callback
from boldsam.training.internal import Loss, Trainer, World, train_to_end, world_of

# These say where a run goes, and are no part of what it stores.
_NO_PLACE = dict.fromkeys(("out", "resume", "overwrite"))
# Paths, which may differ from one machine to the next.
_NO_PATHS = dict.fromkeys(("init", "teacher", "unlabelled"))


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
        path = _train(given, objects["data"], own, callbacks, quiet or world.rank > 0, world)
        return world.on_first(partial(Run, path))


def _train(
    given: Recipe, source: Any, own: OwnParts, callbacks: list[Callback], quiet: bool, world: World
) -> Path:
    out, in_memory = _checked_place(given, world), source is not None
    resumed = world.on_first(partial(store.StoredRun, out)) if out and given.resume else None
    if resumed:
        out, recipe = resumed.path, _continued(resumed, given, callbacks, world)
        source = given.data if source is None and "data" in given else source
        with quietly(quiet):
            data = world.after_first_on_machine(partial(resumed.data, source))
        if resumed.is_finished:
            if own.model is not None:
                restore_weights(own.model.eval(), world.on_first(resumed.weights))
            return out
    else:
        given = with_inherited(given)
        source = source if in_memory else given.data
        with quietly(quiet):
            data = world.after_first_on_machine(partial(loaded, source, given))
    with quietly(quiet):
        unlabelled, origin = unlabelled_for(given, data, resumed)
    if not resumed:
        recipe = full_recipe(given, data, own.model, 0 if unlabelled is None else len(unlabelled))
        if recipe.teacher == SELF and not names_a_run(SELF):
            first = teachers_recipe(recipe) | {"overwrite": given.overwrite}
            _try_without_teacher(recipe, data, own, unlabelled, world)
            out = out or world.on_first(partial(store.unused_folder, recipe))
            place = _train_teacher(first, out, source if in_memory else None, quiet, world)
            recipe, given = taught_by(recipe, place), given | {"teacher": place}

    earlier = earlier_runs(given, resumed)
    if resumed:
        split = world.on_first(partial(resumed.split, data))
    else:
        split = divided(data, recipe, marks_of(earlier, data, recipe))
    device = usable_device(recipe.device, recipe.autocast, world)
    if world.size > 1:
        shared = recipe.to_dict() | _NO_PATHS | {"data": digest_of(data), "device": device.type}
        world.require_same(shared, "give each the same recipe and data")
    with isolated(recipe, device, own.model), ExitStack() as lock:
        first_rules = resumed is not None and resumed.record.own_model_rules == 1
        trainer = assemble(
            recipe,
            data,
            split,
            own,
            earlier,
            device,
            quiet,
            world,
            first_rules,
            unlabelled,
            resumed,
        )
        if not (resumed or quiet):
            _tell_of_inputs(trainer, data)
        if resumed and resumed.record.pretrained_sha256 != trainer.teachers_digest:
            raise InputError(f"that is not the teacher that {out} had: its weights differ")

        def open_folder() -> store.RunFolder:
            folder = lock.enter_context(store.locked(out or store.unused_folder(recipe)))
            if not resumed:
                if not given.overwrite:  # Another process may have been quicker.
                    store.refuse_existing(folder.path)
                origins = describe_earlier(earlier) | ({"unlabelled": origin} if origin else {})
                record = _record(trainer, data, split, in_memory, callbacks, origins)
                folder.start(record, split)
            elif new := [n for n in _names(callbacks) if n not in resumed.record.callbacks]:
                resumed.record.callbacks = [*resumed.record.callbacks, *new]
                resumed.record.write(folder.path / store.RECORD)  # A certificate asks about them.
            folder.write_recipe(recipe)
            return folder

        folder = world.on_first(open_folder)
        try:
            train_to_end(trainer, unread(data.test, split.test), folder, callbacks, quiet)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                _how_to_continue(
                    recipe, folder.path, in_memory or own != OwnParts() or bool(callbacks)
                )
            )
            raise
    return folder.path


def _tell_of_inputs(trainer: Trainer, data: Data) -> None:
    recipe, preprocessing = trainer.recipe, trainer.preprocessing
    lines = how_it_was_read(recipe, data, preprocessing)
    if recipe.budget:
        lines.append(what_was_picked(recipe, data, trainer.input_shape, preprocessing))
    for line in lines:
        print(line, file=sys.stderr)


def _try_without_teacher(
    recipe: Recipe, data: Data, own: OwnParts, unlabelled: Any, world: World
) -> None:
    """So that a mistake shows before the teacher has been paid for."""
    device = usable_device(recipe.device, recipe.autocast, world)
    recipe |= {"teacher": None}
    with isolated(recipe, device, None), warnings.catch_warnings(action="ignore"):
        split, earlier = divided(data, recipe), earlier_runs(recipe, None)
        assemble(recipe, data, split, own, earlier, device, True, unlabelled=unlabelled)


def _train_teacher(given: Recipe, out: Path, source: Any, quiet: bool, world: World) -> Path:
    """One that an earlier try of this command left is continued."""
    folder = out / SELF_TEACHER
    resume = not given.overwrite and world.on_first((folder / store.RECORD).exists)
    left = within("an earlier try left a teacher, which --overwrite replaces")
    try:
        with left if resume else nullcontext():
            return _train(
                given | {"out": folder, "resume": resume}, source, OwnParts(), [], quiet, world
            )
    except KeyboardInterrupt as interrupt:
        interrupt.__notes__ = [
            f"To continue: repeat this with --out {quote(str(out))}, and without --overwrite"
        ]
        raise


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
    return continued(run.path, run.recipe, given | _NO_PLACE | {"device": device}, others)


def _names(callbacks: list[Callback]) -> list[str]:
    return [type(callback).__name__ for callback in callbacks]


def full_recipe(
    given: Recipe, data: Data, model: nn.Module | None = None, unlabelled: int = 0
) -> Recipe:
    device = resolved(given.device)
    if model is not None and "device" not in given:  # It is trained in place, so it stays there.
        device = str(next(model.parameters(), torch.empty(0)).device)
    if start := trained_start(given, data):
        given = with_settings_of(start, given, data)
    given = with_input_defaults(given, data)
    kind, shape = kind_and_shape(given, data)
    examples = (given.train_size or len(data.train)) + unlabelled
    weights = None if model is None else weights_of(model)
    given = given | _NO_PLACE | {"device": device}
    if given.budget:
        preprocessing = preprocessing_for(given, data, parts_of(data, given)[0])
        header = header_bytes(given, data, shape, preprocessing)
        given = within_budget(given, shape, len(data.classes), header, preprocessing)
    recipe = completed(given, kind, shape, examples, weights, machine_defaults(device))
    recipe = with_safe_augmentation(recipe, given, data)
    return with_gentle_rates(start, recipe, given, examples) if start else recipe


@contextmanager
def isolated(recipe: Recipe, device: torch.device, model: nn.Module | None) -> Iterator[None]:
    """The run's threads, kernels, seed and frozen bits, with the caller's put back afterwards."""
    with ExitStack() as stack, plain_torch(not recipe.kernels), using_threads(recipe.threads):
        stack.callback(save_random_state(device))
        for weight in binary_weights(model or nn.Module()).values():
            stack.callback(weight.requires_grad_, weight.requires_grad)
        # Otherwise cuDNN may pick its algorithms by timing, and add in any order.
        for switch, value in [("deterministic", True), ("benchmark", False)]:
            stack.callback(setattr, cudnn, switch, getattr(cudnn, switch))
            setattr(cudnn, switch, value)
        seed_generators(device, recipe.seed)
        yield


def _record(
    trainer: Trainer,
    data: Data,
    split: Split,
    in_memory: bool,
    own: list[Callback],
    more: dict[str, Any],
) -> store.RunRecord:
    recipe, model = trainer.recipe, trainer.model
    about: dict[str, Any] = {}
    if not in_memory and dataset_name(recipe.data) is None:
        about["location"] = location_of(recipe.data)
    if len(held := split.holdout):
        about |= {"holdout": len(held), "holdout_sha256": store.holdout_digest(held)}
    if len(split.test) < len(data.test):
        about["scored"] = spelt_positions(split.test)
    bits = sum(weight.numel() for weight in binary_weights(model).values())
    reals = sum(parameter.numel() for parameter in model.parameters()) - bits
    environment = store.describe_environment(next(model.parameters()).device)
    more |= {"callbacks": _names(own)} if own else {}
    more |= {"own_model_rules": 2} if is_own(recipe.model) or "teacher" in recipe else {}
    more |= {"pretrained_sha256": trainer.teachers_digest} if trainer.teachers_digest else {}
    return store.RunRecord(
        recipe=recipe.to_dict(),
        data=store.DataRecord(
            sha256=digest_of(data),
            classes=list(data.classes),
            input_shape=list(trainer.input_shape),
            train=len(trainer.batches.train),
            validation=len(trainer.validation),
            test=len(split.test),
            has_split=True,
            **about,
        ),
        model=store.ModelRecord(weights=weights_of(model), bits=bits, real_parameters=reals),
        standardization=trainer.preprocessing,
        environment=environment | {"processes": trainer.world.size},
        **more,
    )
