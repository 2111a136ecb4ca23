"""A user's model or optimizer, named as `package.module:factory`, and its options."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from boldsam.errors import BoldsamError, InputError
from boldsam.nn.internal import run_example

# Stands in a recipe for a model, data or optimizer that was passed as an object.
CUSTOM = "custom"
ROLES = ("model", "method")


def is_factory(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def is_own(name: str) -> bool:
    return name == CUSTOM or is_factory(name)


@contextmanager
def _running(spec: str, action: str) -> Iterator[None]:
    """The user's code may raise anything, and may import from the working folder."""
    home = spec.rpartition(":")[0]
    folder = os.path.dirname(os.path.abspath(home)) if home.endswith(".py") else os.getcwd()
    if folder not in sys.path:  # It stays, since a forward pass may import too.
        sys.path.insert(0, folder)
    try:
        yield
    except BoldsamError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot {action} {spec} ({type(error).__name__}: {reason})") from error


def blaming(method: str) -> AbstractContextManager[None]:
    """One line, and no traceback, if the step of a factory's optimizer fails."""
    return _running(method, "take a step with") if is_factory(method) else nullcontext()


def _module_in(file: str) -> ModuleType:
    """Registered under a name of its own, so that its classes can be pickled."""
    key = repr((os.path.abspath(file), os.stat(file).st_mtime_ns))
    name = f"_boldsam_{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, os.path.abspath(file))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def imported(spec: str) -> Callable[..., Any]:
    home, _, name = spec.rpartition(":")
    with _running(spec, "import"):
        importlib.invalidate_caches()
        factory: Any = _module_in(home) if home.endswith(".py") else importlib.import_module(home)
        for part in name.split("."):
            factory = getattr(factory, part, None)
    if not callable(factory) or isinstance(factory, nn.Module):
        raise InputError(f"{home} has no function or class named {name!r}")
    return factory


def parameters_of(spec: str) -> tuple[list[str], bool]:
    """The names that it takes, and whether it takes any others."""
    factory = imported(spec)
    with _running(spec, "inspect"):
        parameters = inspect.signature(factory).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return named, any(p.kind == p.VAR_KEYWORD for p in parameters)


def owner_of(key: str, given: Mapping[str, Any], roles: Collection[str] = ROLES) -> str | None:
    """The role whose factory has a parameter of this name."""
    specs = {role: given[role] for role in roles if is_factory(given.get(role))}
    owners = [role for role, spec in specs.items() if key in parameters_of(spec)[0]]
    if len(owners) > 1:
        raise InputError(f"both factories take {key}: write model.{key} or method.{key}")
    return next(iter(owners), None)


def _options(recipe: Mapping[str, Any], role: str) -> dict[str, Any]:
    prefix = f"{role}."
    return {k.removeprefix(prefix): value for k, value in recipe.items() if k.startswith(prefix)}


def own_model(
    spec: str, recipe: Mapping[str, Any], classes: int, shape: Sequence[int]
) -> nn.Module:
    named, takes_any = parameters_of(spec)
    facts: dict[str, Any] = {"input_shape": tuple(shape)} if "input_shape" in named else {}
    if takes_any or "num_classes" in named:
        facts["num_classes"] = classes
    with _running(spec, "build a model with"):
        model = imported(spec)(**facts | _options(recipe, "model"))
        if isinstance(model, nn.Module) and any(map(nn.parameter.is_lazy, model.parameters())):
            run_example(model, torch.zeros(2, *shape))
    if not isinstance(model, nn.Module) or not list(model.parameters()):
        raise InputError(f"{spec} must return an nn.Module with parameters, not {model!r:.60}")
    return model


@contextmanager
def _hinting_at_weights() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if "no Boolean weights" not in str(error):
            raise
        raise InputError("the method needs Boolean weights: pass --set weights=boolean") from error


def own_optimizer(spec: str, recipe: Mapping[str, Any], model: nn.Module) -> Optimizer:
    takes_parameters = parameters_of(spec)[0][:1] == ["params"]  # As torch's own do.
    with _running(spec, "build an optimizer with"), _hinting_at_weights():
        subject = model.parameters() if takes_parameters else model
        optimizer = imported(spec)(subject, **_options(recipe, "method"))
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"{spec} must return a torch Optimizer, not a {type(optimizer).__name__}")
    return optimizer
