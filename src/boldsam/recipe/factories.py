"""Import and inspect a user's own code, which a recipe names as `package.module:factory`."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from boldsam._core.user_code import reported_as
from boldsam.errors import InputError
from boldsam.recipe.settings import ROLES, Recipe
from boldsam.recipe.values import is_factory

CODE_KEYS = (*ROLES, "teacher_model", "loss")


def code_in(recipe: Recipe) -> dict[str, str]:
    return {key: spec for key in CODE_KEYS if is_factory(spec := getattr(recipe, key))}


def pass_again(key: str, spec: str) -> str:
    if not is_factory(spec):
        return f"in Python, pass {'optimizer' if key == 'method' else key}= again"
    flag = f"--{key} " if key in ROLES else f"--set {key}="
    return f"if you trust it, pass {flag}{spec} again"


def running(spec: str, action: str) -> AbstractContextManager[None]:
    """Return a context for running the user's factory `spec`, in which errors become one line.

    It also puts the factory's folder on `sys.path`, for good. `action` goes into the message.
    """
    home = spec.rpartition(":")[0]
    folder = os.path.dirname(os.path.abspath(home)) if home.endswith(".py") else os.getcwd()
    if folder not in sys.path:  # It stays, since a forward pass may import too.
        sys.path.insert(0, folder)
    return reported_as(f"cannot {action} {spec}")


def blaming(spec: str | None, action: str) -> AbstractContextManager[None]:
    """Return a context that reports errors as one line if `spec` names a factory.

    For a built-in or an object it does nothing, so the error keeps its traceback.
    """
    return running(spec, action) if spec and is_factory(spec) else nullcontext()


def _module_in(file: str) -> ModuleType:
    """Import a Python file by its path, once for each time that it was changed.

    The module is registered under a name of its own, so that its classes can be pickled.
    """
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
    with running(spec, "import"):
        importlib.invalidate_caches()
        factory: Any = _module_in(home) if home.endswith(".py") else importlib.import_module(home)
        for part in name.split("."):
            factory = getattr(factory, part, None)
    if not callable(factory):
        raise InputError(f"{home} has no function or class named {name!r}")
    return factory


def parameters_of(spec: str) -> tuple[list[str], bool]:
    """Return the names of a factory's parameters, and whether it also takes `**kwargs`."""
    factory = imported(spec)
    with running(spec, "inspect"):
        parameters = inspect.signature(factory).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return named, any(p.kind == p.VAR_KEYWORD for p in parameters)


def owner_of(key: str, given: Mapping[str, Any], roles: Collection[str] = ROLES) -> str | None:
    """Return "model" or "method" if that factory has a parameter named `key`, and else None."""
    specs = {role: given[role] for role in roles if is_factory(given.get(role))}
    owners = [role for role, spec in specs.items() if key in parameters_of(spec)[0]]
    if len(owners) > 1:
        raise InputError(f"both factories take {key}: write model.{key} or method.{key}")
    return next(iter(owners), None)
