"""The flags that make a recipe, which `train` and `certify` share."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from boldsam._core.allocator import keep_freed_memory
from boldsam.cli._output import DeviceFlag
from boldsam.errors import InputError


class RecipeFlags(NamedTuple):
    config: Path | None
    settings: dict[str, Any]
    quiet: bool


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def _read(
    data: Annotated[
        str | None,
        option(
            "NAME|PATH",
            "digits (the default), mnist, fashion-mnist, cifar10, cifar100, or a path: "
            "image folders, CSV, NPZ or Parquet.",
        ),
    ] = None,
    image_size: Annotated[
        str | None, option("N|WxH", "Scale and crop images to this size.")
    ] = None,
    label: Annotated[str | None, option("COLUMN", "The column that holds the class.")] = None,
    group: Annotated[
        str | None, option("COLUMN", "Keep rows that share this column's value in one split.")
    ] = None,
    ignore: Annotated[
        list[str] | None, option("COLUMN", "A column that is no input. Repeatable.")
    ] = None,
    augment: Annotated[
        str | None, option("LIST", "none, or any of crop, flip and cutout, such as crop,flip.")
    ] = None,
    balance: Annotated[
        bool, typer.Option("--balance", help="Show every class equally often.")
    ] = False,
    model: Annotated[
        str | None,
        option(
            "NAME",
            "mlp (the default for tables and small grey images), resnet-tiny (for others), "
            "vgg-small, vgg16, resnet20, resnet18, vit, or your own package.module:factory.",
        ),
    ] = None,
    width: Annotated[int | None, option("W", "Channels of the first stage.")] = None,
    method: Annotated[
        str | None,
        option(
            "NAME",
            "bold-sam (the default), bold, bop, ste, ste-sam, fp, fp-sam, or your own "
            "package.module:factory.",
        ),
    ] = None,
    init: Annotated[str | None, option("RUN", "Start from this run's weights.")] = None,
    teacher: Annotated[str | None, option("RUN", "Distil this run's predictions.")] = None,
    posterior: Annotated[
        str | None,
        option(
            "NAME",
            "Fit a posterior: sgvb, sgvb-lrt, sgvb-geometry, sgld, swag, swag-diag, mc-dropout, "
            "ensemble or bernoulli. It is flat unless --method is a plain one.",
        ),
    ] = None,
    k: Annotated[
        str | None,
        option(
            "K",
            "Bits that the probe flips: a count, a share below 1, auto (steered by the sharpness) "
            "or search (a run for each of five radii).",
            "--k",
        ),
    ] = None,
    probe: Annotated[
        str | None, option("NAME", "fresh (two passes a step, the default) or previous (one).")
    ] = None,
    epochs: Annotated[int | None, option("N", "Passes over the training data.")] = None,
    batch_size: Annotated[int | None, option("N", "Examples a step.")] = None,
    seed: Annotated[int | None, option("S", "Fixes the first signs, split and batches.")] = None,
    train_size: Annotated[
        int | None, option("N", "Keep this many examples after the validation split, stratified.")
    ] = None,
    label_noise: Annotated[
        float | None, option("P", "Redraw this share of the training labels.")
    ] = None,
    autocast: Annotated[
        bool | None,
        typer.Option(
            help="Use bfloat16, as a GPU does by default. Counts stay exact.", show_default=False
        ),
    ] = None,
    device: DeviceFlag = None,
    threads: Annotated[int | None, option("N", "CPU threads; torch's own by default.")] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also log to RUN/tensorboard.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "A recipe key, such as lr=0.1, or an option of your factory. Repeatable.",
            "--set",
        ),
    ] = None,
    config: Annotated[Path | None, option("FILE", "A TOML recipe, which flags override.")] = None,
    out: Annotated[
        str | None, option("RUN", "The run's folder; a new one in runs/ by default.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress.")] = False,
) -> RecipeFlags:
    from boldsam.runs._settings import parse_settings

    flags = parse_settings(
        {
            "data": data,
            "image_size": image_size,
            "label": label,
            "group": group,
            "ignore": ignore or None,
            "augment": augment,
            "balance": balance or None,
            "init": init,
            "teacher": teacher,
            "model": model,
            "width": width,
            "method": method,
            "posterior": posterior,
            "k": k,
            "probe": probe,
            "epochs": epochs,
            "batch_size": batch_size,
            "seed": seed,
            "train_size": train_size,
            "label_noise": label_noise,
            "autocast": autocast,
            "device": device,
            "threads": threads,
            "tensorboard": tensorboard or None,
            "out": out,
            "resume": resume or None,
            "overwrite": overwrite or None,
        }
    )
    assigned = parse_settings(dict(map(split_assignment, assignments or ())), with_options=True)
    if clash := next((key for key in flags if assigned.get(key, flags[key]) != flags[key]), None):
        raise InputError(f"{clash} has one value as a flag and another in --set: keep one")
    return RecipeFlags(config, assigned | flags, quiet)


def split_assignment(assignment: str) -> tuple[str, Any]:
    from boldsam.runs._settings import KEYS, proper_key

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
    """To Typer, the command's first parameter becomes all of the flags above."""
    shared = inspect.signature(_read).parameters
    parameters = [*shared.values(), *list(inspect.signature(command).parameters.values())[1:]]

    @wraps(command)
    def run(**given: Any) -> None:
        keep_freed_memory()
        command(_read(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
