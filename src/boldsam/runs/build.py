"""Building a plan's model, optimizer and trainer. Any mistake shows before a file is written."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.backends import cudnn
from torch.optim import Optimizer

from boldsam._core.progress import quietly
from boldsam._core.user_code import reported_as
from boldsam.backends.modes import is_queued
from boldsam.bayes import Posterior
from boldsam.bayes.fitting import build_posterior
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import refresh_batches
from boldsam.data.unlabelled import without_copies
from boldsam.errors import InputError
from boldsam.examples.rows import Rows
from boldsam.landscape.surface import undisturbed
from boldsam.models.building import built_in, fit_units
from boldsam.models.own import own_model
from boldsam.nn import Sign, binary_weights, plain_torch
from boldsam.nn.conversion import convert
from boldsam.nn.weights import weights_of
from boldsam.nn.whitened import whiten_stem
from boldsam.optim.methods import build_optimizer
from boldsam.optim.snapshots import save_random_state, seed_generators
from boldsam.recipe import Recipe
from boldsam.recipe.presets import METHODS, POSTERIORS
from boldsam.recipe.values import is_factory, is_own
from boldsam.runs._starting_weights import start_from
from boldsam.runs.devices import using_threads
from boldsam.runs.plan import Plan
from boldsam.tasks import Task
from boldsam.teachers import Lessons, lessons_for, pretrained
from boldsam.training.batches import Batches
from boldsam.training.listening import Listening, MixedBatches
from boldsam.training.loop import Trainer
from boldsam.training.objective import Loss, Objective, criterion_for
from boldsam.training.stopping import epoch_words
from boldsam.training.tensorboard import require_tensorboard
from boldsam.training.world import ALONE, World

OwnOptimizer = Optimizer | Callable[[nn.Module], Optimizer]

_CALIBRATION_EXAMPLES = 128


class OwnParts(NamedTuple):
    """The objects that the caller has passed in place of names, by the recipe's key for each."""

    model: nn.Module | None = None
    method: OwnOptimizer | None = None
    loss: Loss | None = None
    teacher: nn.Module | None = None


@contextmanager
def isolated(recipe: Recipe, device: torch.device, model: nn.Module | None) -> Iterator[None]:
    """Set a run's threads, kernels and seed, and put the caller's back afterwards."""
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


def build_trainer(
    plan: Plan, own: OwnParts, device: torch.device, quiet: bool = True, world: World = ALONE
) -> Trainer:
    """Build all that trains under a plan, and try its model and loss on two examples."""
    recipe, data, task, train = plan.recipe, plan.data, plan.task, plan.train
    validation, preprocessing = plan.validation, plan.preprocessing
    if recipe.tensorboard:
        require_tensorboard()
    example = torch.from_numpy(preprocessing(train.inputs[:_CALIBRATION_EXAMPLES]))
    model = _model(plan, own.model, example, quiet).to(device)
    if not is_own(recipe.model) and "init" not in plan.earlier:
        fit_units(model, train.labels)
    # A model of the user's may call `view` on a layout that it expects.
    if is_queued(like := next(model.parameters())) and not is_own(recipe.model):
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    _check_options(recipe, model, validation)
    with quietly(quiet):
        lessons = world.after_first_on_machine(partial(_lessons, plan, own, device, quiet))
    if plan.background:
        listening = Listening(recipe, preprocessing, data.classes, plan.background, validation)
        batches: Batches = MixedBatches(listening, train, plan.kind, like, world)
        validation = listening.validation()
    else:
        batches = Batches(
            lessons.train, plan.kind, preprocessing, recipe, like, world, lessons.logits
        )
    if recipe.freeze_bits:
        for weight in binary_weights(model).values():
            weight.requires_grad_(False)
    # Before the optimizer, since this gives every rank the first one's weights.
    wrapped = world.wrapped(model, may_skip_parameters=is_own(recipe.model))
    optimizer, posterior = _optimizer(recipe, model, own.method, len(train))

    outputs = _trial_outputs(model, example[:2], task, data)
    read = plan.read_outputs if is_own(recipe.model) else lambda outputs: outputs
    loss = criterion_for(recipe, task, own.loss, train.labels, data.classes, outputs, read)
    with undisturbed(model), torch.enable_grad():
        loss(outputs.requires_grad_(), torch.tensor(train.labels[:2], device=device))
    objective = Objective(recipe, task, loss, lessons.live, read, outputs.shape[1:])

    learner = model, wrapped, optimizer, posterior, objective
    trainer = Trainer(recipe, task, *learner, batches, validation, preprocessing, world)
    if posterior and recipe.refresh:
        posterior.refresh = refresh_batches(train, recipe, trainer.preprocess)
    trainer.teachers_digest = lessons.digest
    return trainer


