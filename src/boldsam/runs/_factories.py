"""A user's model or optimizer, named as `package.module:factory`, and its options."""

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

from torch import nn
from torch.optim import Optimizer

from boldsam.errors import BoldsamError, InputError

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
    sys.path.insert(0, folder)
    try:
        yield
    except BoldsamError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot {action} {spec} ({type(error).__name__}: {reason})") from error
    finally:
        sys.path.remove(folder)


@cache
def _names_in(file: str, changed: int) -> dict[str, Any]:
    return runpy.run_path(file)


def imported(spec: str) -> Callable[..., Any]:
    home, _, name = spec.rpartition(":")
    first, *rest = name.split(".")
    with _running(spec, "import"):
        importlib.invalidate_caches()
        if home.endswith(".py"):
            found = _names_in(os.path.abspath(home), os.stat(home).st_mtime_ns).get(first)
        else:
            found = getattr(importlib.import_module(home), first, None)
        factory: Any = found and reduce(getattr, rest, found)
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
    if not isinstance(model, nn.Module) or not list(model.parameters()):
        raise InputError(f"{spec} must return an nn.Module with parameters, not {model!r:.60}")
    return model


def own_optimizer(spec: str, recipe: Mapping[str, Any], model: nn.Module) -> Optimizer:
    takes_parameters = parameters_of(spec)[0][:1] == ["params"]  # As torch's own do.
    with _running(spec, "build an optimizer with"):
        subject = model.parameters() if takes_parameters else model
        optimizer = imported(spec)(subject, **_options(recipe, "method"))
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"{spec} must return a torch Optimizer, not a {type(optimizer).__name__}")
    return optimizer
