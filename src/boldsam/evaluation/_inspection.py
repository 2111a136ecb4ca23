"""Each example's answer, and how likely its label is to be wrong."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldsam._core.files import write_atomically
from boldsam._core.spelling import spelt_sources
from boldsam._core.text import spreadsheet_text
from boldsam.data import Examples
from boldsam.errors import InputError
from boldsam.evaluation._subjects import Subject
from boldsam.evaluation.confusion import class_name
from boldsam.examples.labelled import name_of, named, unread
from boldsam.examples.rows import joined_rows
from boldsam.sources.normal import are_faults
from boldsam.store import StoredRun
from boldsam.tasks import Row

FIELDS = "name", "split", "label", "predicted", "confidence", "suspicion"
_EMPTY = dict.fromkeys(FIELDS)
_HELD_OUT = "validation", "test"


class Suspect(NamedTuple):
    split: str
    example: Examples  # Just this one.
    outputs: np.ndarray  # The final model's.
    suspicion: float


class Inspection:
    """A model's answers for each part of its data. A part is run only when it is asked for.

    Attributes:
        parts: The examples of each split that has some. Other data than the model's own is all
            `test`. A packed file does not know its split, so the rest of its data is `train`.
        recorded: The training examples' margins over the epochs, or None if there is no record.
    """

    def __init__(
        self,
        subject: Subject,
        run: StoredRun | None,
        tested: Any = None,
        quickly: Callable[[Any], Any] | None = None,
    ) -> None:
        """Take any prediction for the test examples, and any faster way to predict the others."""
        self.subject, self.task, self._predict = subject, subject.task, quickly or subject.predict
        self.parts = {
            split: _as_labelled(own, subject) for split, own in _parts_of(subject, run).items()
        }
        self.recorded = None
        self._predictions = {} if tested is None else {"test": tested}
        if run and "train" in self.parts and (recorded := run.margins()) is not None:
            self.recorded = recorded[: len(self.parts["train"])]  # Unlabelled examples follow.
        with suppress(InputError):  # Other data may have a single label.
            labels = self.parts.get("train", subject.test).labels
            self.task = self.task.fitted(labels, subject.classes)

    def prediction(self, split: str) -> Any:
        if split not in self._predictions:
            predict = self.subject.predict if split == "test" else self._predict
            self._predictions[split] = predict(self.parts[split].inputs)
        return self._predictions[split]

    def outputs(self, split: str) -> np.ndarray:
        return self.task.outputs_behind(self.prediction(split))

    def _final_margins(self, split: str) -> np.ndarray | None:
        return self.task.margins(self.outputs(split), self.parts[split].labels)

    @cached_property
    def _scale(self) -> float:
        """The factor that gives the final model's margins the size of the recorded ones."""
        if self.recorded is None:
            return 1
        held: Any = [self._final_margins(split) for split in _HELD_OUT if split in self.parts]
        recorded, final = (np.nanmean(abs(v)) for v in (self.recorded, np.concatenate(held)))
        return float(recorded / final) if recorded and final else 1

    def suspicion(self, split: str) -> np.ndarray | None:
        """Return how wrong each label of a split looks, from 0 to 1, if the task can tell.

        A training example is judged by its record. The final model judges all others, and those
        that no batch held, since it cannot have memorised them.
        """
        if split != "train" or self.recorded is None:
            margins = self._final_margins(split)
            return None if margins is None else self.task.suspicion(self._scale * margins)
        margins = self.recorded.copy()
        if len(unseen := np.flatnonzero(np.isnan(margins))):
            own = unread(self.parts[split], unseen)
            margins[unseen] = self.task.margins(self._outputs_for(own), own.labels)
            margins[unseen] *= self._scale
        return self.task.suspicion(margins)

    def _outputs_for(self, examples: Examples) -> np.ndarray:
        return self.task.outputs_behind(self._predict(examples.inputs))

    def suspects(self, most: int, splits: Sequence[str]) -> list[Suspect]:
        """Return the examples of these splits whose labels look wrong, the worst first."""
        found = []
        for split in (split for split in splits if split in self.parts):
            if (suspicion := self.suspicion(split)) is None:
                return []
            worst = np.argsort(-suspicion, kind="stable")[:most]
            if len(worst := worst[suspicion[worst] > 0.5]):
                own, is_run = self.parts[split].take(worst), split in self._predictions
                outputs = self.outputs(split)[worst] if is_run else self._outputs_for(own)
                found += [
                    Suspect(split, own.take(np.s_[at : at + 1]), outputs[at], suspicion[row])
                    for at, row in enumerate(worst)
                ]
        return sorted(found, key=lambda suspect: -suspect.suspicion)[:most]

    def rows(self) -> Iterator[Row]:
        """Yield each example's values of `FIELDS`, and then any that the task adds."""
        subject, count = self.subject, self.outputs("test").shape[1]
        names = [class_name(subject.classes, at) for at in range(count)]
        for split, part in self.parts.items():
            answers = self.task.compared(self.prediction(split), part.labels, names)
            suspicion = self.suspicion(split)
            for at, answer in enumerate(answers):
                doubt = None if suspicion is None else float(suspicion[at])
                yield (
                    _EMPTY
                    | {"name": name_of(part, at), "split": split, "suspicion": doubt}
                    | answer
                )
        if unseen := subject.unseen:  # Their classes are not the model's.
            answers = self.task.compared(subject.predict(unseen.inputs), 0 * unseen.labels, names)
            for at, answer in enumerate(answers):
                label = subject.scored.classes[unseen.labels[at]]
                yield (
                    _EMPTY | answer | {"name": name_of(unseen, at), "split": "test", "label": label}
                )


