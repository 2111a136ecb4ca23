"""`boldsam train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boldsam
from boldsam.cli._output import JsonFlag, print_json, score_line
from boldsam.errors import InputError


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def train(
    data: Annotated[
        str | None,
        _option(
            "NAME|PATH", "digits (the default), mnist, fashion-mnist, cifar10, cifar100, or a path."
        ),
    ] = None,
    model: Annotated[
        str | None,
        _option(
            "NAME",
            "mlp (the default for grey images), resnet-tiny (for colour), vgg-small, vgg16, "
            "resnet20, resnet18 or vit.",
        ),
    ] = None,
    width: Annotated[int | None, _option("W", "Channels of the first stage.")] = None,
    method: Annotated[
        str | None,
        _option("NAME", "bold-sam (the default), bold, bop, ste, ste-sam, fp or fp-sam."),
    ] = None,
    k: Annotated[
        str | None, _option("K", "Bits that the probe flips: a count, or a share below 1.", "--k")
    ] = None,
    probe: Annotated[
        str | None, _option("NAME", "fresh (two passes a step, the default) or previous (one).")
    ] = None,
    epochs: Annotated[int | None, _option("N", "Passes over the training data.")] = None,
    batch_size: Annotated[int | None, _option("N", "Examples a step.")] = None,
    seed: Annotated[int | None, _option("S", "Fixes the first signs, split and batches.")] = None,
    train_size: Annotated[
        int | None, _option("N", "Keep this many examples after the validation split, stratified.")
    ] = None,
    label_noise: Annotated[
        float | None, _option("P", "Redraw this share of the training labels.")
    ] = None,
    autocast: Annotated[
        bool | None, typer.Option(help="Use bfloat16. Counts stay exact.", show_default=False)
    ] = None,
    threads: Annotated[int | None, _option("N", "CPU threads; torch's own by default.")] = None,
    assignments: Annotated[
        list[str] | None,
        _option("KEY=VALUE", "Any recipe key, such as lr=0.1. Repeatable.", "--set"),
    ] = None,
    config: Annotated[Path | None, _option("FILE", "A TOML recipe, which flags override.")] = None,
    out: Annotated[
        str | None, _option("RUN", "The run's folder; a new one in runs/ by default.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, store the run, and score it on the test data."""
    from boldsam.runs._settings import parse_settings

    flags = parse_settings(
        {
            "data": data,
            "model": model,
            "width": width,
            "method": method,
            "k": k,
            "probe": probe,
            "epochs": epochs,
            "batch_size": batch_size,
            "seed": seed,
            "train_size": train_size,
            "label_noise": label_noise,
            "autocast": autocast,
            "threads": threads,
            "out": out,
            "resume": resume or None,
            "overwrite": overwrite or None,
        }
    )
    assigned = parse_settings(dict(map(_split_assignment, assignments or ())))
    if clash := next((key for key in flags if assigned.get(key, flags[key]) != flags[key]), None):
        raise InputError(f"{clash} has one value as a flag and another in --set: keep one")
    run = boldsam.train(config, quiet=quiet, **assigned | flags)
    assert run.result is not None
    if as_json:
        print_json(
            {
                **run.result,
                "run": str(run.path),
                "recipe": run.recipe,
                "last_epoch": run.history[-1],
            }
        )
    else:
        print(f"{run.path}: {score_line(run.result)}")


def _split_assignment(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as lr=0.1, not {assignment!r}")
    return key, value.strip().strip("\"'")
