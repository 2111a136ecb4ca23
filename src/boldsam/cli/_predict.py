"""`boldsam predict`."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from boldsam._core.progress import counted, quietly
from boldsam._core.text import printable
from boldsam.cli._options import JsonFlag
from boldsam.cli._output import print_json, say
from boldsam.errors import InputError

_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIELDS = ("input", "class", "confidence")
_UNCERTAINTY = ("entropy", "aleatoric", "epistemic")


def predict(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `boldsam export` wrote.")],
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUTS...", help="Image files or folders, or CSV files."),
    ],
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV on stdout.")] = False,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="CPU threads; every core by default.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress.")] = False,
) -> None:
    """Classify images or rows with a packed model. The exit status is 1 if any is unreadable."""
    from boldsam import engine
    from boldsam.engine.internal import facts_of
    from boldsam.inputs.kinds import kind_for

    if as_json and as_csv:
        raise InputError("--json and --csv are two formats: keep one")
    model = engine.load(file, threads=threads)
    names, preprocessing, _ = facts_of(model)
    read: list[str] = []
    errors: list[dict[str, str]] = []

    def examples() -> Iterator[Any]:
        for name, one in kind_for(preprocessing).read_all(inputs, model.input_shape, preprocessing):
            if isinstance(one, InputError):
                errors.append({"input": name, "error": str(one)})
                say("error", one)
            else:
                read.append(name)
                yield one

    with quietly(quiet):
        found = model.uncertainty(counted(examples(), "Predicting", "inputs"))
    parts = _UNCERTAINTY if model.draws > 1 else ()
    columns = (getattr(found, part).tolist() for part in parts)
    fields = (*_FIELDS, *parts)
    rows = [
        (path, names[own.argmax()], float(own.max()), *more)
        for path, own, *more in zip(read, found.probabilities, *columns, strict=True)
    ]
    if as_json:
        predictions = [dict(zip(fields, row, strict=True)) for row in rows]
        print_json({"predictions": predictions, "errors": errors})
    elif as_csv:
        _print_csv(fields, rows)
    elif rows:
        _print_table(fields, rows)
    raise typer.Exit(1 if errors else 0)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, and a terminal obey its codes."""
    cell = cell.encode(errors="backslashreplace").decode().replace("\r", "\\r")
    cell = printable(cell) if sys.stdout.isatty() else cell
    is_formula = re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?", cell)
    return f"'{cell}" if is_formula else cell


def _print_csv(fields: tuple[str, ...], rows: list[Any]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(fields)
    for path, name, *numbers in rows:
        # A pipe may end at a terminal too. A path stays exact there, so that a program can open it.
        name = _CODES.sub(lambda match: printable(match[0]), name)
        writer.writerow([_as_text(path), _as_text(name), *(f"{n:.6g}" for n in numbers)])


def _print_table(fields: tuple[str, ...], rows: list[Any]) -> None:
    cells = [
        (printable(path), printable(name), f"{p:.1%}", *(f"{n:.3f}" for n in nats))
        for path, name, p, *nats in rows
    ]
    paths, names, *widths = (max(map(len, column)) for column in zip(fields, *cells, strict=True))
    for path, name, *numbers in [fields, *cells]:
        print(f"{path:{paths}}", f"{name:{names}}", *map(str.rjust, numbers, widths), sep="  ")
