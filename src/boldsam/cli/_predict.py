"""`boldsam predict`."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from boldsam._core.checks import positive, whole
from boldsam._core.progress import counted, quietly
from boldsam._core.text import printable, spreadsheet_text
from boldsam.cli._options import JsonFlag, flag, switch
from boldsam.cli._output import print_json, say
from boldsam.errors import InputError

_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMS = {"confidence": "{:.1%}", "time": "{:.2f}", "value": "{:.7g}"}
_FORMS["score"] = "{:.4g}"

Row = dict[str, Any]


def predict(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `boldsam export` wrote.")],
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUTS...", help="Images, sounds, folders of them, or tables."),
    ],
    top: int | None = flag("N", "Give the N likeliest classes."),
    hop: float | None = flag(
        "SECONDS", "Go through each recording in steps this long. For a series, it counts rows."
    ),
    events: bool = switch(
        "--events", "Print each word heard in recordings, or with - in raw 16-bit samples on stdin."
    ),
    as_json: JsonFlag = False,
    as_csv: bool = switch("--csv", "Print CSV on stdout."),
    threads: int | None = flag("N", "CPU threads; every core by default."),
    quiet: bool = switch("--quiet", "Print no progress."),
) -> None:
    """Print a packed model's answer for each input. Exit with 1 if any is unreadable."""
    from boldsam import engine
    from boldsam.engine.model import facts_of

    if as_json and as_csv:
        raise InputError("--json and --csv are two formats: keep one")
    model = engine.load(file, threads=threads)
    if events:
        if top is not None or hop is not None:
            raise InputError("--events finds its own times and classes: leave out --top and --hop")
        raise typer.Exit(_print_events(model, inputs, as_json, as_csv))
    if Path("-") in inputs:
        raise InputError("- stands for a stream of samples on stdin: add --events")
    facts = facts_of(model)
    if top is not None and whole("--top", top, 1):
        facts.task.require_classes("--top")
    own, shape = facts.preprocessing, model.input_shape
    found: Iterator[tuple[Row, Any]]
    if hop is None:
        found = (({"input": name}, one) for name, one in own.read_all(inputs, shape))
    else:
        found = own.read_in_hops(inputs, shape, positive("--hop", hop))
    rows: list[Row] = []
    errors: list[Row] = []

    def examples() -> Iterator[Any]:
        for place, one in found:
            if isinstance(one, InputError):
                errors.append(place | {"error": str(one)})
                say("error", one)
            else:
                rows.append(place)
                yield one

    with quietly(quiet):
        prediction = facts.task.packed_prediction(
            model, counted(examples(), "Predicting", "inputs")
        )
    answers = facts.task.answers(prediction, facts.classes, top)
    rows = [row | answer for row, answer in zip(rows, answers, strict=True)]
    if as_json:
        print_json({"predictions": rows, "errors": errors})
    elif as_csv:
        _print_csv(list(map(_flat, rows)), ["input", *facts.task.fields(model.draws)])
    elif rows:
        _print_table([_flat(row, "(unknown)") for row in rows])
    raise typer.Exit(1 if errors else 0)


def _print_events(model: Any, inputs: list[Path], as_json: bool, as_csv: bool) -> int:
    """Print each event as soon as it is heard, or JSON at the end. Returns the exit status."""
    from boldsam.cli._events import events_in

    found, errors, fields = [], [], ["input", "time", "class", "score"]
    writer, _ = csv.writer(sys.stdout, lineterminator="\n"), model.listen()
    if as_csv:
        writer.writerow(fields)
    is_one = len(inputs) == 1 and not inputs[0].expanduser().is_dir()
    try:
        for name, event in events_in(model, inputs):
            if isinstance(event, InputError):
                errors.append({"input": name, "error": str(event)})
                say("error", event)
            elif as_json:
                found.append({"input": name} | event)
            elif as_csv:
                writer.writerow(_csv_cell(key, ({"input": name} | event)[key]) for key in fields)
            else:
                line = f"{event['time']:9.2f}  {event['class']}  {event['score']:.2f}"
                print(printable(line if is_one else f"{name}  {line}"))
            sys.stdout.flush()
    finally:  # A microphone's stream ends only by Ctrl-C, which must not lose what was heard.
        if as_json:
            print_json({"events": found, "errors": errors})
    return int(bool(errors))


def _flat(row: Row, unknown: str = "") -> Row:
    """Turn an answer into cells. `unknown` stands where no class is known."""
    if "causes" in row:
        row["causes"] = ", ".join("{name} {share:.0%}".format_map(own) for own in row["causes"])
        row["anomalous"] = "true" if row["anomalous"] else "false"
    if row.get("class", "") is None:
        row["class"] = unknown
    for rank, other in enumerate(row.pop("top", [])[1:], 2):
        row |= {f"{key}_{rank}": value for key, value in other.items()}
    return row


def _as_text(cell: str) -> str:
    """Escape a cell so that a spreadsheet runs no formula in it, and a terminal obeys no code."""
    cell = cell.encode(errors="backslashreplace").decode()
    return spreadsheet_text(printable(cell) if sys.stdout.isatty() else cell)


def _csv_cell(field: str, value: Any) -> str:
    if not isinstance(value, str):
        return f"{value:.{9 if field in ('time', 'value') else 6}g}"
    # A pipe may end at a terminal too. A path stays exact there, so that a program can open it.
    return _as_text(value if field == "input" else _CODES.sub(lambda m: printable(m[0]), value))


def _print_csv(rows: list[Row], usual: list[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows[0] if rows else usual)
    writer.writerows([_csv_cell(*pair) for pair in row.items()] for row in rows)


def _print_table(rows: list[Row]) -> None:
    columns = []
    for field, first in rows[0].items():
        form = _FORMS.get(field.partition("_")[0], "{:.3f}").format
        show, justify = (printable, str.ljust) if isinstance(first, str) else (form, str.rjust)
        cells = [field, *(show(row[field]) for row in rows)]
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    for line in zip(*columns, strict=True):
        print(*line, sep="  ")
