"""Training one cell, and what is measured of it."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from boldsam.data import Data
from boldsam.data.internal import READING_KEYS, digest_of
from boldsam.runs._compare.cells import Cell, Result
from boldsam.runs._corrupted import default_source
from boldsam.runs._defaults import complete
from boldsam.runs._evaluate import evaluate
from boldsam.runs._factories import is_factory
from boldsam.runs._gather import gather
from boldsam.runs._lineage import inherited
from boldsam.runs._run import RECORD, Run, load
from boldsam.runs._settings import Settings
from boldsam.runs._sources import loaded
from boldsam.runs._train import train

_SHARPNESS_EXAMPLES = 1000


class Site(NamedTuple):
    """What depends on the machine, and so is no part of a cell."""

    device: str
    locations: dict[str, str]  # Where a data set of the grid is here, by its name.


class Sources:
    """Reads each data set once."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._data: dict[str, Data] = {}
        self._digests: dict[int, str] = {}

    def prepared(self, cell: Cell) -> tuple[Settings, Data]:
        """The settings to train with. They take one thread, so that bits do not depend on jobs."""
        source = self.site.locations.get(cell.data, cell.settings["data"])
        local = {"data": source, "device": self.site.device}
        given = gather({"threads": 1} | cell.settings | local, {}, [])
        given = inherited(given, None) | given
        key = repr([source, *map(given.get, READING_KEYS)])
        if key not in self._data:
            self._data[key] = loaded(source, given)
        if cell.epoch_factor != 1:
            epochs = complete(given, self._data[key], None)["epochs"]
            given["epochs"] = max(1, round(cell.epoch_factor * epochs))
        return given, self._data[key]

    def digest(self, cell: Cell) -> str:
        data = self.prepared(cell)[1]
        if id(data) not in self._digests:
            self._digests[id(data)] = digest_of(data)
        return self._digests[id(data)]


def measure(cell: Cell, folder: Path, sources: Sources) -> Result:
    given, data = sources.prepared(cell)
    run = train(given, out=folder, resume=(folder / RECORD).exists(), quiet=True)
    last, device = run.history[-1], sources.site.device
    result = {
        "recipe": run.recipe | {"data": cell.settings["data"]},
        "data": {
            key: run._record["data"][key] for key in ("sha256", "train", "validation", "test")
        },
        "bits": run._record["model"]["bits"],
        "environment": run._record["environment"],
        "seconds": _seconds(run),
        "last_epoch": {key: last[key] for key in ("train_loss", "train_accuracy", "sharpness")},
        "validation": run.validation
        or {name: last[f"validation_{name}"] for name in ("accuracy", "nll", "ece")},
    }
    if cell.evaluate is None:
        shutil.rmtree(folder, ignore_errors=True)  # With it goes a test score that nothing may use.
        return result
    wanted, factory = cell.evaluate, given["model"] if is_factory(given["model"]) else None
    network, has_bits = load(run, factory).to(device), bool(result["bits"])
    asked: dict[str, Any] = {
        "corruptions": corruptions_of(cell, data),
        "bit_flips": wanted["bit_flips"] and has_bits,
    }
    examples = wanted["examples"] if any(asked.values()) else None
    own = sources.site.locations.get(cell.data)
    found = evaluate(run, own, network, examples=examples, **asked)
    result["test"] = {name: found[name] for name in ("accuracy", "nll", "ece", "brier")}
    result |= {key: found[key] for key in asked if key in found}
    if wanted["sharpness"] and has_bits:
        curve = run.sharpness(
            method="greedy", examples=_SHARPNESS_EXAMPLES, data=data, model=network
        )
        result["sharpness"] = [{"k": p["k"], "value": p["sharpness"]} for p in curve["points"]]
    return result


def corruptions_of(cell: Cell, data: Data) -> bool | str:
    """The grid's name for the data chooses the source, wherever this machine keeps that data."""
    wanted = cell.evaluate["corruptions"] if cell.evaluate else False
    if wanted is not True:
        return wanted
    return data.train.inputs.dtype.kind != "f" and default_source(cell.settings["data"])


def _seconds(run: Run) -> float:
    """Of training. The CPU's own count does not grow when the machine is busy."""
    key = "cpu_seconds" if run.recipe["device"] == "cpu" else "seconds"
    return sum(epoch.get(key, epoch["seconds"]) for epoch in run.history)
