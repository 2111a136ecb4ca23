"""What a model's report is drawn from, and what a task's view adds to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from boldsam.data import Examples
from boldsam.engine.events.scoring import Heard
from boldsam.engine.format.graph import Graph
from boldsam.evaluation import Inspection
from boldsam.store import StoredRun
from boldsam.tasks import Scores, Task


@dataclass(frozen=True, eq=False)
class Case:
    """All that could be found of a model and its data.

    Attributes:
        name: The name of the run's folder, or of the packed file.
        source: The data's name in quotes, without the folders above it.
        run: None for a packed file.
        graph: The model as it is exported, or None if it cannot be.
        file_bytes: The size of its packed file.
        inspection: Its answers for the examples, or None if the data could not be read.
        heard: What a model that listens made of its test streams, if they could be read.
        is_of_recordings: Whether those are labelled recordings, and not held-out clips.
        notes: What is missing from the report, and why.
        shows_examples: Whether the page may hold examples, and the names of files and groups.
    """

    name: str
    source: str
    task: Task
    classes: Sequence[str]
    run: StoredRun | None
    graph: Graph | None
    file_bytes: int | None
    notes: Sequence[str]
    inspection: Inspection | None = None
    heard: Heard | None = None
    is_of_recordings: bool = False
    shows_examples: bool = True

    NO_SCORE: ClassVar = "There is no score without the test data."

    @property
    def scores(self) -> Scores | None:
        """The test scores: measured now if the data is here, or else as the run stored them."""
        if (found := self.inspection) is None:
            return self.run.metrics.test if self.run and not self.is_of_recordings else None
        return self.task.scores(found.prediction("test"), found.parts["test"].labels)

    @property
    def trained_labels(self) -> np.ndarray | None:
        if self.inspection and "train" in self.inspection.parts:
            return self.inspection.parts["train"].labels
        return self.run.trained_labels() if self.run else None

    @property
    def trained_groups(self) -> set[Any] | None:
        """The groups with training examples, or None if the data does not tell, as other data."""
        train = self.inspection.parts.get("train") if self.inspection else None
        return None if train is None or train.groups is None else {*train.groups.tolist()}

    def group_names(self, part: Examples) -> Mapping[int, str]:
        """Name the groups of a part by their numbers, unless they are only stretches of time."""
        assert self.inspection is not None
        if part.groups is None:
            return {}
        known, values = self.inspection.subject.scored.group_names, np.unique(part.groups).tolist()
        if known is None and part.groups.dtype.kind in "iu":
            return {}
        names = {value: str(value) if known is None else known[value] for value in values}
        # A join gives each example of a source without groups a name that starts with a tab.
        return {value: name for value, name in names.items() if name[:1] not in ("", "\t")}


class Tile(NamedTuple):
    """A figure in large type, with a few words on what it is."""

    value: str
    caption: str


@dataclass
class View:
    """What a task shows of its model's failures.

    Attributes:
        headline: The verdict, in one sentence.
        lines: Further sentences of the verdict.
        sections: The title of each section, by the name of its template.
        context: The values for those templates.
        advice: What to try next.
    """

    headline: str
    tiles: list[Tile] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    advice: list["Advice"] = field(default_factory=list)


class Advice(NamedTuple):
    """One thing to try, the figures that call for it, and any flags that do it."""

    title: str
    reason: str
    flags: str = ""
