"""The flags that make a recipe, which `train` and `certify` share."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from boldsam._core.allocator import ask_for_huge_pages, keep_freed_memory
from boldsam._core.threads import shorten_spinning
from boldsam.cli._options import one_value_each
from boldsam.errors import InputError
from boldsam.recipe.keys import KEYS, proper_key


class RecipeFlags(NamedTuple):
    """What the user gave for a recipe: its file, the keys from flags and `--set`, and `--quiet`."""

    config: Path | None
    settings: dict[str, Any]
    quiet: bool


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def _parameter(name: str) -> inspect.Parameter:
    """Make the Typer parameter that is a recipe key's flag."""
    field, flag = KEYS[name], f"--{name.replace('_', '-')}"
    kind, text = field.type, field.key.help
    if kind is bool:  # Only autocast can be on by default, so only it has a --no- form.
        flag += "/--no-autocast" * (name == "autocast")
    elif kind == list[str] or name == "data":
        kind, text = list[str], f"{text} Repeatable."
    elif field.key.read or not field.key.span:
        kind = str
    annotation = Annotated[kind | None, option(field.key.flag or "", text, flag)]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _read(
    flags: dict[str, Any],
    *,
    assignments: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "A recipe key, such as lr=0.1, or an option of your factory. Repeatable.",
            "--set",
        ),
    ] = None,
    config: Annotated[Path | None, option("FILE", "A TOML recipe, which flags override.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress.")] = False,
) -> RecipeFlags:
    """Combine the keys' flags with `--set`, `--config` and `--quiet`, which this declares."""
    from boldsam.recipe.files import parse_settings

    # Commas separate the items of a list, but a path or a column's name may hold one.
    lists = [key for key in flags if KEYS[key].type == list[str] and KEYS[key].key.flag != "COLUMN"]
    flags |= {key: ",".join(flags[key]) for key in lists if flags[key]}
    flags = parse_settings({key: value for key, value in flags.items() if value != []})
    # These are checked later, since a value that suits no key may be meant for a factory.
    assigned = assigned_values(assignments)
    twice = parse_settings({key: assigned[key] for key in flags if key in assigned})
    if clash := next((key for key in twice if twice[key] != flags[key]), None):
        raise InputError(f"{clash} has one value as a flag and another in --set: keep one")
    return RecipeFlags(config, assigned | flags, quiet)


def assigned_values(assignments: list[str] | None) -> dict[str, Any]:
    """Read each `--set KEY=VALUE`."""
    pairs = map(_split_assignment, assignments or ())
    return one_value_each("--set", [(proper_key(key), value) for key, value in pairs])


def _split_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as lr=0.1, not {assignment!r}")
    if proper_key(key) not in KEYS:  # A factory's option: only its spelling tells its type.
        with suppress(ValueError, SyntaxError, TypeError):
            word = value.strip()
            literal = ast.literal_eval(word.title() if word.lower() in ("true", "false") else word)
            if literal is not None:
                return key, literal
        if value.strip() == "None":
            raise InputError(f"a recipe cannot hold None: leave out {key.strip()}")
    return key, value.strip().strip("\"'")


def with_recipe_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each recipe key, and pass it their values as `RecipeFlags`."""
    shared, own = (list(inspect.signature(f).parameters.values())[1:] for f in (_read, command))
    names = [name for name, field in KEYS.items() if field.key.flag is not None]
    keys = [_parameter(name) for name in names if name not in {p.name for p in own}]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*keys, *shared, *own)]

    @wraps(command)
    def run(**given: Any) -> None:
        keep_freed_memory()
        ask_for_huge_pages()
        shorten_spinning()
        flags, more = ({p.name: given.pop(p.name) for p in part} for part in (keys, shared))
        command(_read(flags, **more), **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
