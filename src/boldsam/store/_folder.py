"""Writing a run's folder, so that a kill at any moment loses at most the current epoch."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import nn
from torch.utils._pytree import tree_map_only

from boldsam._core.files import PARTIAL, FileInUse, write_atomically
from boldsam._core.spelling import listed_sources
from boldsam.bayes import Posterior
from boldsam.bayes.posterior import distribution_of
from boldsam.engine.format.file import encode
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError, TrainingError
from boldsam.nn.checkpoint import stored_weights
from boldsam.nn.tensors import read_state, write_state
from boldsam.recipe import Recipe
from boldsam.recipe.files import to_toml
from boldsam.splits.division import Split
from boldsam.store._records import Metrics, RunRecord
from boldsam.store._run import (
    ADAPTED,
    CHECKPOINT,
    FILES,
    INTEGERS,
    MARGINS,
    METRICS,
    POSTERIOR,
    RECIPE,
    RECORD,
    REPORT,
    RESUME,
    SPLIT,
    UNKNOWN,
    is_report,
)
from boldsam.tasks import task_for


def unused_folder(recipe: Recipe) -> Path:
    """Create runs/DATA-MODEL-METHOD, with a number after it if that is taken."""
    first = listed_sources(recipe.data)[0]
    data = re.sub(r"[^\w-]+", "-", Path(first).absolute().name.split(".")[0])
    parts = filter(None, (recipe.model, recipe.method, recipe.posterior))
    if task_for(recipe.task).learns_normal:
        parts = filter(None, [recipe.task])
    name = "-".join([data, *(part.rpartition(":")[2] for part in parts)])
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise _cannot_write(path, error) from error
    return path


def refuse_existing(path: Path) -> None:
    if (path / RECORD).exists():
        raise InputError(
            f"a run already exists at {path}: choose another --out, or pass --resume or --overwrite"
        )
    if clash := next((name for name in FILES if (path / name).exists()), None):
        raise InputError(
            f"{path / clash} already exists: choose another --out, or pass --overwrite"
        )


def _cannot_write(path: Path, error: OSError) -> TrainingError:
    return TrainingError(f"cannot write to {path}: {error.strerror}")


@contextmanager
def locked(path: Path) -> Iterator["RunFolder"]:
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout as error:
            raise InputError(
                f"another process is training {path}: wait for it, or stop it"
            ) from error
        except OSError as error:
            raise _cannot_write(path, error) from error
        for leftover in path.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield RunFolder(path)


class RunFolder:
    """A locked run folder, to which training writes its files.

    The resume file alone decides where a run continues. The other files follow from it.
    """

    LOG_SUFFIX = ".boldsam"

    def __init__(self, path: Path) -> None:
        self.path, self.trials, self.logs = path, path / ".search", path / "tensorboard"

    def start(self, record: RunRecord, split: Split) -> None:
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        if is_report(self.path / REPORT):
            (self.path / REPORT).unlink()
        self.discard_adapted()
        self.discard_logs()
        shutil.rmtree(self.trials, ignore_errors=True)
        write_state(self.path / SPLIT, tree_map_only(np.ndarray, torch.tensor, split._asdict()))
        record.write(self.path / RECORD)

    def discard_adapted(self) -> None:
        """Delete the folder `adapted` if a certificate wrote it, and not if it is the user's."""
        record = self.path / ADAPTED / RECORD
        if record.exists() and RunRecord.read(record).adapted_from:
            shutil.rmtree(record.parent)

    def discard_logs(self) -> None:
        for file in self.logs.glob(f"events.*{self.LOG_SUFFIX}"):
            file.unlink()

    def write_recipe(self, recipe: Recipe) -> None:
        write_atomically(self.path / RECIPE, to_toml(recipe).encode(errors="replace"))

    def resumable(self) -> dict[str, Any] | None:
        """Return the state that the last finished epoch saved, or None if no epoch has finished."""
        if (self.path / RESUME).exists():
            return read_state(self.path / RESUME)
        if (self.path / CHECKPOINT).exists():
            raise InputError(f"{self.path} cannot continue without its {RESUME}")
        return None

    def save_epoch(self, state: dict[str, Any]) -> None:
        write_state(self.path / RESUME, state)
        with suppress(FileInUse):  # The next epoch brings them up to date.
            self._publish(state["model"], Metrics(epochs=state["history"], test=None))

    def write_unknown(self, distance: nn.Module) -> None:
        write_state(self.path / UNKNOWN, stored_weights(distance))

    def write_integers(self, graph: Graph) -> None:
        write_atomically(self.path / INTEGERS, encode(graph))

    def finish(
        self,
        model: nn.Module,
        posterior: Posterior | None,
        metrics: Metrics,
        margins: torch.Tensor | None = None,
    ) -> None:
        weights = stored_weights(model)
        if posterior:  # As `Posterior.save` does, less the optimizer.
            state = {"model": weights, "posterior": distribution_of(posterior)}
            write_state(self.path / POSTERIOR, state)
        if margins is not None:
            write_state(self.path / MARGINS, {"margins": margins})
        self._publish(weights, metrics)
        (self.path / RESUME).unlink(missing_ok=True)
        shutil.rmtree(self.trials, ignore_errors=True)

    def _publish(self, weights: dict[str, Any], metrics: Metrics) -> None:
        write_state(self.path / CHECKPOINT, {"model": weights})
        metrics.write(self.path / METRICS)
