"""What the commands share: the run argument, `--json`, and how a score is printed."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def score_line(score: dict[str, Any]) -> str:
    return (
        f"test accuracy {score['accuracy']:.2%}, NLL {score['nll']:.3f}, ECE {score['ece']:.3f} "
        f"on {score['examples']:,} examples"
    )
