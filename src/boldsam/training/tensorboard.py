"""Logging a run's metrics as TensorBoard scalars."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from boldsam.errors import InputError
from boldsam.store import History, RunFolder
from boldsam.tasks import Scores


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs that package: pip install 'boldsam[tensorboard]'")


class Board:
    """Writes a run's TensorBoard log. It starts anew, so that a resumed run has each epoch once."""

    def __init__(self, folder: RunFolder) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder.discard_logs()
        self._writer = SummaryWriter(folder.logs, filename_suffix=folder.LOG_SUFFIX)
        self._logged = 0

    def write(self, history: History, test: Scores | None) -> None:
        for metrics in history[self._logged :]:
            self._add(metrics, metrics["epoch"])
        self._logged = len(history)
        self._add({f"test_{name}": value for name, value in (test or {}).items()}, len(history))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _add(self, metrics: Mapping[str, Any], epoch: int) -> None:
        for name, value in metrics.items():
            if value is not None and name != "epoch":
                part, _, rest = name.partition("_")
                tag = f"{part}/{rest}" if part in ("train", "validation", "test") else name
                self._writer.add_scalar(tag, value, epoch)
