"""`boldsam.train`: from a recipe to a finished run."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from boldsam.data import Data
from boldsam.data.internal import dataset_name, digest_of
from boldsam.errors import InputError
from boldsam.nn import binary_weights, plain_torch
from boldsam.nn.internal import restore_weights
from boldsam.runs._assemble import OwnOptimizer, assemble
from boldsam.runs._band import warn_if_outside
from boldsam.runs._defaults import complete
from boldsam.runs._devices import usable_device
from boldsam.runs._environment import describe_environment
from boldsam.runs._factories import ROLES, is_factory
from boldsam.runs._folder import History, RunFolder, locked, refuse_existing, unused_folder
from boldsam.runs._gather import gather
from boldsam.runs._lineage import describe_elders, elders_of, inherited, warn_of_leaks
from boldsam.runs._loop import Trainer
from boldsam.runs._methods import weights_of
from boldsam.runs._parts import describe_holdout, holdout_of
from boldsam.runs._posteriors import total_epochs
from boldsam.runs._progress import Reporter
from boldsam.runs._resume import continued_recipe
from boldsam.runs._run import DataSource, Run
from boldsam.runs._search import search_radius
from boldsam.runs._settings import Settings
from boldsam.runs._sources import is_named, loaded
from boldsam.runs._sources import own_data as data_of_run
from boldsam.runs._world import World, joined

# Paths, which may differ from one machine to the next.
_LOCAL_KEYS = ("data", "init", "teacher")


def train(
    recipe: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    model: nn.Module | str | None = None,
    data: DataSource | None = None,
    optimizer: OwnOptimizer | None = None,
    *,
    quiet: bool = False,
    distributed: bool = False,
    **settings: Any,
) -> Run:
    """Train, store the run in the folder `out`, and score it once on the test data.

    Args:
        recipe: Settings, as a mapping or the path of a TOML file. Any that are left out get
            defaults for the model and the method.
        model: A name, a factory as `"package.module:factory"`, or a model of your own, which is
            trained in place.
        data: A name, a path, a `boldsam.data.Data`, a torch `Dataset`, or a pair of those for
            training and testing.
        optimizer: One of your own in place of `method`, or a function that makes it from the model.
        quiet: Print no progress.
        distributed: Under `torchrun`, or in a process group of your own, let all ranks train this
            one run together. Each must make the same call.
        settings: Override the recipe: `train(method="bold", epochs=3, out="runs/first")`.
    """
    with joined(distributed) as world, warnings.catch_warnings() if world.rank else nullcontext():
        if world.rank:
            warnings.simplefilter("ignore")
        return _train(recipe, model, data, optimizer, settings, quiet or world.rank > 0, world)


def _train(
    recipe: Any,
    model: nn.Module | str | None,
    data: DataSource | None,
    optimizer: OwnOptimizer | None,
    settings: Settings,
    quiet: bool,
    world: World,
) -> Run:
    own_model = model if isinstance(model, nn.Module) else None
    own_data = None if data is None or is_named(data) else data
    if isinstance(optimizer, Optimizer) and own_model is None:
        raise InputError(
            "an optimizer needs its model passed too, or pass a function that makes it"
        )
    objects = {"model": own_model, "data": own_data, "method": optimizer}
    names = {
        key: value for key, value in [("model", model), ("data", data)] if objects[key] is None
    }
    given = gather(recipe, names | settings, [k for k, v in objects.items() if v is not None])
    source = given.get("data") if own_data is None else own_data

    out = Path(given.pop("out")).expanduser() if "out" in given else None
    resume, overwrite = given.pop("resume", False), given.pop("overwrite", False)
    if resume and overwrite:
        raise InputError("resume and overwrite contradict each other: pass one")
    if out is None and (resume or overwrite):
        raise InputError(f"name the run to {'resume' if resume else 'overwrite'} with --out")
    earlier = world.on_first(partial(Run, out)) if out and resume else None
    if earlier is not None:
        out, full = earlier.path, continued_recipe(earlier, given, world.size)
        data = world.after_first_on_machine(partial(data_of_run, earlier, source))
        if earlier.result is not None:
            if own_model is not None:
                restore_weights(own_model.eval(), world.on_first(earlier._weights))
            return earlier
    else:
        if out is not None and not overwrite:
            world.on_first(partial(refuse_existing, out))
        given = {"data": "digits"} | inherited(given, out) | given
        source = given["data"] if source is None else source
        data = world.after_first_on_machine(partial(loaded, source, given))
        full = complete(given, data, own_model)

    elders = elders_of(given, earlier)
    device = usable_device(full["device"], full["autocast"], world)
    if world.size > 1:
        shared = {key: value for key, value in full.items() if key not in _LOCAL_KEYS}
        shared |= {"data": digest_of(data), "device": device.type}
        world.require_same(shared, "give each the same recipe and data")
    with isolated(full, device, own_model):
        trainer = assemble(full, data, own_model, optimizer, elders, device, quiet, world)
        with locked(out or world.on_first(partial(unused_folder, full)), world) as folder:
            if earlier is None:
                if not overwrite:  # Another process may have been quicker.
                    world.on_first(partial(refuse_existing, folder.path))
                record = _record(trainer, data, in_memory=own_data is not None)
                warn_of_leaks(elders, full, record["data"])
                folder.start(record | describe_elders(elders))
            _run_to_end(trainer, data, folder, quiet)
    return world.on_first(partial(Run, folder.path))


@contextmanager
def isolated(recipe: Settings, device: torch.device, model: nn.Module | None) -> Iterator[None]:
    """The run's threads, kernels, seed and frozen bits, with the caller's put back afterwards."""
    threads = torch.get_num_threads()
    trainable = [w for w in binary_weights(model or nn.Module()).values() if w.requires_grad]
    devices = [] if device.type == "cpu" else [device]
    with (
        torch.random.fork_rng(devices, device_type=device.type),
        plain_torch(not recipe["kernels"]),
    ):
        torch.set_num_threads(recipe["threads"])
        torch.manual_seed(recipe["seed"])
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            for weight in trainable:
                weight.requires_grad_()


def _record(trainer: Trainer, data: Data, in_memory: bool) -> dict[str, Any]:
    source, model = trainer.recipe["data"], trainer.model
    by_path = not in_memory and dataset_name(source) is None
    binary = sum(w.numel() for w in binary_weights(model).values())
    return {
        "recipe": trainer.recipe,
        "data": {
            **({"location": str(Path(source).expanduser().absolute())} if by_path else {}),
            "sha256": digest_of(data),
            "classes": data.classes,
            "input_shape": data.input_shape,
            "train": len(trainer.train),
            "validation": len(trainer.validation),
            "test": len(data.test),
            **describe_holdout(holdout_of(data, trainer.recipe)),
        },
        "model": {
            "weights": weights_of(model),
            "bits": binary,
            "real_parameters": sum(p.numel() for p in model.parameters()) - binary,
        },
        "standardization": asdict(trainer.standardization),
        "environment": describe_environment(trainer.device) | {"processes": trainer.world.size},
    }


def _run_to_end(trainer: Trainer, data: Data, folder: RunFolder, quiet: bool) -> None:
    def train_epochs(own: Trainer, place: RunFolder) -> History:
        recipe, history = own.recipe, place.restore(own)
        with Reporter(total_epochs(recipe), own.feed.steps, len(history), quiet) as reporter:
            radius = "" if own is trainer else f" at k = {recipe['k']:,}"
            posterior = f", as the posterior {recipe['posterior']}," if own.posterior else ""
            where = f", on {own.device.type}" * (own.device.type != "cpu")
            where += f", in {own.world.size} processes" * (own.world.size > 1)
            reporter.say(
                f"Training {recipe['model']} with {recipe['method']}{radius}{posterior} on "
                f"{len(own.train):,} examples of {recipe['data']}{where}, into {folder.path}"
            )
            while len(history) < total_epochs(recipe):
                history.append(own.run_epoch(len(history) + 1, reporter.step))
                place.save_epoch(own, history)
                reporter.epoch(history[-1])
                if own is trainer:  # A search tries radii outside the band on purpose.
                    warn_if_outside(history, recipe)
        return history

    folder.write_recipe(trainer.recipe)
    if trainer.recipe.get("tensorboard"):
        folder.open_board()
    try:
        more: dict[str, Any] = {}
        if trainer.recipe.get("k") == "search":
            history, more["search"] = search_radius(trainer, folder, train_epochs)
        else:
            history = train_epochs(trainer, folder)
        if trainer.posterior:
            folder.save_posterior(trainer.posterior)
            if len(trainer.validation):
                more["validation"] = trainer.final_score(trainer.validation)
        test = trainer.final_score(data.test)
        folder.finish(trainer.model, history, test, **more)
    except KeyboardInterrupt as interrupt:
        code = [key for key in (*ROLES, "teacher_model") if is_factory(trainer.recipe.get(key))]
        flags = "".join(f" --set {quote(f'{key}={trainer.recipe[key]}')}" for key in code)
        out = quote(str(folder.path))
        interrupt.add_note(f"To continue: boldsam train --resume --out {out}{flags}")
        raise