def _parts_of(subject: Subject, run: StoredRun | None) -> dict[str, Examples]:
    if (data := subject.own_data) is None:
        return {"test": subject.test}
    whole = named(data.train, len(data.train))
    if run is None:
        return {"train": whole, "test": subject.test}
    split = run.split(data)
    parts = {
        "train": replace(unread(whole, split.train), labels=split.labels),
        "validation": unread(whole, split.validation),
        "holdout": unread(whole, split.holdout),
        "test": subject.test,
    }
    used = np.concatenate([split.train, split.validation, split.holdout])
    unused = unread(whole, np.setdiff1d(np.arange(len(whole)), used))
    unscored = unread(named(data.test, 0), np.setdiff1d(np.arange(len(data.test)), split.test))
    inputs: Any = joined_rows(unused.inputs, unscored.inputs)
    names: Any = [name_of(own, at) for own in (unused, unscored) for at in range(len(own))]
    parts["unused"] = Examples(inputs, np.append(unused.labels, unscored.labels), names=names)
    return {name: part for name, part in parts.items() if len(part)}


def _as_labelled(part: Examples, subject: Subject) -> Examples:
    """Label an anomaly model's examples as its test examples are: 1.0 for a fault."""
    task: Any = subject.task
    if not task.learns_normal or part.labels.dtype.kind == "f":
        return part
    return replace(
        part, labels=1.0 * are_faults(subject.scored.classes, task.alarm.normal, False)[part.labels]
    )


def require_unchanged(subject: Subject) -> None:
    """Refuse a model's own data if it has changed, since its training rows would be missing."""
    if subject.own_data is None:
        raise InputError(
            f"{spelt_sources(subject.named)} has changed since the training, so the training "
            "examples cannot be listed: train again, or pass it as --data for its test examples"
        )


def refuse_other_table(path: Path) -> None:
    """Refuse to replace a file that holds no predictions, since it may be the user's data."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is no ordinary file: name a CSV file for the predictions")
    if path.exists() and path.stat().st_size:
        with path.open(encoding="utf-8", errors="replace") as file:
            if file.readline(200).strip().removesuffix(",score") != ",".join(FIELDS):
                raise InputError(
                    f"{path} exists, and is not as `evaluate` wrote it: remove it, or choose "
                    "another name"
                )


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return spreadsheet_text(value)
        return "" if value is None else f"{value:.10g}"

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(cell, row.values()) for row in rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.getvalue().encode())
