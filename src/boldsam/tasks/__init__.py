"""What a model is trained to do: the loss, how outputs are read, and the scores. Internal."""

from collections.abc import Mapping
from typing import Any

from boldsam.tasks._classification import Classification, softmax
from boldsam.tasks._regression import Regression
from boldsam.tasks._task import Scores, Task

__all__ = ["Scores", "Task", "softmax", "task_for"]

_TASKS: dict[str, Task] = {"classification": Classification(), "regression": Regression()}


def task_for(settings: Mapping[str, Any]) -> Task:
    """From a recipe's keys, or a packed file's facts. Those that name none are classifiers'."""
    return _TASKS[settings.get("task") or "classification"]
