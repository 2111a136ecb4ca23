"""Train one cell of a grid, and measure the trained model."""

import shutil
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from boldsam.data import Data
from boldsam.data.corruptions.table import can_corrupt
from boldsam.data.from_recipe import loaded
from boldsam.evaluation import default_source
from boldsam.examples.labelled import digest_of
from boldsam.grids._cells import Cell
from boldsam.grids._records import Result
from boldsam.recipe import Recipe
from boldsam.recipe.gathering import gather
from boldsam.recipe.values import is_factory
from boldsam.runs import evaluate, load, train
from boldsam.runs.lineage import with_inherited
from boldsam.runs.plan import plan_for
from boldsam.sources.reading import READING_KEYS
from boldsam.store import RECORD, StoredRun

_SHARPNESS_EXAMPLES = 1000


class Site(NamedTuple):
    """A worker's local settings, such as its device and data paths, which are no part of a cell."""

    device: str
    locations: dict[str, Any]  # This machine's path or paths for a data set, by its name.
    former: dict[str, Any]  # The defaults of an earlier release, if that began the grid.


class Sources:
    """A cache that gives each cell its recipe and data, and reads each data set only once."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._data: dict[str, Data] = {}
        self._completed: dict[Recipe, Recipe] = {}
        self.digest = cache(digest_of)

    def prepared(self, cell: Cell) -> tuple[Recipe, Data]:
        """Return the recipe and the data that a cell trains with on this machine.

        The default is one thread, so that the results do not depend on the number of jobs.
        Without a budget it is floats too, so that the score is of the model that is studied.
        """
        source = self.site.locations.get(cell.data, cell.settings["data"])
        local = {"data": source, "device": self.site.device}
        usual = {"threads": 1} | ({} if "budget" in cell.settings else {"arithmetic": "float"})
        given = with_inherited(gather(usual | self.site.former | cell.settings | local, {}))
        key = repr([source, *(getattr(given, key) for key in READING_KEYS)])
        if key not in self._data:
            self._data[key] = loaded(source, given)
        if cell.epoch_factor != 1:
            epochs = self.completed(given, self._data[key]).epochs
            given |= {"epochs": max(1, round(cell.epoch_factor * epochs))}
        return given, self._data[key]

    def completed(self, given: Recipe, data: Data) -> Recipe:
        """Return a recipe with its defaults. A plan reads all the data, so all seeds share one."""
        if (key := given | {"seed": None}) not in self._completed:
            self._completed[key] = plan_for(given, data).recipe
        return self._completed[key]


def measure(cell: Cell, out: Path, sources: Sources) -> Result:
    folder = out / "runs" / cell.run_name
    given, data = sources.prepared(cell)
    run = train(given, out=folder, resume=(folder / RECORD).exists(), quiet=True)
    last, record = run.history[(run.kept_epoch or 0) - 1], StoredRun(run).record
    # CPU time, unlike wall time, does not grow when the machine is busy.
    clock = "cpu_seconds" if run.recipe["device"] == "cpu" else "seconds"
    result: dict[str, Any] = {
        "cell": str(cell),
        "recipe": run.recipe | {"data": cell.settings["data"]},
        "data": record.data.model_dump(include={"sha256", "train", "validation", "test"}),
        "bits": record.model.bits,
        "environment": record.environment,
        "seconds": sum(epoch.get(clock, epoch["seconds"]) for epoch in run.history),
        "last_epoch": {key: last[key] for key in ("train_loss", "train_accuracy", "sharpness")},
        "validation": run.validation
        or {name: last[f"validation_{name}"] for name in ("accuracy", "nll", "ece")},
    }
    if cell.evaluate is None:
        shutil.rmtree(folder, ignore_errors=True)  # So no choice can use a trial's test score.
        return Result(**result)
    wanted, factory = cell.evaluate, given.model if is_factory(given.model) else None
    network, has_bits = load(run, factory).to(sources.site.device), bool(result["bits"])
    asked: dict[str, Any] = {
        "corruptions": corruptions_of(cell, data),
        "bit_flips": wanted.bit_flips and has_bits,
    }
    examples = int(wanted.examples) if wanted.examples and any(asked.values()) else None
    own = sources.site.locations.get(cell.data)
    found = evaluate(run, own, network, examples=examples, **asked)
    result["test"] = {name: found[name] for name in ("accuracy", "nll", "ece", "brier")}
    result |= {key: found[key] for key in asked if key in found}
    if wanted.sharpness and has_bits:
        curve = run.sharpness(
            method="greedy", examples=_SHARPNESS_EXAMPLES, data=data, model=network
        )
        result["sharpness"] = [{"k": p["k"], "value": p["sharpness"]} for p in curve["points"]]
    return Result(**result)


def corruptions_of(cell: Cell, data: Data) -> bool | str:
    """Return the source of a cell's corrupted test images, or False if it is to have none.

    By default the grid's name for the data chooses it, wherever this machine keeps that data.
    """
    wanted = cell.evaluate.corruptions if cell.evaluate else False
    if wanted is not True:
        return wanted
    return can_corrupt(data.train.inputs) and default_source(cell.settings["data"])
