"""Reading a run's folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from boldsam._core.spelling import spelt_sources
from boldsam._core.user_code import reported_as, within
from boldsam.data import Data
from boldsam.data.from_recipe import DataSource, loaded
from boldsam.data.options import reading_in, reread
from boldsam.engine.format.file import read
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of
from boldsam.migrations.splits import earlier_split
from boldsam.nn.tensors import digest_of_state, read_state
from boldsam.recipe.settings import stored_recipe
from boldsam.recipe.values import CUSTOM
from boldsam.splits.division import Split
from boldsam.splits.seen import Marks
from boldsam.store._records import Metrics, RunRecord
from boldsam.tasks import task_for

RECORD = "run.json"
RECIPE = "recipe.toml"
METRICS = "metrics.json"
PLOT = "metrics.png"
CHECKPOINT = "checkpoint.safetensors"
SPLIT = "split.safetensors"
MARGINS = "margins.safetensors"
UNKNOWN = "unknown.safetensors"
INTEGERS = "integers.safetensors"
REPORT = "report.html"
RESUME = "resume.safetensors"
POSTERIOR = "posterior.safetensors"
CERTIFICATE = "certificate.json"
ADAPTED = "adapted"
FILES = (
    *(INTEGERS, UNKNOWN, CERTIFICATE, POSTERIOR, MARGINS, RESUME),
    *(CHECKPOINT, PLOT, METRICS, SPLIT, RECIPE, RECORD),
)


def is_report(path: Path) -> bool:
    """Say whether `boldsam report` wrote this file."""
    with suppress(OSError), path.open("rb") as file:
        return b'<meta name="generator" content="boldsam report">' in file.read(1024)
    return False


class StoredRun:
    """A run's folder, opened for reading: its record, recipe, metrics and weights."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.name in FILES and self.path.is_file():
            self.path = self.path.parent
        if not (self.path / RECORD).is_file():
            raise InputError(f"no run at {self.path}: give a folder that `boldsam train` wrote")
        self.record = RunRecord.read(self.path / RECORD)
        with within(f"{self.path / RECORD} is damaged, or from a newer boldsam"):
            self.recipe = stored_recipe(self.record.recipe)
        self.classes, self.preprocessing = self.record.data.classes, self.record.standardization
        self.input_shape = tuple(self.record.data.input_shape)
        self.columns = self.preprocessing.columns
        self.metrics = Metrics(epochs=[], test=None)
        if (self.path / METRICS).exists():
            self.metrics = Metrics.read(self.path / METRICS)
        self.alarm = self.metrics.alarm
        self.task = task_for(self.recipe.task).armed(self.alarm)

    @property
    def is_finished(self) -> bool:
        return self.metrics.test is not None

    @property
    def has_weights(self) -> bool:
        return bool(self.metrics.epochs) or (self.path / CHECKPOINT).exists()

    def weights(self) -> dict[str, Any]:
        if not self.has_weights:
            raise InputError(f"{self.path} has not finished an epoch: continue it with --resume")
        with reported_as(f"{self.path / CHECKPOINT} is damaged"):
            return {str(name): v for name, v in read_state(self.path / CHECKPOINT)["model"].items()}

    def integers(self) -> Graph | None:
        """Return the integer model as which the run was scored, or None if it has floats."""
        if not self.metrics.is_integer:
            return None
        if not (path := self.path / INTEGERS).is_file():
            raise InputError(f"{path} is missing: restore it from a copy")
        return read(path)

    def digest(self) -> str:
        return digest_of_state(self.weights())

    def split(self, data: Data) -> Split:
        """Return how the run divided its data. Before format 4, that follows from its recipe."""
        return self._stored_split() or earlier_split(data, self.recipe)

    def marks(self) -> Sequence[Marks]:
        """Return the hashes of the examples that the model was trained on. Old runs have none."""
        return stored.marks if (stored := self._stored_split()) else ()

    def trained_labels(self) -> np.ndarray | None:
        """Return the labels that the model was trained on. Old runs did not store them."""
        return stored.labels if (stored := self._stored_split()) else None

    def margins(self) -> np.ndarray | None:
        """Return each training example's mean margin over the epochs, in the order of the split.

        It is NaN for one that no batch held. Runs that did not record any give None.
        """
        if not (path := self.path / (MARGINS if self.is_finished else RESUME)).exists():
            return None
        with reported_as(f"{path} is damaged"):
            state = read_state(path)
            own = state if self.is_finished else state.get("callbacks", {}).get("Margins 1")
            return own["margins"].double().numpy() if own else None

    def _stored_split(self) -> Split | None:
        if not self.record.data.has_split:
            return None
        with reported_as(f"{self.path / SPLIT} is damaged"):
            return Split(**tree_map_only(Tensor, Tensor.numpy, read_state(self.path / SPLIT)))

    def preprocess(self, inputs: np.ndarray) -> Tensor:
        inputs = self.preprocessing.checked(inputs, self.input_shape, self.path)
        return torch.from_numpy(self.preprocessing(inputs))

    @property
    def source(self) -> str | list[str]:
        """The name or absolute path of the data that the run was trained on."""
        if self.recipe.data == CUSTOM and not self.record.data.location:
            raise InputError(f"{self.path} was trained on data held in memory: pass the data again")
        return self.record.data.location or self.recipe.data

    def data(self, given: DataSource | None) -> Data:
        """Read the run's data, from `given` if it has moved, and check that it is unchanged."""
        source = self.source if given is None else given
        if isinstance(source, Data):
            data = reread(source, reading_in(self.recipe, self.preprocessing))
        else:
            data = loaded(source, self.recipe, self.preprocessing)
        if digest_of(data) != self.record.data.sha256:
            raise InputError(
                f"the data is not what {self.path} was trained on "
                f"({spelt_sources(self.recipe.data)}, as it was then)"
            )
        return data
