"""What the commands share: the run argument, `--json`, and how scores and errors print."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
RunOrFileArgument = Annotated[
    Path, typer.Argument(metavar="RUN|FILE", help="A run's folder, or a packed file.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(kind: str, message: object) -> None:
    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def score_line(score: dict[str, Any]) -> str:
    return (
        f"test accuracy {score['accuracy']:.2%}, NLL {score['nll']:.3f}, ECE {score['ece']:.3f} "
        f"on {score['examples']:,} examples"
    )
