"""The cells of a grid, each of which is one run, and the files that hold their results.

A cell is named by a digest of its settings, so editing the grid keeps the unchanged cells.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from boldsam.errors import InputError
from boldsam.grids._file import Evaluation
from boldsam.grids._grid import Grid, Group, Method
from boldsam.grids._records import Failure, Result
from boldsam.recipe.files import Settings
from boldsam.recipe.settings import stored_recipe
from boldsam.recipe.values import IMAGE_AUGMENTATIONS


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def differing_key(one: Settings, other: Settings) -> str | None:
    """Return a key in which two full recipes differ, or None.

    The seed and the keys that depend on the machine, such as `device`, do not count. Nor does
    augmentation, since a default one is dropped if it harms the labels that the seed has drawn.
    """
    one, other = (stored_recipe(recipe).to_dict() for recipe in (one, other))
    free = {"seed", "data", "device", "threads", "autocast", "gradients"}
    free |= {"augment", *IMAGE_AUGMENTATIONS}
    keys = (one.keys() & other.keys()) - free
    return min((key for key in keys if one[key] != other[key]), default=None)


class Cell(NamedTuple):
    """One run of a grid: a search trial, scored on validation data, or one seed's final run."""

    data: str
    model: str
    method: str
    role: str
    settings: Settings
    epoch_factor: float
    evaluate: Evaluation | None  # None for a trial.

    def __str__(self) -> str:
        return f"{self.data}, {self.model}, {self.method}, {self.role}"

    @property
    def run_name(self) -> str:
        names = [self.data, self.model, self.method]
        words = [re.sub("[^a-z0-9]+", "-", name.lower())[:24].strip("-") for name in names]
        kind = "trial" if self.evaluate is None else f"seed{self.settings['seed']}"
        digest = _digest([names, self.settings, float(self.epoch_factor)])
        return "_".join([*words, kind, digest])

    @property
    def name(self) -> str:
        return self.run_name + (f"_{_digest(dict(self.evaluate))[:4]}" if self.evaluate else "")


class Entry(NamedTuple):
    """One method on one data set and model, with its search trials: a row of a results table."""

    group: Group
    method: Method
    trials: list[Cell]

    def finals(self, choice: int | None) -> list[Cell]:
        group, method = self.group, self.method
        chosen = {} if choice is None else method.candidates[choice]
        shared = group.settings | method.settings | chosen
        names = group.data, group.model, method.name
        return [
            Cell(*names, f"seed {s}", shared | {"seed": s}, method.epoch_factor, group.evaluate)
            for s in group.seeds
        ]


def entries_of(grid: Grid) -> Iterator[Entry]:
    for group in grid.groups:
        yield from (Entry(group, method, _trials(group, method)) for method in group.methods)


def _trials(group: Group, method: Method) -> list[Cell]:
    if group.search is None:
        return []
    if not (searcher := next((m for m in group.methods if m.name == method.searcher), None)):
        raise InputError(
            f"{method.name} takes the choice of {method.searcher}'s search: list that "
            f"method for {group.data} and {group.model} too"
        )
    shared = group.settings | searcher.settings | group.search | {"seed": group.seeds[0]}
    names = group.data, group.model, searcher.name
    return [
        Cell(*names, f"trial {number}", shared | candidate, searcher.epoch_factor, None)
        for number, candidate in enumerate(searcher.candidates, 1)
    ]


class Store:
    """The result files of a comparison: a JSON file in OUT/cells for each cell that has ended."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._results: dict[str, Result] = {}

    def _path(self, cell: Cell, kind: str = "") -> Path:
        return self.out / "cells" / f"{cell.name}{kind}.json"

    def result(self, cell: Cell) -> Result | None:
        if cell.name not in self._results and (path := self._path(cell)).exists():
            self._results[cell.name] = Result.read(path)
        return self._results.get(cell.name)

    def results(self, cells: Iterable[Cell]) -> list[Result]:
        return [result for cell in cells if (result := self.result(cell))]

    def failure(self, cell: Cell) -> str | None:
        if self.result(cell) or not (path := self._path(cell, ".failed")).exists():
            return None
        return Failure.read(path).error

    def save(self, cell: Cell, end: Result | Failure) -> None:
        (self.out / "cells").mkdir(parents=True, exist_ok=True)
        end.write(self._path(cell, ".failed" * isinstance(end, Failure)))
        if isinstance(end, Result):
            self._path(cell, ".failed").unlink(missing_ok=True)

    def choice(self, entry: Entry) -> int | None:
        """Return the index of the entry's best trial, by validation accuracy and then NLL.

        It is None until every trial has finished or failed, and if all have failed.
        """
        if not all(self.result(trial) or self.failure(trial) for trial in entry.trials):
            return None
        scores = {at: r.scores for at, r in enumerate(map(self.result, entry.trials)) if r}
        return max(scores, key=lambda at: (scores[at].accuracy, -scores[at].nll), default=None)

    def cells(self, entry: Entry) -> list[Cell]:
        return [*entry.trials, *self.finals(entry)]

    def finals(self, entry: Entry) -> list[Cell]:
        """Return the entry's final cells, one a seed, or [] until its search has chosen."""
        choice = self.choice(entry)
        return [] if entry.trials and choice is None else entry.finals(choice)
