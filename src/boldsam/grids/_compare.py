"""The function `boldsam.compare`, which runs a grid of training runs and reports on them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from boldsam._core.checks import check_name, whole
from boldsam._core.cpu import usable_cores
from boldsam._core.text import printable
from boldsam.errors import InputError
from boldsam.grids._cells import Store, entries_of
from boldsam.grids._check import check_plan, estimate
from boldsam.grids._grid import Grid, read_grid
from boldsam.grids._measure import Site, Sources
from boldsam.grids._report import refuse_foreign, write_report
from boldsam.grids._schedule import Plan, run_plan
from boldsam.grids._summary import summarise
from boldsam.migrations.recipes import defaults_used_by
from boldsam.recipe import Recipe
from boldsam.runs.devices import AUTO, resolved, usable_device


def compare(
    grid: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    device: str | None = None,
    shard: tuple[int, int] = (1, 1),
    data: Mapping[str, str | os.PathLike[str]] | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    search: bool = True,
    dry_run: bool = False,
    report_only: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Run the cells of a grid that `out` lacks, write the report there, and return its JSON.

    A cell that fails is listed under `failed`, and the others go on.

    Args:
        grid: `"quick"`, `"cpu"`, `"paper"`, or the path of a TOML file.
        out: The folder for the cells, their runs and the report.
        jobs: How many cells run at a time. By default one for each GPU, or for each core.
        device: By default `"cuda"`, which means all GPUs, if there is one.
        shard: (i, n) runs the i-th of n parts, from 1.
        data: Where this machine keeps a data set, by its name in the grid.
        settings: Recipe keys that override the grid's in every cell.
        seeds: The seeds to run, in place of the grid's.
        search: False skips the search, and each method takes its defaults.
        dry_run: Check the grid, time a few steps of each method, and return the `estimate` of the
            seconds that are left. Nothing is written.
        report_only: Write the report from the cells that are there, and train nothing.
        quiet: Print no progress.
    """
    if dry_run and report_only:
        raise InputError("dry_run and report_only contradict each other: pass one")
    read = read_grid(grid, settings or {}, None if seeds is None else list(seeds), search)
    if out is None and not dry_run:
        raise InputError("name the folder for the results with --out")
    entries, store = list(entries_of(read)), Store(Path(out or os.devnull).expanduser())
    refuse_foreign(store.out)
    count = whole("the number of shards", shard[1], 1)
    plan = Plan(entries, store, (whole("the shard", shard[0], 1, count), count))
    if not report_only:
        finished = store.results(cell for entry in entries for cell in store.cells(entry))
        former = defaults_used_by([result.recipe for result in finished])
        sites = _sites(read, jobs, resolved(device or AUTO), data or {}, former)
        check_plan(plan, sources := Sources(sites[0]), may_download=not dry_run)
        if dry_run:
            rows = estimate(plan, sources)
            seconds, cells = (sum(row[key] for row in rows) for key in ("seconds", "cells"))
            busy = max(1, min(len(sites), cells))
            return {"estimate": seconds / busy, "jobs": busy, "cells": cells, "methods": rows}
        store.out.mkdir(parents=True, exist_ok=True)
        console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        try:
            run_plan(plan, sites, lambda line: console.print(printable(line), soft_wrap=True))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("The same command continues from here.")
            raise
    summary = summarise(read, entries, store)
    if report_only and not summary["finished"]:
        raise InputError(f"{store.out} holds no cell of this grid: pass the flags that it ran with")
    write_report(summary, store.out)
    return summary


def _sites(
    grid: Grid, jobs: int | None, device: str, data: Mapping[str, Any], former: dict[str, Any]
) -> list[Site]:
    for name in data:
        check_name("data set of this grid", name, dict.fromkeys(g.data for g in grid.groups))
    usable_device(device)
    threads = max(group.settings.get("threads", 1) for group in grid.groups)
    devices = (
        [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "cuda" else [device]
    )
    most = max(1, usable_cores() // threads) if device == "cpu" else len(devices)
    locations = {name: Recipe(data=place).data for name, place in data.items()}
    count = most if jobs is None else whole("jobs", jobs, 1, 1024)
    return [Site(devices[job % len(devices)], locations, former) for job in range(count)]
