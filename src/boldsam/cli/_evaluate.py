"""`boldsam evaluate`."""

from typing import Annotated

import typer

import boldsam
from boldsam.cli._output import JsonFlag, RunOrFileArgument, print_json, score_line


def evaluate(
    run: RunOrFileArgument,
    data: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Other data than the run's own.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a run or a packed file on test data."""
    score = boldsam.evaluate(run, data)
    if as_json:
        print_json({**score, "run": str(run)})
    else:
        print(f"{run}: {score_line(score)}")
