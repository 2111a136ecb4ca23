"""Writing a run's folder, so that a kill at any moment loses at most the current epoch."""

import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock, Timeout
from torch import nn

from boldsam._core.files import PARTIAL, write_atomically, write_json
from boldsam.bayes import Posterior
from boldsam.errors import InputError, TrainingError
from boldsam.nn.internal import (
    FORMAT_VERSION,
    read_state,
    restore_weights,
    stored_weights,
    write_state,
)
from boldsam.runs._loop import Trainer
from boldsam.runs._plot import draw_history
from boldsam.runs._run import (
    ADAPTED,
    CHECKPOINT,
    FILES,
    METRICS,
    PLOT,
    POSTERIOR,
    RECIPE,
    RECORD,
    RESUME,
    SEARCH,
    Run,
)
from boldsam.runs._settings import Settings, to_toml
from boldsam.runs._tensorboard import Board, discard_logs
from boldsam.runs._world import ALONE, World

History = list[dict[str, Any]]
_Method = TypeVar("_Method", bound=Callable[..., Any])

_SECONDS_BETWEEN_PLOTS = 30


def unused_folder(recipe: Settings) -> Path:
    """Create runs/DATA-MODEL-METHOD, with a number after it if that is taken."""
    data = re.sub(r"[^\w-]+", "-", Path(recipe["data"]).absolute().name.split(".")[0])
    parts = (recipe[key] for key in ("model", "method", "posterior") if key in recipe)
    name, number = "-".join([data, *(part.rpartition(":")[2] for part in parts)]), 1
    while True:
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            number += 1
        except OSError as error:
            raise _cannot_write(path, error) from error
        else:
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


def discard_adapted(path: Path) -> None:
    """Only if a certificate wrote it: a folder of that name may be the user's."""
    if (path / ADAPTED / RECORD).exists() and "adapted_from" in Run(path / ADAPTED)._record:
        shutil.rmtree(path / ADAPTED)


def _cannot_write(path: Path, error: OSError) -> TrainingError:
    return TrainingError(f"cannot write to {path}: {error.strerror}")


@contextmanager
def locked(path: Path, world: World = ALONE) -> Iterator["RunFolder"]:
    with ExitStack() as stack:
        world.on_first(lambda: _lock(path, stack))
        folder = RunFolder(path, world)
        stack.callback(folder.close)
        yield folder


def _lock(path: Path, stack: ExitStack) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(path / ".lock", timeout=0))
    except Timeout as error:
        raise InputError(f"another process is training {path}: wait for it, or stop it") from error
    except OSError as error:
        raise _cannot_write(path, error) from error
    for leftover in path.glob(f".*{PARTIAL}"):
        leftover.unlink()


def _on_first_rank(method: _Method) -> _Method:
    @wraps(method)
    def shared(self: "RunFolder", *arguments: Any, **options: Any) -> Any:
        return self.world.on_first(lambda: method(self, *arguments, **options))

    return cast(_Method, shared)


class RunFolder:
    """RESUME alone decides where a run continues. The other files follow from it.

    Only rank 0 touches the folder, so the other ranks' machines need not see it.
    """

    def __init__(self, path: Path, world: World = ALONE) -> None:
        self.path, self.world = path, world
        self._plotted = -float("inf")
        self._board: Board | None = None

    def close(self) -> None:
        if self._board:
            self._board.close()

    @_on_first_rank
    def start(self, record: dict[str, Any]) -> None:
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        discard_adapted(self.path)
        discard_logs(self.path)
        shutil.rmtree(self.path / SEARCH, ignore_errors=True)
        write_json(self.path / RECORD, {"format": FORMAT_VERSION, **record})

    @_on_first_rank
    def write_recipe(self, recipe: Settings) -> None:
        write_atomically(self.path / RECIPE, to_toml(recipe).encode(errors="replace"))

    @_on_first_rank
    def open_board(self) -> None:
        self._board = Board(self.path)

    @_on_first_rank
    def _resumable(self) -> dict[str, Any] | None:
        if (self.path / RESUME).exists():
            return read_state(self.path / RESUME)
        if (self.path / CHECKPOINT).exists():
            raise InputError(f"{self.path} cannot continue without its {RESUME}")
        return None

    def restore(self, trainer: Trainer) -> History:
        if (state := self._resumable()) is None:
            return []
        if trainer.posterior:
            trainer.posterior._load_stored(state)
        else:
            restore_weights(trainer.model, state["model"])
            trainer.optimizer.load_state_dict(state["optimizer"])
        return state["history"]

    @_on_first_rank
    def save_epoch(self, trainer: Trainer, history: History) -> None:
        weights = stored_weights(trainer.model)
        state = {"model": weights, "optimizer": trainer.optimizer.state_dict(), "history": history}
        if trainer.posterior:
            state["posterior"] = trainer.posterior._distribution()
        write_state(self.path / RESUME, state)
        self._publish(weights, history, None)

    @_on_first_rank
    def save_posterior(self, posterior: Posterior) -> None:
        """As `Posterior.save` does, less the optimizer."""
        state = {"model": stored_weights(posterior.model), "posterior": posterior._distribution()}
        write_state(self.path / POSTERIOR, state)

    @_on_first_rank
    def finish(self, model: nn.Module, history: History, test: dict[str, Any], **more: Any) -> None:
        self._publish(stored_weights(model), history, test, **more)
        (self.path / RESUME).unlink(missing_ok=True)
        shutil.rmtree(self.path / SEARCH, ignore_errors=True)

    def _publish(
        self, weights: dict[str, Any], history: History, test: dict[str, Any] | None, **more: Any
    ) -> None:
        write_state(self.path / CHECKPOINT, {"model": weights})
        if test is not None or time.monotonic() - self._plotted > _SECONDS_BETWEEN_PLOTS:
            write_atomically(self.path / PLOT, draw_history(history))
            self._plotted = time.monotonic()
        if self._board:
            self._board.log(history, test)
        write_json(
            self.path / METRICS, {"format": FORMAT_VERSION, "epochs": history, "test": test, **more}
        )
