"""What the commands share: the run argument, `--json`, and how scores and errors print."""

import json
import os
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from boldsam._core.text import printable
from boldsam.errors import InputError

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
RunOrFileArgument = Annotated[
    Path, typer.Argument(metavar="RUN|FILE", help="A run's folder, or a packed file.")
]
ModelFlag = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:FACTORY", help="Name it again, if the run trained your own model."
    ),
]
DeviceFlag = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="cpu, cuda, cuda:1 and so on; cuda if there is one.",
        show_default=False,
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def launched_rank() -> int:
    """Among the processes that torchrun started, or 0."""
    return int(os.getenv("RANK", 0)) if "MASTER_ADDR" in os.environ else 0


def say(kind: str, message: object) -> None:
    kind += f" on rank {launched_rank()}" * bool(launched_rank())
    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def print_table(titles: list[str], rows: list[list[str]]) -> None:
    """Every column but the last is set to the right."""
    lines = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *cells, last in lines:
        print("  ".join([*map(str.rjust, cells, widths), last]).rstrip())


def numbers_in(flag: str, texts: list[str]) -> list[int | float]:
    """A repeatable flag's values. 0.1% is 0.001."""
    numbers: list[int | float] = []
    for text in map(str.strip, texts):
        try:
            number = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
            numbers.append(int(text) if text.isdecimal() else float(number))
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"{flag} takes one number, not {text!r}: write a decimal point, and repeat the "
                "flag for several"
            ) from error
    return numbers


def score_line(score: dict[str, Any]) -> str:
    return (
        f"test accuracy {score['accuracy']:.2%}, NLL {score['nll']:.3f}, ECE {score['ece']:.3f} "
        f"on {score['examples']:,} examples"
    ) + (f", from {score['draws']:,} draws" if "draws" in score else "")
