"""From a full recipe to a trainer. Whatever can be wrong fails here, before a file is written."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from boldsam.data import Data, Examples
from boldsam.data.internal import check_sizes
from boldsam.errors import InputError
from boldsam.export.internal import failing_clearly
from boldsam.inputs.standardization import Preprocessing, Scaling, Standardization
from boldsam.landscape.internal import undisturbed
from boldsam.models import create_model
from boldsam.nn import Sign, binary_weights, convert
from boldsam.nn.internal import is_queued
from boldsam.runs._factories import is_factory, is_own, own_model, own_optimizer
from boldsam.runs._feed import Feed
from boldsam.runs._lineage import start_from, teacher_from
from boldsam.runs._loop import Trainer
from boldsam.runs._methods import METHODS, build_optimizer, weights_of
from boldsam.runs._parts import parts_of
from boldsam.runs._posteriors import POSTERIORS, build_posterior
from boldsam.runs._run import Run
from boldsam.runs._settings import Settings
from boldsam.runs._sources import refresh_batches
from boldsam.runs._tensorboard import require_tensorboard
from boldsam.runs._world import ALONE, World

OwnOptimizer = Optimizer | Callable[[nn.Module], Optimizer]

_CALIBRATION_EXAMPLES = 128


def assemble(
    recipe: Settings,
    data: Data,
    model: nn.Module | None,
    optimizer: OwnOptimizer | None,
    elders: dict[str, Run],
    device: torch.device,
    quiet: bool,
    world: World = ALONE,
) -> Trainer:
    if recipe.get("tensorboard"):
        require_tensorboard()
    train, validation = parts_of(data, recipe)
    if recipe.get("k") == "search" and not len(validation):
        raise InputError("k = search chooses on validation data: set validation above 0")
    if len(train) < 2 or len(data.classes) < 2:
        raise InputError("training needs at least two examples and two classes")
    if train.groups is not None:
        _warn_of_absent_classes(data, validation if recipe["validation"] else data.test)
    if len(data.input_shape) == 3:
        check_sizes(data.input_shape[1], data.input_shape[2], recipe["crop"], recipe["cutout"])
    preprocessing = _preprocessing(data, train)
    example = torch.from_numpy(preprocessing(train.inputs[:_CALIBRATION_EXAMPLES]))
    model = _model(recipe, data, model, elders.get("init"), example, quiet).to(device)
    # A model of the user's may call `view` on a layout that it expects.
    if is_queued(like := next(model.parameters())) and not is_own(recipe["model"]):
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    feed = Feed(train, preprocessing, recipe, like, world)
    if recipe["freeze_bits"]:
        for weight in binary_weights(model).values():
            weight.requires_grad_(False)
    # Before the optimizer, since this gives every rank the first one's weights.
    wrapped = world.wrapped(model, may_skip_parameters=is_own(recipe["model"]))
    if is_factory(recipe["method"]):
        optimizer = own_optimizer(recipe["method"], recipe, model)
    elif not isinstance(optimizer, Optimizer | None):
        optimizer = optimizer(model)
    posterior = None
    if "posterior" in recipe:
        posterior = build_posterior(recipe, model, len(train), optimizer)
        optimizer = posterior.optimizer
    elif optimizer is None:
        optimizer = build_optimizer(model, recipe)
    if not all("lr" in group for group in optimizer.param_groups):
        raise InputError("the optimizer needs an lr in each of its groups, for the schedule to set")
    claimed = {id(p) for group in optimizer.param_groups for p in group["params"]}
    if claimed.isdisjoint(map(id, model.parameters())):
        raise InputError("the optimizer holds none of this model's parameters: make it from them")
    if recipe.get("real_epochs") and not any(
        isinstance(m, Sign) or getattr(m, "binarize_input", False) for m in model.modules()
    ):
        warnings.warn("this model takes no signs, so real_epochs changes nothing", stacklevel=3)
    _require_classifier(model, example[:2], data)
    trainer = Trainer(
        recipe, model, wrapped, optimizer, train, validation, preprocessing, feed, device, world
    )
    trainer.posterior = posterior
    if "teacher" in elders:
        trainer.teacher = teacher_from(elders["teacher"], recipe, data, preprocessing, device)
    if posterior and (count := recipe.get("refresh")):
        posterior.refresh = refresh_batches(train, count, recipe["batch_size"], trainer.preprocess)
    return trainer


def _warn_of_absent_classes(data: Data, validation: Examples) -> None:
    for name, part in [("test", data.test), ("validation", validation)]:
        if len(absent := np.setdiff1d(data.train.labels, part.labels)):
            lack = f"has no example of {data.classes[absent[0]]!r}" if len(part) else "is empty"
            warnings.warn(f"there are so few groups that the {name} data {lack}", stacklevel=4)
            return


def _preprocessing(data: Data, train: Examples) -> Preprocessing:
    if train.inputs.dtype.kind != "f":
        return Standardization.fit(train.inputs)
    if data.standardize:
        return Scaling.fit(train.inputs, data.columns)
    channels, columns = data.input_shape[0], None if data.columns is None else list(data.columns)
    return Scaling([0.0] * channels, [1.0] * channels, columns)


def _wanted_weights(recipe: Settings) -> str | None:
    """None if the user's own optimizer does not say."""
    if recipe["method"] in METHODS:
        return METHODS[recipe["method"]].weights
    if "posterior" in recipe and "weights" not in recipe:
        return METHODS[POSTERIORS[recipe["posterior"]].methods[0]].weights
    return recipe.get("weights")


def _model(
    recipe: Settings,
    data: Data,
    model: nn.Module | None,
    init: Run | None,
    example: Tensor,
    quiet: bool,
) -> nn.Module:
    name, wanted, classes = recipe["model"], _wanted_weights(recipe), len(data.classes)
    is_binary_init = init is not None and init._record["model"]["weights"] != "float"
    if is_factory(name):
        model = own_model(name, recipe, classes, data.input_shape)
        if init is not None and not is_binary_init and weights_of(model) == "float":
            start_from(init, model, data)  # First, so that the scales come from its weights.
            init = None
        if wanted and wanted != weights_of(model):
            _require_classifier(model, example[:2], data)
            model = _converted(model, wanted, recipe, example, quiet)
    elif model is None:
        model = create_model(name, classes, data.input_shape, wanted or "boolean", recipe["width"])
    if init is not None:
        if is_binary_init and weights_of(model) == "float":
            raise InputError(f"a float model cannot start from the binary weights of {init.path}")
        start_from(init, model, data)
    return model


def _converted(
    model: nn.Module, weights: str, recipe: Settings, example: Tensor, quiet: bool
) -> nn.Module:
    if weights == "float":
        raise InputError(f"{recipe['method']} trains float weights, but this model has binary ones")
    options = {key: recipe[key] for key in ("keep", "weights_only") if key in recipe}
    example = example.to(next(model.parameters()))
    try:
        return convert(model, weights=weights, example=example, quiet=quiet, **options)
    except InputError as error:
        raise InputError(f"{recipe['method']} needs {weights} weights, and {error}") from error


def _require_classifier(model: nn.Module, x: Tensor, data: Data) -> None:
    with (
        failing_clearly(f"the model cannot take inputs of shape {list(x.shape)}"),
        undisturbed(model),
    ):
        output = model(x.to(next(model.parameters())))
    shape = list(output.shape) if isinstance(output, Tensor) else []
    if len(shape) != 2 or shape[1] < len(data.classes):
        raise InputError(
            f"the model must give a score for each of {len(data.classes)} classes, not "
            + (f"outputs of shape {shape}" if shape else f"a {type(output).__name__}")
        )
