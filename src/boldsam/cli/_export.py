"""`boldsam export`."""

from pathlib import Path
from typing import Annotated

import typer

import boldsam
from boldsam.cli._output import JsonFlag, ModelFlag, RunArgument, print_json


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write, or to replace.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="packed (the default), onnx (the default for FILE.onnx) or qonnx."
        ),
    ] = None,
    draws: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="From a posterior: 8 by default, or an ensemble's members. 0 is its one model.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="NAME|PATH", help="A posterior's training data, if it has moved."),
    ] = None,
    model: ModelFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's model as one file, with its class names and preprocessing."""
    path = boldsam.Run(run).export(
        out, format=format and format.lower(), model=model, draws=draws, data=data
    )
    if as_json:
        print_json({"file": str(path), "bytes": path.stat().st_size})
    else:
        print(f"{path}: {path.stat().st_size:,} bytes")
