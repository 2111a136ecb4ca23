"""`boldsam compare`."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

import boldsam
from boldsam._core.allocator import keep_freed_memory
from boldsam._core.text import printable
from boldsam.cli._flags import assigned_values
from boldsam.cli._options import DEVICE, JsonFlag, flag, one_value_each, switch
from boldsam.cli._output import print_json, print_table
from boldsam.errors import InputError, TrainingError


def compare(
    grid: Annotated[str, typer.Argument(metavar="GRID", help="quick, cpu, paper, or a TOML file.")],
    out: Path | None = flag("DIR", "The folder for the cells, their runs and the report."),
    jobs: int | None = flag("N", "Cells at a time; one for each core or GPU."),
    device: str | None = DEVICE,
    shard: str | None = flag("I/N", "Run only the I-th of N parts, from 1."),
    data: list[str] | None = flag("NAME=PATH", "Where a data set of the grid is. Repeatable."),
    assignments: list[str] | None = flag(
        "KEY=VALUE", "A recipe key for every cell. Repeatable.", name="--set"
    ),
    seed: list[int] | None = flag("S", "A seed to run, in place of the grid's. Repeatable."),
    no_search: bool = switch("--no-search", "Give each method its defaults."),
    dry_run: bool = switch("--dry-run", "Check the grid, and estimate its time."),
    report_only: bool = switch("--report-only", "Report on the cells in --out, and train nothing."),
    quiet: bool = switch("--quiet", "Print no progress."),
    as_json: JsonFlag = False,
) -> None:
    """Train a grid of data, models, methods and seeds, or go on with one, and write a report."""
    if not (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "1/1" if shard is None else shard)):
        raise InputError(f"--shard takes I/N, such as 1/4, not {shard!r}")
    if wrong := next((text for text in data or () if "=" not in text), None):
        raise InputError(f"--data takes NAME=PATH, with a name from the grid, not {wrong!r}")
    keep_freed_memory()
    found = boldsam.compare(
        grid,
        out,
        jobs=jobs,
        device=device,
        shard=(int(parts[1]), int(parts[2])),
        data=one_value_each("--data", [text.split("=", 1) for text in data or ()]),
        settings=assigned_values(assignments),
        seeds=seed or None,
        search=not no_search,
        dry_run=dry_run,
        report_only=report_only,
        quiet=quiet,
    )
    if as_json:
        print_json(found)
    elif dry_run:
        _print_estimate(found)
    else:
        _print_summary(found, Path(out or ""))
    if failed := found.get("failed"):
        raise TrainingError(
            f"{len(failed)} of the cells failed, and the same command tries them again. The first: "
            f"{failed[0]['cell']}: {failed[0]['error']}"
        )


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _print_estimate(found: dict[str, Any]) -> None:
    rows = [
        [
            str(row["cells"]),
            f"{1000 * row['step']:,.0f}",
            _duration(row["seconds"]),
            f"{row['data']}, {row['model']}, {row['method']}",
        ]
        for row in found["methods"]
    ]
    print_table(["Cells", "ms a step", "Time", ""], rows)
    print(
        f"{found['cells']} cells are left: about {_duration(found['estimate'])}, with "
        f"{found['jobs']} at a time."
    )


def _print_summary(summary: dict[str, Any], out: Path) -> None:
    from boldsam.grids import PAGE, heading, results_table, status_lines

    for group in summary["groups"]:
        table = results_table(group)
        print(printable(f"{heading(group)}. {table.caption}"))
        titles, *rows = ([*row[1:], row[0]] for row in (table.titles, *table.rows))
        print_table(titles, rows)
        print()
    print(status_lines(summary)[0], f"The report: {out / PAGE}")