def _lessons(plan: Plan, own: OwnParts, device: torch.device, quiet: bool) -> Lessons:
    recipe, data, unlabelled = plan.recipe, plan.data, None
    if plan.unlabelled:
        held = Rows(data.train.inputs, plan.split.holdout)
        scored = data.test.inputs, plan.validation.inputs, held
        unlabelled = without_copies(plan.unlabelled[0], plan.train.inputs, scored)
    teacher = plan.earlier.get("teacher") or own.teacher
    if teacher is None and recipe.teacher:
        teacher = pretrained(recipe)
    examples = data, plan.train, unlabelled, plan.preprocessing
    return lessons_for(teacher, recipe, *examples, device, quiet, plan.read_outputs)


def _check_options(recipe: Recipe, model: nn.Module, validation: Examples) -> None:
    choosers = {
        "k = search": recipe.k == "search",
        "patience": recipe.patience,
        "keep = best": "best" in epoch_words(recipe, model),
    }
    for chooser in filter(choosers.get, choosers):
        if not len(validation):
            raise InputError(f"{chooser} chooses on validation data: set validation above 0")
        if recipe.posterior:
            raise InputError(
                f"{chooser} judges one model in each epoch, and a posterior is scored only at its "
                "end: leave it out"
            )
    if recipe.fault_rate and not binary_weights(model):
        raise InputError("fault_rate flips binary weights, and this model has none: leave it out")
    if recipe.real_epochs and not any(
        isinstance(m, Sign) or getattr(m, "binarize_input", False) for m in model.modules()
    ):
        warnings.warn("this model takes no signs, so real_epochs changes nothing", stacklevel=5)


def _optimizer(
    recipe: Recipe, model: nn.Module, own: OwnOptimizer | None, examples: int
) -> tuple[Optimizer, Posterior | None]:
    given = own if isinstance(own, Optimizer | None) else own(model)
    posterior = build_posterior(recipe, model, examples, given) if recipe.posterior else None
    optimizer = posterior.optimizer if posterior else given or build_optimizer(model, recipe)
    if not all("lr" in group for group in optimizer.param_groups):
        raise InputError("the optimizer needs an lr in each of its groups, for the schedule to set")
    claimed = {id(p) for group in optimizer.param_groups for p in group["params"]}
    if claimed.isdisjoint(map(id, model.parameters())):
        raise InputError("the optimizer holds none of this model's parameters: make it from them")
    return optimizer, posterior


def _wanted_weights(recipe: Recipe) -> str | None:
    """Return the kind of weights that the method trains, or None if the user's does not say."""
    if recipe.method in METHODS:
        return METHODS[recipe.method].weights
    if recipe.posterior and not recipe.weights:
        return METHODS[POSTERIORS[recipe.posterior].methods[0]].weights
    return recipe.weights


def _model(plan: Plan, model: nn.Module | None, example: Tensor, quiet: bool) -> nn.Module:
    recipe, data, init = plan.recipe, plan.data, plan.earlier.get("init")
    name, wanted, classes = recipe.model, _wanted_weights(recipe), len(data.classes)
    is_binary_init = init is not None and init.record.model.weights != "float"
    if is_factory(name):
        model = own_model(name, recipe, classes, plan.input_shape)
        if init is not None and not is_binary_init and weights_of(model) == "float":
            start_from(init, model, data)  # First, so that the scales come from its weights.
            init = None
        if wanted and wanted != weights_of(model):
            _trial_outputs(model, example[:2], plan.task, data)
            model = _converted(model, wanted, plan, example, quiet)
    elif model is None:
        model = built_in(recipe, classes, plan.input_shape, wanted or "boolean")
        whiten_stem(model, example)
    if init is not None:
        if is_binary_init and weights_of(model) == "float":
            raise InputError(f"a float model cannot start from the binary weights of {init.path}")
        start_from(init, model, data)
    return model


def _converted(
    model: nn.Module, weights: str, plan: Plan, example: Tensor, quiet: bool
) -> nn.Module:
    recipe = plan.recipe
    if weights == "float":
        raise InputError(f"{recipe.method} trains float weights, but this model has binary ones")
    named = [recipe.keep] if isinstance(recipe.keep, str) else recipe.keep
    keep = [n for n in named if "keep" in recipe and n not in epoch_words(recipe, model)]
    example, only = example.to(next(model.parameters())), recipe.weights_only
    keep += plan.kept_real(model)
    try:
        return convert(
            model, keep, weights=weights, weights_only=only, example=example, quiet=quiet
        )
    except InputError as error:
        raise InputError(f"{recipe.method} needs {weights} weights, and {error}") from error


@torch.no_grad()
def _trial_outputs(model: nn.Module, x: Tensor, task: Task, data: Data) -> Tensor:
    with reported_as(f"the model cannot take inputs of shape {list(x.shape)}"), undisturbed(model):
        outputs = model(x.to(next(model.parameters())))
    if not isinstance(outputs, Tensor):
        raise InputError(f"the model must return one tensor, not a {type(outputs).__name__}")
    task.check_outputs(list(outputs.shape), data.classes)
    return outputs.detach().clone()
